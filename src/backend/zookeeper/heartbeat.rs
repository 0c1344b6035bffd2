//! Proof that a session lives.
//!
//! Only the leader expires sessions, and an answer to a read shows nothing about the leader. A committed
//! write shows that the session lived, but does not itself restart the leader's timer: a follower reports
//! whom it has heard from every half tick, which is at most a quarter of the TTL. Its report travels ahead
//! of any later write. So a committed write proves that the leader knows of every request that was answered
//! a quarter of the TTL before the write was sent, and the lease runs from the sending of the latest such
//! request. A reconnect in between changes nothing, since the leader restarts the timer when it allows one.

use std::collections::VecDeque;
use std::time::Duration;

use zookeeper_client as zk;

use super::connection::{Connection, Kind};
use crate::host::Moment;
use crate::signal::lock;

/// Three beats just span the quarter, so the lease runs from at most four beats ago, and over half is left.
const BEATS_PER_TTL: u32 = 11;
/// A busy session remembers about this many requests per TTL.
const CONTACTS_PER_TTL: u32 = 100;

/// The answered requests that a write may yet vouch for.
pub(super) struct Contacts {
    ttl: Duration,
    /// By rising time of answer.
    recent: VecDeque<Contact>,
    last_sent: Moment,
    last_write_sent: Moment,
}

struct Contact {
    sent: Moment,
    answered: Moment,
}

impl Contacts {
    pub(super) fn new(ttl: Duration, since: Moment) -> Self {
        Self { ttl, recent: VecDeque::new(), last_sent: since, last_write_sent: since }
    }

    /// Records an answer. Returns a later time for the lease to run from, if this proves one.
    pub(super) fn note(&mut self, kind: Kind, sent: Moment, answered: Moment) -> Option<Moment> {
        let relay = self.ttl / 4;
        self.last_sent = self.last_sent.max(sent);
        if self.recent.back().is_none_or(|last| sent - last.sent >= self.ttl / CONTACTS_PER_TTL) {
            self.recent.push_back(Contact { sent, answered });
        }
        if kind == Kind::Read {
            // No write is slow enough to need these, and a session that only reads must not pile them up.
            while self.recent.get(1).is_some_and(|next| answered - next.answered > self.ttl) {
                self.recent.pop_front();
            }
            return None;
        }
        self.last_write_sent = self.last_write_sent.max(sent);
        let relayed = self.recent.partition_point(|contact| contact.answered + relay <= sent);
        self.recent.drain(..relayed).next_back().map(|contact| contact.sent)
    }

    fn next_beat(&self, kind: Kind) -> Moment {
        (if kind == Kind::Write { self.last_write_sent } else { self.last_sent }) + self.ttl / BEATS_PER_TTL
    }
}

/// Renews the lease until it is ended, and ends it when the session is over.
pub(super) async fn keep_alive(connection: &Connection) {
    let mut states = connection.states();
    let mut reconnected = false;
    loop {
        let state = states.state();
        if state.is_terminated() {
            connection.end(state);
        }
        tokio::select! {
            biased;
            _ = connection.lease.ended() => return,
            _ = states.changed() => reconnected = true,
            () = beat(connection, reconnected), if state == zk::SessionState::SyncConnected => {
                reconnected = false;
            }
        }
    }
}

async fn beat(connection: &Connection, at_once: bool) {
    // Without tickets nothing rests on the lease, and the next create will vouch for the reads.
    let kind = || if connection.has_tickets() { Kind::Write } else { Kind::Read };
    let due_in = || lock(&connection.contacts).next_beat(kind()) - connection.host.now();
    while !at_once && !due_in().is_zero() {
        tokio::time::sleep(due_in()).await;
    }
    let answered = match kind() {
        Kind::Write => connection.confirm().await,
        Kind::Read => connection.touch().await,
    };
    if let Err(error) = answered.as_ref()
        && connection.lease.ending().is_none()
    {
        tracing::warn!("a heartbeat failed: {error}");
        let pause = lock(&connection.contacts).ttl / BEATS_PER_TTL;
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(16);

    fn at(millis: u64) -> Moment {
        Moment(Duration::from_millis(millis))
    }

    #[test]
    fn a_write_vouches_only_for_what_was_answered_a_quarter_before_it_was_sent() {
        let mut contacts = Contacts::new(TTL, at(0));
        assert_eq!(contacts.note(Kind::Read, at(1000), at(1010)), None);
        assert_eq!(contacts.note(Kind::Write, at(2000), at(3000)), None);
        assert_eq!(contacts.note(Kind::Write, at(6999), at(9000)), Some(at(1000)));
        assert_eq!(contacts.note(Kind::Write, at(7000), at(9001)), Some(at(2000)));
    }

    #[test]
    fn reads_prove_nothing_and_do_not_pile_up() {
        let mut contacts = Contacts::new(TTL, at(0));
        for millis in (0..1_000_000).step_by(10) {
            assert_eq!(contacts.note(Kind::Read, at(millis), at(millis + 1)), None);
        }
        assert!(contacts.recent.len() <= 2 + CONTACTS_PER_TTL as usize);
        let since = contacts.note(Kind::Write, at(1_000_000), at(1_000_001)).unwrap();
        assert!((at(995_800)..at(996_000)).contains(&since), "{since:?}");
    }

    #[test]
    fn on_a_healthy_link_the_lease_runs_from_less_than_two_fifths_of_the_ttl_ago() {
        let (mut contacts, mut since) = (Contacts::new(TTL, at(0)), at(0));
        for _ in 0..100 {
            let sent = contacts.next_beat(Kind::Write);
            let answered = sent + Duration::from_millis(100);
            assert!(answered - since < TTL * 2 / 5);
            since = contacts.note(Kind::Write, sent, answered).unwrap_or(since);
        }
    }
}
