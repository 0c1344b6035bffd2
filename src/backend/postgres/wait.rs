//! Sleeping on other tickets. The server ends no session by itself, so a waiter looks again when one may have
//! expired. Without a listener it also looks at a pace that slows while the queue stands still.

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
/// A ticket whose session has expired stays while a user's transaction has it locked.
const SHORTEST_NAP: Duration = Duration::from_millis(50);
/// In case a notification goes astray.
const LONGEST_NAP: Duration = Duration::from_secs(15);

pub(super) async fn wait(store: &Store, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
    let (news, now) = (&store.state.news, || store.runtime.now());
    let watch = news.watch(tickets.iter().map(schema::number).collect(), until);
    let (mut depth, mut moved) = (0, now());
    let mut nap = watch.primed_until.map_or(Duration::ZERO, |expiry| expiry - now());
    loop {
        if !nap.is_zero() {
            news.note_wait((depth > 0).then_some(depth));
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
        if std::mem::replace(&mut depth, look.depth) != depth {
            moved = now();
        }
        let poll = ((now() - moved) / 4).clamp(SHORTEST_POLL, LONGEST_POLL) * depth;
        nap = look.expiry.max(SHORTEST_NAP).min(if is_listening { LONGEST_NAP } else { poll });
    }
}
