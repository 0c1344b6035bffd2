//! Proof that a session lives.
//!
//! Only the leader expires sessions, and an answer to a read shows nothing about the leader. A committed
//! write shows that the session lived, but does not itself restart the leader's timer. That takes the
//! follower's report of whom it has heard from, which it sends only in reply to the leader's ping. The leader
//! pings every half tick, which is at most a quarter of the TTL, and each direction of their link keeps order.
//!
//! So it takes two committed writes to vouch for a contact:
//!
//! 1. One sent a quarter of the TTL after the contact was answered. Its commit reaches the follower behind a
//!    ping that is later than the contact, so by its answer the report has been sent.
//! 2. One sent after that answer. It reaches the leader behind the report, so the session still lived when
//!    the report restarted its timer.
//!
//! The lease then runs from the sending of the contact. The first write alone is not enough: a follower that
//! has long heard nothing can forward it, and later answer it just before it learns of the expiry. A reconnect
//! in between changes nothing, since the leader restarts the timer when it allows one.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::Connection;
use super::wire::Kind;
use crate::runtime::Moment;
use crate::runtime::watched::lock;

/// Three beats just span the quarter and a fourth follows, so the lease runs from at most five beats ago, and
/// over two fifths of the TTL are left.
const BEATS_PER_TTL: u32 = 11;
/// The second write does not wait for its beat once the lease runs from this many hundredths of the TTL ago.
const STALE_PERCENT: u32 = 48;
/// A busy session remembers about this many requests per TTL.
const CONTACTS_PER_TTL: u32 = 100;

/// The answered requests that a write may yet vouch for.
pub(super) struct Contacts {
    ttl: Duration,
    /// By rising time of answer.
    recent: VecDeque<Contact>,
    last_sent: Moment,
    last_write_sent: Moment,
    /// When the lease runs from.
    proven: Moment,
}

struct Contact {
    sent: Moment,
    answered: Moment,
    /// When the first of its two writes was answered. Such contacts come before all others.
    reported: Option<Moment>,
}

impl Contacts {
    pub(super) fn new(ttl: Duration, since: Moment) -> Self {
        Self { ttl, recent: VecDeque::new(), last_sent: since, last_write_sent: since, proven: since }
    }

    /// Records an answer. Returns a later time for the lease to run from, if this proves one.
    pub(super) fn note(&mut self, kind: Kind, sent: Moment, answered: Moment) -> Option<Moment> {
        let relay = self.ttl / 4;
        self.last_sent = self.last_sent.max(sent);
        if self.recent.back().is_none_or(|last| sent - last.sent >= self.ttl / CONTACTS_PER_TTL) {
            self.recent.push_back(Contact { sent, answered, reported: None });
        }
        if kind == Kind::Read {
            // No write is slow enough to need these, and a session that only reads must not pile them up.
            while self.recent.get(1).is_some_and(|next| answered - next.answered > self.ttl) {
                self.recent.pop_front();
            }
            return None;
        }
        self.last_write_sent = self.last_write_sent.max(sent);
        for contact in self.recent.iter_mut().take_while(|contact| contact.answered + relay <= sent) {
            contact.reported.get_or_insert(answered);
        }
        let heard = self.recent.partition_point(|contact| contact.reported.is_some_and(|at| at < sent));
        self.proven = self.recent.drain(..heard).next_back()?.sent;
        Some(self.proven)
    }

    /// When the lease can wait no longer for a second write, if one would renew it.
    fn second_write_due(&self) -> Option<Moment> {
        self.recent.front()?.reported.map(|_| self.proven + self.ttl / 100 * STALE_PERCENT)
    }

    /// Whether a write is due before a beat that was planned earlier may come.
    pub(super) fn is_pressing(&self, now: Moment) -> bool {
        self.second_write_due().is_some_and(|due| due < now + self.ttl / BEATS_PER_TTL)
    }

    fn next_beat(&self, kind: Kind) -> Moment {
        let period = self.ttl / BEATS_PER_TTL;
        if kind == Kind::Read {
            return self.last_sent + period;
        }
        let usual = self.last_write_sent + period;
        self.second_write_due().map_or(usual, |due| due.min(usual))
    }
}

/// Renews the lease until it is ended, and ends it when it can no longer be trusted. Returns how long to
/// leave the session open after that.
pub(super) async fn keep_alive(connection: &Connection) -> Duration {
    let mut changes = connection.wire.status();
    let mut disconnected = false;
    loop {
        let status = changes.borrow_and_update().clone();
        if let Some((member, granted)) = &status.shortened {
            return connection.end_early(member, *granted);
        }
        status.ending.into_iter().for_each(|ending| _ = connection.end(ending));
        if disconnected && !connection.has_tickets() {
            // After an outage, a new session can grant sooner than this one's lease could be proven again.
            connection.lease.expire();
        }
        tokio::select! {
            biased;
            _ = connection.lease.ended() => return Duration::ZERO,
            _ = changes.changed() => disconnected = true,
            // After a disconnect, this is the first request on the next connection.
            () = beat(connection, disconnected) => disconnected = false,
        }
    }
}

async fn beat(connection: &Connection, at_once: bool) {
    // Without tickets nothing rests on the lease, and the next create and one more write will vouch for the
    // reads.
    let kind = || if connection.has_tickets() { Kind::Write } else { Kind::Read };
    let due_in = || lock(&connection.contacts).next_beat(kind()) - connection.runtime.now();
    while !at_once && !due_in().is_zero() {
        let _ = tokio::time::timeout(due_in(), connection.hurry.notified()).await;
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
    fn a_contact_needs_a_write_a_quarter_later_and_another_after_its_answer() {
        let mut contacts = Contacts::new(TTL, at(0));
        assert_eq!(contacts.note(Kind::Read, at(1000), at(1010)), None);
        assert_eq!(contacts.note(Kind::Write, at(5009), at(5010)), None);
        assert_eq!(contacts.note(Kind::Write, at(5011), at(6000)), None);
        // This one was under way before the report was known to have been sent.
        assert_eq!(contacts.note(Kind::Write, at(5999), at(6001)), None);
        assert_eq!(contacts.note(Kind::Write, at(6002), at(6003)), Some(at(1000)));
    }

    #[test]
    fn after_reads_alone_one_write_proves_nothing_and_a_second_is_due_at_once() {
        let mut contacts = Contacts::new(TTL, at(0));
        for millis in (0..1_000_000).step_by(10) {
            assert_eq!(contacts.note(Kind::Read, at(millis), at(millis + 1)), None);
        }
        assert!(contacts.recent.len() <= 2 + CONTACTS_PER_TTL as usize);
        assert_eq!(contacts.note(Kind::Write, at(1_000_000), at(1_000_001)), None);
        assert!(contacts.is_pressing(at(1_000_001)) && contacts.next_beat(Kind::Write) <= at(1_000_001));
        let since = contacts.note(Kind::Write, at(1_000_002), at(1_000_003)).unwrap();
        assert!((at(995_800)..at(996_000)).contains(&since), "{since:?}");
        assert!(contacts.next_beat(Kind::Write) > at(1_001_000));
    }

    #[test]
    fn a_session_that_keeps_writing_needs_no_heartbeat() {
        let mut contacts = Contacts::new(TTL, at(0));
        for millis in (0..100_000).step_by(10) {
            contacts.note(Kind::Write, at(millis), at(millis + 1));
            assert!(!contacts.is_pressing(at(millis + 1)));
            assert!(contacts.next_beat(Kind::Write) > at(millis + 10));
        }
    }

    #[test]
    fn on_a_healthy_link_the_lease_runs_from_less_than_half_the_ttl_ago() {
        let (mut contacts, mut since) = (Contacts::new(TTL, at(0)), at(0));
        for _ in 0..100 {
            let sent = contacts.next_beat(Kind::Write);
            let answered = sent + Duration::from_millis(100);
            assert!(answered - since < TTL / 2);
            since = contacts.note(Kind::Write, sent, answered).unwrap_or(since);
        }
    }
}
