//! The inner side of nesting: entering the locks that enclosing runs hold.
//!
//! An entry is an open connection to the supervisor that owns the ticket. That supervisor does not release
//! while the connection is open, and when it hangs up the lock is as good as lost.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::Poll;
use std::time::Duration;

use fairlock::Client;
use futures_util::future::select_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::hold::LONGEST_NAP;
use super::nest::{Chain, Kept, Question, Reply, Token, ask};
use super::sharing::{Held, Wanted};
use crate::exit::{self, Failure};
use crate::os::channel::Link;
use crate::os::other::time_since_boot;

struct Entry {
    token: Token,
    link: Link,
    locks: Vec<(String, Held, Option<OwnedFd>)>,
    /// Of a keeper with a lease: when the job must be dead, unless a later time has come by then.
    deadline: Cell<Option<Duration>>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Closing is not enough: the front has a copy, and may be stopped.
        self.link.hang_up();
    }
}

impl Entry {
    async fn make(
        (token, kept): (&Token, Option<&Kept>),
        client: &Client,
        wanted: Vec<&Wanted>,
    ) -> Result<Option<Self>, Failure> {
        let Some(link) = token.connect() else {
            if let Some(Kept { name, .. }) =
                kept.filter(|kept| wanted.iter().any(|wanted| wanted.name == kept.name))
            {
                tracing::warn!(
                    "the hold of {name:?} that `fairlock acquire` took is over or out of reach; queueing anew"
                );
            }
            return Ok(None);
        };
        let mut locks = Vec::new();
        for wanted @ Wanted { name, .. } in wanted {
            link.send(&Question::Holds(name.clone()));
            let (reply, alive) = link.receive_with_descriptor().await.unzip();
            match reply {
                Some(Reply::Holds(Some(held))) if held.is_at(client, name).await? => {
                    locks.push((name.clone(), held.part_for(wanted)?, alive.flatten()));
                }
                Some(Reply::Holds(_)) => {}
                Some(Reply::Denied) if std::env::var("FAIRLOCK_NAME").is_ok_and(|outer| outer == *name) => {
                    tracing::warn!(
                        "the enclosing run of {name:?} is another user's and cannot be entered; if it is \
                         the same lock, this run will wait for it"
                    );
                    return Ok(None);
                }
                _ => {
                    tracing::debug!("an enclosing run has ended or is another user's; queueing as usual");
                    return Ok(None);
                }
            }
        }
        let Some((name, ..)) = locks.first() else { return Ok(None) };
        match ask(&link, &Question::Enter).await {
            Some(Reply::Entered) => {}
            Some(Reply::Leave) => {
                let message =
                    format!("the hold of {name:?} that `fairlock acquire` took was lost, revoked or overdue");
                return Err(Failure::new(exit::LOST, message));
            }
            _ => return Ok(None),
        }
        locks.iter().for_each(|(name, ..)| tracing::debug!("entered {name:?}, which an enclosing run holds"));
        let entry = Self { token: token.clone(), link, locks, deadline: None.into() };
        if kept.is_some()
            && let Some(order) = entry.heed(ask(&entry.link, &Question::Deadline).await)
        {
            return Err(Failure::new(exit::LOST, order.reason()));
        }
        Ok(Some(entry))
    }

    fn heed(&self, reply: Option<Reply>) -> Option<Order> {
        match reply {
            Some(Reply::Deadline(deadline)) => self.deadline.set(deadline),
            Some(Reply::Leave) => return Some(Order::Leave),
            _ => return Some(Order::Kill),
        }
        None
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.get().map(|deadline| deadline.saturating_sub(time_since_boot()))
    }

    fn order_now(&self) -> Option<Order> {
        while let Poll::Ready(reply) = self.link.try_receive() {
            if let Some(order) = self.heed(reply) {
                return Some(order);
            }
        }
        (self.time_left() == Some(Duration::ZERO)).then_some(Order::Overdue)
    }

    async fn order(&self) -> Order {
        loop {
            let nap = self.time_left().map_or(Duration::MAX, |left| left.min(LONGEST_NAP));
            let heard = timeout(nap, self.link.receive()).await;
            if let Some(order) = heard.map_or_else(|_| self.order_now(), |reply| self.heed(reply)) {
                return order;
            }
        }
    }
}

#[derive(Default)]
pub struct Entries(Vec<Entry>);

/// What an enclosing run can demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Leave,
    Kill,
    /// The same, by its silence.
    Overdue,
}

impl Order {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Leave => "the enclosing run is ending",
            Self::Kill => "the enclosing run no longer holds the lock",
            Self::Overdue => "the keeper has not renewed the lock in time",
        }
    }
}

impl Entries {
    /// Enters those of the wanted locks that an enclosing run holds.
    pub async fn enter(
        chain: &Chain,
        client: &Client,
        wanted: &[Wanted],
        patience: Duration,
    ) -> Result<Self, Failure> {
        let (mut entries, deadline) =
            (Self::default(), Instant::now() + patience.max(Duration::from_millis(400)));
        for run in chain.runs() {
            let rest = wanted.iter().filter(|wanted| entries.held(&wanted.name).is_none());
            match timeout_at(deadline, Entry::make(run, client, rest.collect())).await {
                Ok(entry) => entries.0.extend(entry?),
                Err(_) => tracing::warn!("an enclosing run does not answer; queueing as usual"),
            }
        }
        Ok(entries)
    }

    /// How long a job may run without further word from the keepers.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.iter().filter_map(Entry::time_left).min()
    }

    pub fn held(&self, name: &str) -> Option<&Held> {
        let mut locks = self.0.iter().flat_map(|entry| &entry.locks);
        locks.find(|(entered, ..)| entered == name).map(|(_, held, _)| held)
    }

    /// If we are killed, the entries last for as long as any copy of these is open.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let alive = self.0.iter().flat_map(|entry| &entry.locks).filter_map(|(.., alive)| alive.as_ref());
        self.0.iter().map(|entry| entry.link.as_fd()).chain(alive.map(AsFd::as_fd))
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.0.iter().map(|entry| &entry.token)
    }

    /// Cancel safe.
    pub async fn order(&self) -> Order {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter().map(|entry| Box::pin(entry.order()))).await.0
    }

    /// Fails if an order has come.
    pub fn check(&self) -> Result<(), Failure> {
        self.0
            .iter()
            .find_map(Entry::order_now)
            .map_or(Ok(()), |order| Err(Failure::new(exit::LOST, order.reason())))
    }
}
