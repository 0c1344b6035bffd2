//! The command line.

use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::driver::Program;
use crate::scenarios;

/// Measures fairlock beside its peers
#[derive(Parser)]
#[command(bin_name = "scripts/bench.sh")]
pub struct Options {
    /// What to run; everything by default. A first word, such as `etcd`, selects all that start with it
    #[arg(value_parser = scenario_names())]
    scenarios: Vec<String>,

    /// Run only these contestants
    #[arg(long, value_delimiter = ',', value_name = "CONTESTANTS")]
    only: Vec<Program>,

    /// Turns for each contestant; the median is reported
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// The measured length of a turn
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    pub seconds: Duration,

    /// The longest that a contestant runs unmeasured while a JVM is still compiling
    #[arg(long, default_value = "30", value_name = "SECONDS", value_parser = seconds)]
    pub warm_up: Duration,

    /// The grants that age the server in etcd-aged
    #[arg(long, default_value_t = 100_000, value_name = "GRANTS")]
    pub age: usize,

    /// Shrink the large scenarios and skip the warm-up, to see that everything runs
    #[arg(long)]
    pub quick: bool,

    /// Put the tables and charts into the docs, whose figures all come from one whole run
    #[arg(long, conflicts_with_all = ["scenarios", "only", "quick"])]
    pub write_docs: bool,

    #[arg(long, hide = true)]
    pub driver: Option<Program>,

    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    pub fn wants_scenario(&self, name: &str) -> bool {
        self.scenarios.is_empty() || self.scenarios.iter().any(|word| word == name || word == family(name))
    }

    pub fn wants(&self, program: Program) -> bool {
        self.only.is_empty() || self.only.contains(&program)
    }

    /// `full`, or `quick` in a quick run.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

fn family(name: &str) -> &str {
    name.split_once('-').map_or(name, |(first, _)| first)
}

fn scenario_names() -> PossibleValuesParser {
    let mut names: Vec<_> = scenarios::ALL.iter().flat_map(|(name, _)| [family(name), name]).collect();
    names.sort_unstable();
    names.dedup();
    names.into()
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.01 to 3600")
}
