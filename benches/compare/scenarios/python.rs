//! The Python package beside the locks that Python programs use.

use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use super::throughput::caption;
use crate::chart::{self, Bar};
use crate::driver::built_by;
use crate::history::median;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table, duration, number};
use crate::stage::{Site, Stage};

const LOCAL: [&str; 4] = ["Lock", "FileLock", "filelock", "fasteners"];

static PYTHON: LazyLock<String> = LazyLock::new(|| built_by("python.sh", &["release"]));

struct Work {
    title: &'static str,
    processes: u32,
    hold: Duration,
    /// In units of a usual turn.
    length: u32,
}

pub fn alone(stage: &Stage) -> Report {
    let work = Work { title: "Python, uncontended", processes: 1, hold: Duration::ZERO, length: 1 };
    let (mut report, [(lock, _), (file, _), (theirs, _), _]) = race(stage, Site::Directory, LOCAL, &work);
    report.target("`Lock`, against filelock", AtLeast(3.0), "x", Some(lock / theirs));
    report.target("`FileLock`, against filelock", AtLeast(1.0), "x", Some(file / theirs));
    report
}

pub fn contended(stage: &Stage) -> Report {
    let title = "Python, 16 processes that each hold for 1 ms";
    let work = Work { title, processes: 16, hold: Duration::from_millis(1), length: 4 };
    let (mut report, [lock, file, (their_rate, their_wait), _]) = race(stage, Site::Directory, LOCAL, &work);
    for (kind, (rate, wait)) in [("`Lock`", lock), ("`FileLock`", file)] {
        report.target(
            &format!("grants of {kind}, against filelock"),
            AtLeast(1.0),
            "x",
            Some(rate / their_rate),
        );
        report.target(
            &format!("longest wait of {kind}, against filelock"),
            AtMost(0.1),
            "x",
            Some(wait / their_wait),
        );
    }
    report
}

pub fn zookeeper(stage: &Stage) -> Report {
    let work =
        Work { title: "Python on ZooKeeper, 16 processes", processes: 16, hold: Duration::ZERO, length: 2 };
    let (mut report, [(lock, _), (kazoo, _)]) = race(stage, stage.zookeeper(), ["Lock", "kazoo"], &work);
    report.target("`Lock`, against kazoo", AtLeast(3.0), "x", Some(lock / kazoo));
    report
}

/// Each kind's grants a second and longest wait.
fn race<const N: usize>(
    stage: &Stage,
    site: Site,
    kinds: [&str; N],
    work: &Work,
) -> (Report, [(f64, f64); N]) {
    let (time, mut samples) = (stage.options.seconds * work.length, kinds.map(|_| (Vec::new(), Vec::new())));
    for round in 0..usize::from(stage.options.rounds) {
        for index in (0..N).map(|turn| (turn + round) % N) {
            let lock = stage.lock(site);
            let address = match site {
                Site::Server(cluster) if kinds[index] == "kazoo" => cluster.endpoints(),
                _ => lock.url(),
            };
            let numbers = [work.processes.into(), work.hold.as_secs_f64(), time.as_secs_f64()];
            let mut turn = Command::new(&*PYTHON);
            turn.args(["-B", "benches/compare/peers/python_locks.py", kinds[index], &address, &lock.path]);
            turn.args(numbers.map(|number| number.to_string())).env("FAIRLOCK_URL", lock.url());
            let output = turn.stderr(Stdio::inherit()).output().expect("run Python");
            let text = String::from_utf8_lossy(&output.stdout);
            let (rate, wait) =
                text.trim().split_once(' ').unwrap_or_else(|| panic!("{} failed", kinds[index]));
            samples[index].0.push(rate.parse().expect("a rate"));
            samples[index].1.push(wait.parse().expect("a time"));
        }
    }
    let figures = samples.map(|(rates, waits)| (median(rates), median(waits)));
    let mut table = Table::new(&["Contestant", "Grants/s", "Longest wait"]);
    let mut bars = Vec::new();
    for (kind, (rate, wait)) in kinds.iter().zip(figures) {
        let is_ours = kind.ends_with("Lock");
        let label = if is_ours { format!("fairlock.{kind}") } else { (*kind).into() };
        let colour = if is_ours { chart::OURS } else { chart::PEER };
        let value = wait * 1e9;
        table.row([label.clone(), number(rate.round()), duration(value)]);
        bars.push(Bar { label, colour, value, text: duration(value) });
    }
    let mut report = Report::new(caption(stage, work.title, time), table);
    if !work.hold.is_zero() {
        report.chart = Some(chart::bars(&format!("{} (longest wait)", work.title), &bars));
    }
    (report, figures)
}
