//! The library's own queue code under a seeded simulation, in virtual time. See docs/internals/testing.md.
//!
//! A seed fixes the workload, the faults and the order of every task, so a failure replays exactly.

mod backend;
mod evictions;
mod faults;
mod forgetting;
mod hold;
mod keys;
mod kinds;
mod ledger;
mod network;
mod outcomes;
mod process;
mod ranks;
mod record;
mod reservations;
mod reserving;
mod run;
mod safety;
mod warnings;
mod workload;
mod world;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use self::kinds::Coverage;
use self::run::run;
use crate::runtime::watched::lock;

const DEFAULT_SEEDS: u64 = 2000;
/// The run stops once this many seeds have failed.
const MOST_FAILURES: usize = 10;

fn setting(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is {text:?}; set it to a whole number")))
}

fn replay(seed: u64) {
    let report = run(seed, true);
    println!("{}", report.trace.join("\n"));
    if let Some(violation) = report.violation {
        panic!("{}: {}; replay with FAIRLOCK_SIM_SEED={seed}", violation.checker, violation.what);
    }
}

#[test]
fn promises_hold_under_faults() {
    if let Some(seed) = setting("FAIRLOCK_SIM_SEED") {
        return replay(seed);
    }
    let seeds = setting("FAIRLOCK_SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let (next, coverage, failures) = (AtomicU64::new(0), Mutex::new(Coverage::new()), Mutex::new(Vec::new()));
    let work = || {
        while lock(&failures).len() < MOST_FAILURES
            && let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&seed| seed < seeds)
        {
            let report = run(seed, false);
            lock(&failures).extend(report.violation.map(|violation| (seed, violation)));
            for (kind, count) in report.coverage {
                *lock(&coverage).entry(kind).or_default() += count;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let (coverage, mut failures) = (lock(&coverage), lock(&failures));
    failures.sort_by_key(|(seed, _)| *seed);
    for (seed, violation) in failures.iter() {
        println!("seed {seed} breaks {}: {}", violation.checker, violation.what);
    }
    if let Some((seed, _)) = failures.first() {
        replay(*seed);
        panic!("seed {seed} failed, and then passed when it was replayed");
    }
    println!("{seeds} seeds: {coverage:#?}");
    let missing: Vec<_> = kinds::all().filter(|kind| !coverage.contains_key(kind)).collect();
    assert!(missing.is_empty() || seeds < DEFAULT_SEEDS, "no seed had {missing:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let mut previous = Vec::new();
    for seed in 0..40 {
        let (first, second, untraced) = (run(seed, true), run(seed, true), run(seed, false));
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert_eq!((first.coverage, first.violation), (untraced.coverage, untraced.violation), "seed {seed}");
        assert_ne!(first.trace, previous, "seed {seed}");
        previous = first.trace;
    }
}
