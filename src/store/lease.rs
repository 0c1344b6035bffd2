//! How long a session is known to live, by our own clock.
//!
//! The deadline always falls before the service can pass the session's locks on. A session may outlive
//! its deadline and be renewed, but a hold that spans such a lapse stays lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use tokio::time::timeout;

use crate::model::error::{Error, ErrorKind};
use crate::runtime::watched::Watched;
use crate::runtime::{Moment, Runtime};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(15);
/// The share of the TTL given up for clocks that run at different rates and for timers that fire late.
const MARGIN_DIVISOR: u32 = 10;
/// A grant needs this share of the TTL left, so that a holder in trouble has time to stop in good order.
const FRESH_DIVISOR: u32 = 4;
/// Timers stop while the machine is suspended and a lease does not, so whoever relies on one looks this often.
pub(crate) const LONGEST_NAP: Duration = Duration::from_secs(1);

pub(crate) struct Lease {
    runtime: Arc<dyn Runtime>,
    ttl: Option<Duration>,
    term: Watched<Term>,
    ending: Watched<Option<Error>>,
    is_connected: Watched<bool>,
}

struct Term {
    until: Moment,
    lapses: u64,
    /// Whether a renewal came since [`Lease::fresh`] last found too little time left.
    renewed: bool,
}

/// An unbroken stretch of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Lease {
    /// A lease of the TTL that the service granted, which began to run no earlier than `since`.
    pub(crate) fn timed(runtime: Arc<dyn Runtime>, ttl: Duration, since: Moment) -> Arc<Self> {
        Self::new(runtime, Some(ttl), since + (ttl - ttl / MARGIN_DIVISOR))
    }

    /// For a session that lasts as long as its process.
    pub(crate) fn endless(runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Self::new(runtime, None, Moment(Duration::MAX))
    }

    fn new(runtime: Arc<dyn Runtime>, ttl: Option<Duration>, until: Moment) -> Arc<Self> {
        let term = Watched::new(Term { until, lapses: 0, renewed: false });
        Arc::new(Self { runtime, ttl, term, ending: Watched::default(), is_connected: Watched::new(true) })
    }

    pub(crate) fn ttl(&self) -> Option<Duration> {
        self.ttl
    }

    /// Records proof that the service keeps the session for a whole TTL from `since`, or longer.
    #[cfg(any(test, feature = "zookeeper", feature = "etcd", feature = "postgres"))]
    pub(crate) fn renew(&self, since: Moment) {
        let Some(ttl) = self.ttl else { return };
        self.term.update(|term| {
            // The clock is read under the lock, so no holder can see a lapse that is not counted.
            if self.runtime.now() >= term.until {
                term.lapses += 1;
            }
            term.until = term.until.max(since + (ttl - ttl / MARGIN_DIVISOR));
            term.renewed = true;
        });
    }

    /// Records whether the session has a connection now. It informs users, and proves nothing.
    pub(crate) fn note_connection(&self, is_up: bool) {
        self.is_connected.set(is_up);
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.is_connected.read(|is_up| *is_up)
    }

    /// Sleeps until the session has ended, or [`is_connected`](Self::is_connected) is no longer `was_up`.
    pub(crate) async fn connection_changed(&self, was_up: bool) {
        let changed = self.is_connected.when(if was_up { |is_up| !is_up } else { |is_up| *is_up });
        select(changed, self.ending.when(Option::is_some)).await;
    }

    /// Has an endless lease lapse, or run again, as if its service were away or back.
    pub(crate) fn pretend(&self, is_up: bool) {
        self.term.update(|term| {
            term.until = Moment(if is_up { Duration::MAX } else { Duration::ZERO });
            (term.lapses, term.renewed) = (term.lapses + u64::from(!is_up), is_up);
        });
        self.note_connection(is_up);
    }

    /// Sleeps until the lease has run out.
    pub(crate) async fn lapsed(&self) {
        let left = || self.term.read(|term| term.until - self.runtime.now());
        while !left().is_zero() {
            let nap = if self.ttl.is_some() { left().min(LONGEST_NAP) } else { Duration::MAX };
            let _ = timeout(nap, self.term.when(|term| term.until == Moment::default())).await;
        }
    }

    /// Ends the session for good. With the kind [`ErrorKind::Lost`] its waiters join again on a new
    /// session; any other error is theirs to report.
    pub(crate) fn end(&self, why: Error) {
        self.ending.update(|ending| {
            ending.get_or_insert(why);
        });
    }

    /// Ends the session as one that the service has expired, and returns [`ending`](Self::ending).
    pub(crate) fn expire(&self) -> Error {
        self.end(expired());
        self.ending().unwrap_or_else(expired)
    }

    /// Why the session is over, if it is.
    pub(crate) fn ending(&self) -> Option<Error> {
        self.ending.read(Clone::clone)
    }

    pub(crate) async fn ended(&self) -> Error {
        self.ending.when(Option::is_some).await;
        self.ending().unwrap_or_else(expired)
    }

    /// The current stretch, if enough of it is left for a grant.
    pub(crate) fn fresh_epoch(&self) -> Option<Epoch> {
        let needed = self.ttl.unwrap_or_default() / FRESH_DIVISOR;
        let epoch = self.term.read(|term| (term.until - self.runtime.now() > needed).then_some(term.lapses));
        epoch.filter(|_| self.ending().is_none()).map(Epoch)
    }

    /// Sleeps until enough of the lease is left for a grant.
    pub(crate) async fn fresh(&self) {
        while self.fresh_epoch().is_none() {
            self.term.update(|term| term.renewed = false);
            if self.fresh_epoch().is_none() {
                self.term.when(|term| term.renewed).await;
            }
        }
    }

    /// The time left to a hold that began in `epoch`, or why there is none.
    pub(crate) fn left(&self, epoch: Epoch) -> Result<Duration, Error> {
        if let Some(why) = self.ending() {
            return Err(why);
        }
        self.term.read(|term| match term.until - self.runtime.now() {
            left if !left.is_zero() && Epoch(term.lapses) == epoch => Ok(left),
            _ => Err(Error::new(ErrorKind::Lost, "the lease ran out before the service confirmed it again")),
        })
    }
}

fn expired() -> Error {
    Error::new(ErrorKind::Lost, "the session expired")
}
