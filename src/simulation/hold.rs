//! What an application does with a lock once it has it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::yield_now;

use super::kinds::{Event, Primitive};
use super::world::World;
use crate::{Error, Guard, Guards, Leadership, Result};

pub(super) enum Held {
    One(Guard),
    Leader(Leadership),
    All(Guards),
}

impl Held {
    pub(super) fn guards(&self) -> Vec<&Guard> {
        match self {
            Self::One(guard) => vec![guard],
            Self::Leader(leadership) => vec![leadership],
            Self::All(guards) => guards.iter().collect(),
        }
    }

    async fn lost(&self) -> Error {
        match self {
            Self::All(guards) => guards.lost().await,
            _ => self.guards()[0].lost().await,
        }
    }

    /// What `run --pause` does: it asks when the lease is short or over, and goes on only under new guards.
    async fn regain(&self, world: &World) -> Option<Self> {
        let within = Duration::from_millis(world.span(2));
        let regained = match self {
            Self::All(guards) => guards.regain(within).await.map(Self::All),
            _ => self.guards()[0].regain(within).await.map(Self::One),
        };
        regained.inspect_err(|_| world.saw(Event::RegainRefused)).ok()
    }

    async fn release(self) -> Result<()> {
        match self {
            Self::One(guard) => guard.release().await,
            Self::Leader(leadership) => leadership.resign().await,
            Self::All(guards) => guards.release().await,
        }
    }
}

/// Holds while `work` runs, whether or not the lock is lost meanwhile, and then lets go in some way.
pub(super) async fn hold(world: &World, request: usize, held: Held, work: impl Future<Output = ()> + Send) {
    let (mut held, mut work) = (Arc::new(held), work.boxed());
    world.check_grant(request, &held, true);
    let is_reentrant = world.ledger().requests[request].primitive == Primitive::Reentrant;
    loop {
        let listen = async {
            let why = held.lost().await;
            world.log(format_args!("r{request} is told: {why}"));
            for hold in world.ledger().holds.iter_mut().filter(|hold| hold.request == request) {
                hold.was_told = true;
            }
            std::future::pending().await
        };
        let go_on = async {
            work.await;
            let was_told = world.ledger().holds.iter().any(|hold| hold.request == request && hold.was_told);
            if is_reentrant || !world.one_in(if was_told { 2 } else { 12 }) {
                return None;
            }
            let regained = or_cancel(world, held.regain(world)).await??;
            world.saw(if was_told { Event::RegainedAfterLoss } else { Event::Regained });
            Some(regained)
        };
        let Some(regained) = (tokio::select! {
            biased;
            never = listen => never,
            regained = go_on => regained,
        }) else {
            break;
        };
        let is_revived = !held.guards().into_iter().all(Guard::is_lost);
        world.require(!is_revived, "loss stays", format_args!("r{request} has an old guard that is valid"));
        world.ledger().holds.retain(|hold| hold.request != request);
        (held, work) = (Arc::new(regained), world.sleep(world.span(10)).boxed());
        world.check_grant(request, &held, false);
    }
    held.guards().into_iter().for_each(|guard| world.check_hold(request, guard));
    held.guards().into_iter().for_each(|guard| world.say_outcome(guard));
    let tickets: Vec<_> = held.guards().into_iter().map(Guard::sequence).collect();
    let was_lost = held.guards().into_iter().any(Guard::is_lost);
    let held = Arc::into_inner(held).unwrap();
    world.log(format_args!("r{request} lets go of {tickets:?}"));
    world.ledger().holds.retain(|hold| hold.request != request);
    tickets.iter().for_each(|&ticket| world.ledger().ticket_mut(ticket).lift_limit(request, world.now()));
    if world.one_in(3) {
        world.saw(Event::Dropped);
    } else if let Some(result) = or_cancel(world, held.release()).await {
        tickets.iter().filter(|_| result.is_ok()).for_each(|&ticket| world.confirm_outcome(ticket));
        world.check_released(request, &tickets, was_lost, result);
    }
}

/// Now and then drops `work` part of the way through, at any time and any turn within that instant.
pub(super) async fn or_cancel<T>(world: &World, work: impl Future<Output = T>) -> Option<T> {
    if !world.one_in(5) {
        return Some(work.await);
    }
    let cancel = async {
        world.sleep(world.span(8)).await;
        for _ in 0..world.draw(0..=3) {
            yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = cancel => None,
        done = work => Some(done),
    }
}
