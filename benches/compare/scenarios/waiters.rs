//! What it costs one client to have very many tasks waiting for one lock.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fairlock::blocking::Client;

use crate::driver::{Driver, Program};
use crate::history::median;
use crate::machine::memory_kib;
use crate::report::{Bound, Report, Table, duration, number};
use crate::stage::{Lock, Site, Stage};
use crate::support::{LIMIT, eventually_within};

/// Each round has to fill and drain the queue, so none starts after this.
const BUDGET: Duration = Duration::from_secs(15);

pub fn run(stage: &Stage, site: Site) -> Report {
    let counts = stage.options.size([1000, 10_000], [50, 500]);
    let began = Instant::now();
    let mut samples = [Vec::new(), Vec::new()];
    let mut idle = None;
    for round in (1..=stage.options.rounds).take_while(|_| began.elapsed() < BUDGET) {
        for (count, samples) in counts.into_iter().zip(&mut samples) {
            let (mut driver, kib_each) = fill(&stage.lock(site), count);
            if count == counts[1] {
                // Long enough to take in heartbeats and slow re-checks.
                idle.get_or_insert_with(|| cpu_percent(&mut driver, stage.options.seconds * 10));
            }
            let start = Instant::now();
            driver.ask("drain");
            let drain = start.elapsed();
            driver.ask("close");
            eprintln!("round {round}: {count} waiters, {kib_each:.1} KiB each, drained in {drain:.2?}");
            samples.push([kib_each, drain.as_nanos() as f64]);
        }
    }
    let rounds = samples[0].len();
    let medians =
        samples.map(|rows| [0, 1].map(|column| median(rows.iter().map(|row| row[column]).collect())));
    let mut table = Table::new(&["Waiters", "KiB each", "Time to drain"]);
    for (count, [kib_each, drain]) in counts.into_iter().zip(medians) {
        table.row([number(count as f64), number(kib_each), duration(drain)]);
    }
    let [few, many] = counts.map(|count| number(count as f64));
    let [[_, short], [kib_each, long]] = medians;
    let mut report = Report::new(format!("Rounds: {rounds}. The table gives their median."), table);
    report.target(&format!("memory for each of {many}"), Bound::Under(8.0), " KiB", Some(kib_each));
    report.target(&format!("use of a core by {many} idle"), Bound::Under(1.0), "%", idle);
    report.target(
        &format!("time to drain {many}, against {few}"),
        Bound::AtMost(15.0),
        "x",
        Some(long / short),
    );
    report
}

/// A new process with `count` waiters at rest, and how much it grew for each.
fn fill(lock: &Lock, count: usize) -> (Driver, f64) {
    let mut driver = Driver::start(Program::Crowd);
    driver.ask(&format!("hold\t{}", lock.url()));
    let before = memory_kib(driver.pid(), "Rss");
    driver.ask(&format!("join\t{count}"));
    let observer = Client::connect(&lock.url()).expect("connect");
    eventually_within(3 * LIMIT, "every waiter to be queued and at rest", || {
        cpu_percent(&mut driver, Duration::from_millis(200)) < 20.0
            && observer.queue(Lock::NAME).expect("read the queue").len() == count + 1
            && cpu_percent(&mut driver, Duration::from_millis(200)) < 20.0
    });
    observer.close().expect("close");
    let kib_each = (memory_kib(driver.pid(), "Rss") - before) / count as f64;
    (driver, kib_each)
}

fn cpu_percent(driver: &mut Driver, time: Duration) -> f64 {
    let mut used = || driver.ask("cpu").trim().parse::<f64>().expect("a number of nanoseconds");
    let (before, start) = (used(), Instant::now());
    sleep(time);
    100.0 * (used() - before) / start.elapsed().as_nanos() as f64
}
