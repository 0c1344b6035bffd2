//! What an application does with a lock once it has it.

use std::sync::Arc;

use tokio::task::yield_now;

use super::kinds::Event;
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

    async fn release(self) -> Result<()> {
        match self {
            Self::One(guard) => guard.release().await,
            Self::Leader(leadership) => leadership.resign().await,
            Self::All(guards) => guards.release().await,
        }
    }
}

/// Holds while `work` runs, whether or not the lock is lost meanwhile, and then lets go in some way.
pub(super) async fn hold(world: &World, request: usize, held: Held, work: impl Future<Output = ()>) {
    let held = Arc::new(held);
    world.check_grant(request, &held);
    let listen = async {
        let why = held.lost().await;
        world.log(format_args!("r{request} is told: {why}"));
        for hold in world.ledger().holds.iter_mut().filter(|hold| hold.request == request) {
            hold.was_told = true;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = listen => {}
        () = work => {}
    }
    held.guards().into_iter().for_each(|guard| world.check_hold(request, guard));
    let tickets: Vec<_> = held.guards().into_iter().map(Guard::sequence).collect();
    let was_lost = held.guards().into_iter().any(Guard::is_lost);
    let held = Arc::into_inner(held).unwrap();
    world.log(format_args!("r{request} lets go of {tickets:?}"));
    world.ledger().holds.retain(|hold| hold.request != request);
    tickets.iter().for_each(|&ticket| world.ledger().ticket_mut(ticket).lift_limit(request, world.now()));
    if world.one_in(3) {
        world.saw(Event::Dropped);
    } else if let Some(result) = or_cancel(world, held.release()).await {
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
