//! What it costs one client to have very many tasks waiting for one lock.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::driver::{Driver, Program};
use crate::history::median;
use crate::machine::memory_kib;
use crate::report::{Bound, Report, Table, duration, number};
use crate::stage::{Lock, Site, Stage, new_postgres};
use crate::support::{LIMIT, eventually_within};

const KINDS: [&str; 4] = ["mutex", "read-write lock", "semaphore", "pool"];
const STEPS: [&str; 3] = ["join", "drain", "cancel"];

struct Sample {
    kib_each: f64,
    /// The nanoseconds of each of the [`STEPS`].
    times: [f64; 3],
}

pub fn postgres(stage: &Stage) -> Report {
    run(stage, Site::Server(&new_postgres()), 1)
}

/// Each round fills every queue twice, so a slow back end has few.
pub fn run(stage: &Stage, site: Site, most_rounds: u16) -> Report {
    let counts = stage.options.size([1000, 10_000], [50, 500]);
    let rounds = most_rounds.min(stage.options.rounds);
    let mut table = Table::new(&["Lock", "Waiters", "KiB each", "Time to join", "To drain", "To cancel"]);
    let mut most_kib: f64 = 0.0;
    let mut worst_growth = [0.0_f64; 3];
    for kind in KINDS {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (count, samples) in counts.into_iter().zip(&mut samples) {
                samples.push(measure(&stage.lock(site), kind, count));
            }
        }
        let [few, many] = samples.map(|samples| middle(&samples));
        for (count, sample) in counts.into_iter().zip([&few, &many]) {
            let cells = [kind.into(), number(count as f64), number(sample.kib_each)];
            table.row(cells.into_iter().chain(sample.times.map(duration)));
        }
        most_kib = most_kib.max(many.kib_each);
        for (step, worst) in worst_growth.iter_mut().enumerate() {
            *worst = worst.max(many.times[step] / few.times[step]);
        }
    }
    let idle = idle_percent(&stage.lock(site), counts[1], stage.options.seconds * 10);
    let [few, many] = counts.map(|count| number(count as f64));
    let caption = if rounds == 1 { "One round.".into() } else { format!("Median of {rounds} rounds.") };
    let mut report = Report::new(caption, table);
    report.target(&format!("memory for each of {many}, at worst"), Bound::Under(8.0), " KiB", Some(most_kib));
    report.target(&format!("use of a core by {many} idle"), Bound::Under(1.0), "%", Some(idle));
    for (step, growth) in STEPS.iter().zip(worst_growth) {
        report.target(
            &format!("time to {step} {many}, against {few}, at worst"),
            Bound::AtMost(15.0),
            "x",
            Some(growth),
        );
    }
    report
}

fn measure(lock: &Lock, kind: &str, count: usize) -> Sample {
    let mut driver = hold(lock, kind);
    let before = memory_kib(driver.pid(), "Rss");
    let join = time_to_join(&mut driver, count);
    let kib_each = (memory_kib(driver.pid(), "Rss") - before) / count as f64;
    let drain = time(&mut driver, "drain");
    time_to_join(&mut driver, count);
    let cancel = time(&mut driver, "cancel");
    driver.ask("close");
    let times = [join, drain, cancel];
    eprintln!("{kind}, {count} waiters: {kib_each:.1} KiB each, {:?}", times.map(duration));
    Sample { kib_each, times }
}

fn middle(samples: &[Sample]) -> Sample {
    let time = |step: usize| median(samples.iter().map(|sample| sample.times[step]).collect());
    Sample {
        kib_each: median(samples.iter().map(|sample| sample.kib_each).collect()),
        times: [0, 1, 2].map(time),
    }
}

/// `period` should take in heartbeats and slow re-checks.
fn idle_percent(lock: &Lock, count: usize, period: Duration) -> f64 {
    let mut driver = hold(lock, "mutex");
    time_to_join(&mut driver, count);
    let percent = cpu_percent(&mut driver, period);
    driver.ask("cancel");
    driver.ask("close");
    percent
}

/// A new process that holds the lock.
fn hold(lock: &Lock, kind: &str) -> Driver {
    let mut driver = Driver::start(Program::Crowd);
    driver.ask(&format!("hold\t{}\t{kind}", lock.url()));
    driver
}

/// It returns once the waiters are at rest too.
fn time_to_join(driver: &mut Driver, count: usize) -> f64 {
    let taken = time(driver, &format!("join\t{count}"));
    eventually_within(3 * LIMIT, "the waiters to be at rest", || {
        cpu_percent(driver, Duration::from_millis(200)) < 20.0
    });
    taken
}

fn time(driver: &mut Driver, command: &str) -> f64 {
    let start = Instant::now();
    driver.ask(command);
    start.elapsed().as_nanos() as f64
}

fn cpu_percent(driver: &mut Driver, time: Duration) -> f64 {
    let mut used = || driver.ask("cpu").trim().parse::<f64>().expect("a number of nanoseconds");
    let before = used();
    let start = Instant::now();
    sleep(time);
    100.0 * (used() - before) / start.elapsed().as_nanos() as f64
}
