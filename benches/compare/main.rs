//! fairlock beside its peers, on servers that this program starts. Run it with `scripts/bench.sh`;
//! docs/performance.md gives the method.
//!
//! A missed target is a result. A broken promise, or a contestant that fails, is an error.

mod chart;
mod contender;
mod contest;
mod driver;
mod history;
mod machine;
mod options;
mod page;
mod report;
mod scenarios;
mod stage;
#[path = "../../tests/support/mod.rs"]
mod support;
mod traffic;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use options::Options;
use report::Table;
use stage::Stage;

fn main() -> ExitCode {
    // Only `cargo bench` passes this flag; `cargo test --all-targets` has nothing to run here.
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("run the benchmark with scripts/bench.sh");
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    if let Some(program) = options.driver {
        contender::serve(program);
        return ExitCode::SUCCESS;
    }

    let machine = machine::describe();
    println!("{machine}");
    if options.write_docs {
        page::write_machine(&machine);
    }
    let stage = Stage::new(options);
    let mut targets = Table::new(&report::TARGET_COLUMNS);
    let mut failed = Vec::new();
    let start = Instant::now();
    for (name, run) in scenarios::ALL.into_iter().filter(|(name, _)| stage.options.wants_scenario(name)) {
        println!("\n## {name}\n");
        let began = Instant::now();
        let Ok(report) = catch_unwind(AssertUnwindSafe(|| run(&stage))) else {
            failed.push(name);
            continue;
        };
        let rows = report.target_rows(name);
        println!("\n{}\n{}\n{rows}", report.table, report.last_release);
        println!("{name} took {:.0?}, {:.0?} in all", began.elapsed(), start.elapsed());
        if stage.options.write_docs {
            page::write(name, &report);
        }
        targets.rows.extend(rows.rows);
    }
    println!("\n## Targets\n\n{targets}");
    if !failed.is_empty() {
        eprintln!("failed: {}", failed.join(", "));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
