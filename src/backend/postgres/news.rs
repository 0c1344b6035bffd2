//! What a session knows of its own tickets, and has been told of those that it waits on.
//!
//! A notification can be missed whenever a listener starts or stops, so everything is then read again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use crate::model::data;
use crate::model::ticket::{Mode, Plea, Until};
use crate::runtime::Moment;
use crate::runtime::watched::{Watched, lock};
use crate::store::{self, Notice};

#[derive(Default)]
pub(super) struct News {
    table: Mutex<Table>,
    pub(super) reviews: Watched<Reviews>,
}

type Watcher = (Until, Arc<Watched<Heard>>);

#[derive(Default)]
struct Table {
    /// By request number, from before the join is sent until the ticket is dropped.
    own: BTreeMap<i64, Arc<Watched<Own>>>,
    last_request: i64,
    /// By ticket number and a key.
    watches: BTreeMap<(i64, u64), Watcher>,
    last_key: u64,
    listeners: usize,
    /// Counts the notifications, and the times that some may have been missed.
    events: u64,
    /// The ticket that the latest join has set a watch on, the events before that, and when it may expire.
    primed: Option<(i64, u64, Moment)>,
    last_cleared: Option<Moment>,
    /// The request numbers of our tickets that wait no more.
    at_front: BTreeSet<i64>,
}

/// Counts the reasons to read our own tickets again, and how many of them that has answered.
#[derive(Clone, Copy, Default)]
pub(super) struct Reviews {
    pub(super) asked: u64,
    pub(super) done: u64,
}

#[derive(Default)]
pub(super) struct Own {
    /// From the join's reply until the release begins.
    pub(super) should_stand: bool,
    pub(super) is_gone: bool,
    pub(super) plea: Option<Plea>,
    /// The ticket's mode, once it has claimed a slot or members.
    pub(super) claimed_as: Option<Mode>,
}

impl Own {
    /// Takes in the ticket's data, or that it has none because it is gone.
    pub(super) fn note(&mut self, data: Option<&[u8]>) {
        self.is_gone |= data.is_none();
        self.plea = self.plea.max(data.and_then(data::plea));
    }

    /// Whether the stored data has all that others must know of the ticket.
    pub(super) fn fits(&self, data: &[u8]) -> bool {
        self.claimed_as.is_none_or(|mode| data::has_claim(data, mode))
    }
}

impl store::News for Own {
    fn notice(&self) -> Option<Notice> {
        Notice::of(self.is_gone, self.plea)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heard {
    #[default]
    Nothing,
    LookAgain,
    Gone,
    Cleared,
}

impl News {
    /// Takes a request number, higher than any before.
    pub(super) fn claim(self: &Arc<Self>) -> Request {
        let (mut table, own) = (lock(&self.table), Arc::<Watched<Own>>::default());
        table.last_request += 1;
        let (number, events) = (table.last_request, table.events);
        table.own.insert(number, own.clone());
        Request {
            news: self.clone(),
            number,
            own,
            events,
            reviews: self.reviews.read(|reviews| reviews.asked),
        }
    }

    /// Our tickets that should stand now, by request number.
    pub(super) fn standing(&self) -> Vec<(i64, Arc<Watched<Own>>)> {
        let table = lock(&self.table);
        let standing = table.own.iter().filter(|(_, own)| own.read(|own| own.should_stand));
        standing.map(|(&request, own)| (request, own.clone())).collect()
    }

    pub(super) fn is_wanted(&self, request: i64) -> bool {
        lock(&self.table).own.contains_key(&request)
    }

    pub(super) fn is_listening(&self) -> bool {
        lock(&self.table).listeners > 0
    }

    pub(super) fn may_hold(&self) -> bool {
        !lock(&self.table).at_front.is_empty()
    }

    /// When a listener last said that a ticket was cleared, if none of ours had been touched by then.
    pub(super) fn last_cleared(&self) -> Option<Moment> {
        lock(&self.table).last_cleared.filter(|_| self.reviews.read(|reviews| reviews.done == reviews.asked))
    }

    pub(super) fn heed(&self, payload: &str, now: Moment) {
        let Some((what, Ok(number))) = payload.split_once(' ').map(|(what, number)| (what, number.parse()))
        else {
            return self.ask_for_review();
        };
        let heard = match what {
            "cleared" => Heard::Cleared,
            "gone" => Heard::Gone,
            _ => Heard::LookAgain,
        };
        let mut table = lock(&self.table);
        table.events += 1;
        table.last_cleared = (heard == Heard::Cleared).then_some(now);
        for (_, (until, watch)) in table.watches.range((number, 0)..=(number, u64::MAX)) {
            if heard > Heard::LookAgain || *until == Until::Claimed {
                watch.update(|old| *old = heard.max(*old));
            }
        }
    }

    fn ask_for_review(&self) {
        self.reviews.update(|reviews| reviews.asked += 1);
    }

    /// Has everything be read again.
    pub(super) fn doubt(&self) {
        let mut table = lock(&self.table);
        (table.events, table.last_cleared) = (table.events + 1, None);
        table.watches.values().for_each(|(_, watch)| watch.update(|old| *old = Heard::LookAgain.max(*old)));
        if table.last_request > 0 {
            self.ask_for_review();
        }
    }

    /// Call it once LISTEN has been committed.
    pub(super) fn listening(&self) -> Listening<'_> {
        lock(&self.table).listeners += 1;
        self.doubt();
        Listening(self)
    }

    pub(super) fn watch(&self, numbers: Vec<i64>, until: Until) -> Watch<'_> {
        let (mut table, heard) = (lock(&self.table), Arc::<Watched<Heard>>::default());
        table.last_key += 1;
        let (key, events) = (table.last_key, table.events);
        table.watches.extend(numbers.iter().map(|&number| ((number, key), (until, heard.clone()))));
        let primed =
            table.primed.filter(|primed| numbers == [primed.0] && primed.1 == events && until == Until::Gone);
        Watch { news: self, numbers, key, heard, primed_until: primed.map(|primed| primed.2) }
    }
}

pub(super) struct Request {
    news: Arc<News>,
    pub(super) number: i64,
    pub(super) own: Arc<Watched<Own>>,
    events: u64,
    reviews: u64,
}

impl Request {
    /// Records that its ticket was made, and any watch that this set: on which ticket, and when that may expire.
    pub(super) fn made(&self, watched: Option<(i64, Moment)>) {
        self.own.update(|own| own.should_stand = true);
        lock(&self.news.table).primed = watched.map(|(number, expiry)| (number, self.events, expiry));
        // A review since the join was sent has passed this ticket over.
        if self.news.reviews.read(|reviews| reviews.asked) != self.reviews {
            self.news.ask_for_review();
        }
    }

    pub(super) fn reach_front(&self) {
        lock(&self.news.table).at_front.insert(self.number);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let mut table = lock(&self.news.table);
        table.own.remove(&self.number);
        table.at_front.remove(&self.number);
    }
}

pub(super) struct Listening<'a>(&'a News);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        lock(&self.0.table).listeners -= 1;
        self.0.doubt();
    }
}

pub(super) struct Watch<'a> {
    news: &'a News,
    numbers: Vec<i64>,
    key: u64,
    pub(super) heard: Arc<Watched<Heard>>,
    /// Until then there is no need to look: the server has this watch already, and has said nothing since.
    pub(super) primed_until: Option<Moment>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut table = lock(&self.news.table);
        self.numbers.iter().for_each(|&number| drop(table.watches.remove(&(number, self.key))));
    }
}
