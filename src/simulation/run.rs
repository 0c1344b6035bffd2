//! One run: work under faults, heal, and then demand that all work ends and nothing is left.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::abortable;

use super::faults;
use super::kinds::{Coverage, Primitive};
use super::ledger::Health;
use super::workload::Application;
use super::world::{Millis, Violation, World};
use crate::runtime::Runtime;
use crate::runtime::watched::lock;

/// Longer than all the holds of a run, end to end.
const TIME_TO_FINISH: Millis = 120_000;

pub(super) struct Report {
    pub(super) violation: Option<Violation>,
    pub(super) coverage: Coverage,
    pub(super) trace: Vec<String>,
}

pub(super) fn run(seed: u64, traced: bool) -> Report {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, traced);
        world.log(format_args!("{:?}", world.profile));
        tokio::select! {
            biased;
            () = world.violation.when(Option::is_some) => {}
            () = play(&world) => {}
        }
        Report {
            violation: world.violation.read(Clone::clone),
            coverage: std::mem::take(&mut lock(&world.coverage)),
            trace: world.trace.as_ref().map(|trace| lock(trace).clone()).unwrap_or_default(),
        }
    })
}

async fn play(world: &Arc<World>) {
    let applications: Vec<_> = (0..world.draw(1..=5)).map(|_| Application::start(world)).collect();
    let processes = applications.iter().map(|application| application.process.clone()).collect();
    let faults = tokio::spawn(faults::inflict(world.clone(), processes));
    let observer = world.profile.primitives.contains(&Primitive::Election).then(|| {
        let (observe, handle) = abortable(applications[0].clone().observe());
        applications[0].process.spawn(observe.map(drop).boxed());
        handle
    });

    eventually(world, TIME_TO_FINISH, "progress", "tasks still wait", || {
        count(world, |health| health.workers)
    })
    .await;
    faults.abort();

    // The clients live on, so that a ticket cannot get away with its session.
    let patience = world.profile.heals_at + world.profile.ttl * 8;
    let tickets = || world.store.names().iter().map(|name| world.store.queue(name).len()).sum();
    eventually(world, patience, "no orphans", "tickets are left", tickets).await;
    let behind = || count(world, |health| health.leader.iter().count());
    eventually(world, patience, "observer", "observers report a leader that has gone", behind).await;
    observer.inspect(|observer| observer.abort());
    eventually(world, patience, "no leaks", "watches are left", || count(world, |health| health.watches))
        .await;

    world.log(format_args!("the clients are dropped"));
    drop(applications);
    eventually(world, patience, "no leaks", "tasks are left", || count(world, |health| health.tasks)).await;
}

/// The sum over the processes that have not crashed.
fn count(world: &World, of: fn(&Health) -> usize) -> usize {
    world.ledger().processes.iter().filter(|health| !health.has_crashed()).map(of).sum()
}

async fn eventually(
    world: &World,
    patience: Millis,
    checker: &'static str,
    what: &str,
    left: impl Fn() -> usize,
) {
    let deadline = world.now() + patience;
    while left() > 0 && world.now() < deadline {
        world.sleep(200).await;
    }
    let (left, standing) = (left(), world.ledger().standing(|_| true));
    world.require(left == 0, checker, format_args!("{left} {what}; the tickets are {standing:?}"));
}
