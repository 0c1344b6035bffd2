//! Proof that a session lives.
//!
//! Only the leader expires sessions, and an answer to a read shows nothing about the leader. A committed
//! write shows that the session lived, but does not itself restart the leader's timer. That takes the
//! follower's report of whom it has heard from, which it sends only in reply to the leader's ping. The leader
//! pings every half tick, and each direction of their link keeps order. The relay time is three fifths of a tick
//! where we have learned that, and at most a quarter of the TTL, since a session lasts at least two ticks.
//!
//! So it takes two committed writes to vouch for a contact:
//!
//! 1. One sent the relay time after the contact was answered. Its commit reaches the follower behind a
//!    ping that is later than the contact, so by its answer the report has been sent.
//! 2. One sent after that answer. It reaches the leader behind the report, so the session still lived when
//!    the report restarted its timer.
//!
//! The lease then runs from the sending of the contact. The first write alone is not enough: a follower that
//! has long heard nothing can forward it, and later answer it just before it learns of the expiry.
//!
//! A reconnect needs only one write. The leader itself restarts the timer when it allows one, and the commit shows
//! that it still led, or that its successor, which starts every timer afresh, had the session.

use std::collections::VecDeque;
use std::time::Duration;

use super::wire::Kind;
use crate::runtime::Moment;

/// With the longest relay time, three beats just span it and a fourth follows. So the lease runs from at most
/// five beats ago, and over two fifths of the TTL are left.
const FEWEST_BEATS_PER_TTL: u32 = 11;
/// Where one beat can span the relay time it does, and the lease runs from at most three beats ago.
const MOST_BEATS_PER_TTL: u32 = 13;
/// A busy session remembers about this many requests per TTL.
const CONTACTS_PER_TTL: u32 = 100;

/// The answered requests of one connection that a write may yet vouch for.
pub(super) struct Contacts {
    ttl: Duration,
    relay: Duration,
    /// By rising time of answer.
    recent: VecDeque<Contact>,
    last_sent: Moment,
    last_write_sent: Moment,
    last_write_answered: Moment,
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
        let [last_sent, last_write_sent, last_write_answered, proven] = [since; 4];
        Self {
            ttl,
            relay: ttl / 4,
            recent: VecDeque::new(),
            last_sent,
            last_write_sent,
            last_write_answered,
            proven,
        }
    }

    /// Takes in the shortest timeout that the server grants, which is at least two ticks. A report takes two `hops`
    /// from an observer that is attached to a follower, and waits for a ping at each.
    pub(super) fn learn(&mut self, shortest: Duration, hops: u32) {
        self.relay = self.relay.min(shortest * 3 / 10 * hops);
    }

    /// Records an answer. Returns a later time for the lease to run from, if this proves one.
    pub(super) fn note(&mut self, kind: Kind, sent: Moment, answered: Moment) -> Option<Moment> {
        let relay = self.relay;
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
        self.last_write_answered = answered;
        for contact in self.recent.iter_mut().take_while(|contact| contact.answered + relay <= sent) {
            contact.reported.get_or_insert(answered);
        }
        let heard = self.recent.partition_point(|contact| contact.reported.is_some_and(|at| at < sent));
        self.proven = self.recent.drain(..heard).next_back()?.sent;
        Some(self.proven)
    }

    /// When the lease can wait no longer for a second write, if one would renew it.
    fn second_write_due(&self) -> Option<Moment> {
        let stale = self.relay + self.longest_period() * 2 + self.ttl / 20;
        self.recent.front()?.reported.map(|_| self.proven + stale)
    }

    /// Whether a write is due before a beat that was planned earlier may come.
    pub(super) fn is_pressing(&self, now: Moment) -> bool {
        self.second_write_due().is_some_and(|due| due < now + self.longest_period())
    }

    fn longest_period(&self) -> Duration {
        self.ttl / FEWEST_BEATS_PER_TTL
    }

    pub(super) fn next_beat(&self, kind: Kind) -> Moment {
        if kind == Kind::Read {
            return self.last_sent + self.longest_period();
        }
        let [soonest, latest] = [self.ttl / MOST_BEATS_PER_TTL, self.longest_period()]
            .map(|period| self.last_write_sent + period);
        let usual = (self.last_write_answered + self.relay).clamp(soonest, latest);
        self.second_write_due().map_or(usual, |due| due.min(usual))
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
    fn on_a_healthy_link_the_lease_runs_from_under_half_the_ttl_ago_or_a_quarter_with_the_stock_tick() {
        for (shortest, oldest) in
            [(TTL, TTL / 2), (Duration::from_secs(4), TTL / 4 + Duration::from_millis(1))]
        {
            let (mut contacts, mut since) = (Contacts::new(TTL, at(0)), at(0));
            contacts.learn(shortest, 1);
            for _ in 0..100 {
                let sent = contacts.next_beat(Kind::Write);
                let answered = sent + Duration::from_millis(100);
                assert!(answered - since < oldest, "{:?}", answered - since);
                since = contacts.note(Kind::Write, sent, answered).unwrap_or(since);
            }
        }
    }
}
