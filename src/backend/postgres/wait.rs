//! Sleeping on other tickets. The server ends no session by itself, so a waiter looks again when one may have
//! expired. Without a listener it also looks at a pace that slows while the queue stands still, and
//! with its distance from the front.

use std::time::Duration;

use tokio::time::timeout;

use super::news::Heard;
use super::schema;
use super::store::Store;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Until};
use crate::store::Wake;

/// Between two looks without a listener, for each ticket that has yet to leave.
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// Beyond this depth a waiter cannot tell whether the queue moves, and looks once a second.
const NEAR: u32 = 10;
/// Beyond this depth it looks even more seldom: after a second for every so many tickets ahead.
const FAR: u32 = 40;
const LONGEST_FAR_POLL: Duration = Duration::from_secs(5);
/// A ticket whose session has expired stays while a user's transaction has it locked.
const SHORTEST_NAP: Duration = Duration::from_millis(50);
/// In case a notification goes astray.
const LONGEST_NAP: Duration = Duration::from_secs(15);

fn poll_pause(depth: u32, still_for: Duration) -> Duration {
    if depth > FAR {
        return (Duration::from_secs(1) * depth / FAR).min(LONGEST_FAR_POLL);
    }
    (still_for / 4).clamp(SHORTEST_POLL, LONGEST_POLL) * depth.min(NEAR)
}

pub(super) async fn wait(store: &Store, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
    let (news, now) = (&store.state.news, || store.runtime.now());
    let watch = news.watch(tickets.iter().map(schema::number).collect(), until);
    let mut place = store.state.waits.enter();
    let mut depth = 0;
    let mut moved = now();
    let mut nap = watch.primed_until.map_or(Duration::ZERO, |expiry| expiry - now());
    loop {
        if !nap.is_zero() {
            store.state.waits.note_sleep((depth > 0).then_some(depth.min(NEAR)));
            let woken = timeout(nap.min(LONGEST_NAP), watch.heard.when(|heard| *heard != Heard::Nothing));
            let _ = store.while_live(woken).await?;
        }
        match watch.heard.update(std::mem::take) {
            Heard::Cleared if tickets.len() == 1 => return Ok(Wake::Cleared),
            Heard::Cleared | Heard::Gone => return Ok(Wake::Changed),
            Heard::LookAgain | Heard::Nothing => {}
        }
        let is_listening = news.is_listening();
        let look = Box::pin(store.look(name, tickets, is_listening)).await?;
        let is_over = |ticket: &Entry| {
            look.data(ticket).is_none_or(|data| {
                until == Until::Claimed && crate::model::data::has_claim(data, ticket.mode)
            })
        };
        if tickets.is_empty() || tickets.iter().any(is_over) {
            return Ok(Wake::Changed);
        }
        if look.depth.min(NEAR) != depth.min(NEAR) {
            moved = now();
        }
        depth = look.depth;
        place.set_far_back(!is_listening && depth > FAR);
        let poll = poll_pause(depth, now() - moved);
        nap = look.expiry.max(SHORTEST_NAP).min(if is_listening { LONGEST_NAP } else { poll });
    }
}
