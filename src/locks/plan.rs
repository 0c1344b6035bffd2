//! The caller's half of an acquire: start the tickets, check readiness, claim the grants.
//!
//! Several locks are always taken in the order of their names, so no two callers can wait for each other.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::OwnedMutexGuard;

use super::guard::Hold;
use super::{Guard, Guards, Ticket};
use crate::client::check_ttl;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Moment;
use crate::name::Name;
use crate::queue::data;
use crate::queue::life::{self, Request};
use crate::queue::place::Stake;
use crate::queue::sessions::{SETTLE, Sessions};
use crate::queue::ticket::Mode;

type Check = Box<dyn FnMut() -> BoxFuture<'static, bool> + Send>;

/// A lock, and the way to take it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    /// A reentrant handle's hold. It is locked while the handle waits, so one handle makes one ticket.
    pub(crate) owner: Option<Arc<tokio::sync::Mutex<Weak<Hold>>>>,
}

impl Target {
    pub(crate) fn new(name: &Name, mode: Mode) -> Self {
        Self { name: name.clone(), mode, owner: None }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({:?})", self.name, self.mode)
    }
}

pub(super) struct Plan {
    sessions: Arc<Sessions>,
    pub(super) targets: Vec<Target>,
    bad_name: Option<Error>,
    pub(super) timeout: Option<Duration>,
    pub(super) label: Option<Arc<str>>,
    pub(super) ttl: Option<Duration>,
    pub(super) max_hold: Option<Duration>,
    pub(super) claim_within: Option<Duration>,
    pub(super) ready: Option<Check>,
}

/// A checked plan whose clock has started.
struct Terms {
    sessions: Arc<Sessions>,
    label: Option<Arc<str>>,
    ttl: Duration,
    deadline: Option<Moment>,
    is_try: bool,
    max_hold: Option<Duration>,
    claim_within: Option<Duration>,
}

enum Started {
    Reentered(Guard),
    Queued(Stake, Option<OwnedMutexGuard<Weak<Hold>>>),
}

impl Plan {
    pub(super) fn new(sessions: Arc<Sessions>, target: Option<Target>) -> Self {
        let (bad_name, timeout, label, ttl, max_hold, claim_within, ready) = Default::default();
        Self {
            sessions,
            targets: Vec::from_iter(target),
            bad_name,
            timeout,
            label,
            ttl,
            max_hold,
            claim_within,
            ready,
        }
    }

    pub(super) fn add_exclusive(&mut self, name: &str) {
        match Name::parse(name) {
            Ok(name) => self.targets.push(Target::new(&name, Mode::Exclusive)),
            Err(error) => drop(self.bad_name.get_or_insert(error)),
        }
    }

    pub(super) async fn acquire(self) -> Result<Vec<Guard>> {
        let (terms, targets, mut ready) = self.check()?;
        let guards = match targets.as_slice() {
            [only] => vec![terms.claim(terms.start(only).await?, &mut ready).await?],
            several => Box::pin(terms.take_all(several, &mut ready)).await?,
        };
        guards.iter().for_each(|guard| terms.limit(guard));
        Ok(guards)
    }

    pub(super) async fn enqueue(self) -> Result<Ticket> {
        let (terms, targets, mut ready) = self.check()?;
        let started = terms.start(&targets[0]).await?;
        let place = match &started {
            Started::Reentered(guard) => guard.place().clone(),
            Started::Queued(stake, _) => stake.0.clone(),
        };
        let first = place.joined().await?;
        let sessions = terms.sessions.clone();
        let grant = async move { terms.claim(started, &mut ready).await.inspect(|guard| terms.limit(guard)) };
        Ok(Ticket::new(sessions, place, first, Box::pin(grant)))
    }

    fn check(self) -> Result<(Terms, Vec<Target>, Option<Check>)> {
        let Self { sessions, mut targets, bad_name, timeout, label, ttl, max_hold, claim_within, ready } =
            self;
        sessions.check_open()?;
        bad_name.map_or(Ok(()), Err)?;
        targets.sort_by(|a, b| a.name.cmp(&b.name));
        if targets.is_empty() {
            return Err(Error::invalid("no lock was named; give at least one"));
        }
        if let Some(pair) = targets.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(Error::invalid(format!("the lock {:?} is named twice; name it once", pair[0].name)));
        }
        label.as_deref().map_or(Ok(()), data::check_label)?;
        for (option, limit) in [("max_hold", max_hold), ("claim_within", claim_within)] {
            if limit == Some(Duration::ZERO) {
                return Err(Error::invalid(format!("{option} is zero; leave it out for no limit")));
            }
        }
        let ttl = check_ttl(ttl.unwrap_or(sessions.settings.ttl))?;
        let deadline = timeout.map(|timeout| sessions.host.now() + timeout);
        let is_try = timeout == Some(Duration::ZERO);
        Ok((Terms { sessions, label, ttl, deadline, is_try, max_hold, claim_within }, targets, ready))
    }
}

impl Terms {
    async fn start(&self, Target { name, mode, owner }: &Target) -> Result<Started> {
        let mut turn = None;
        if let Some(owner) = owner {
            let waited = self.sessions.host.within(self.deadline, owner.clone().lock_owned()).await;
            let owner = waited.ok_or_else(|| life::busy(name, self.is_try))?;
            if let Some(hold) = owner.upgrade() {
                return Guard::reenter(hold).map(Started::Reentered);
            }
            turn = Some(owner);
        }
        let &Self { ttl, deadline, is_try, claim_within, .. } = self;
        let request = Request {
            name: name.clone(),
            mode: *mode,
            label: self.label.clone(),
            ttl,
            deadline,
            is_try,
            claim_within,
        };
        Ok(Started::Queued(life::start(&self.sessions, request)?, turn))
    }

    async fn claim(&self, started: Started, ready: &mut Option<Check>) -> Result<Guard> {
        let (stake, owner) = match started {
            Started::Reentered(guard) => return guard.place().check_hold().map(|_| guard),
            Started::Queued(stake, owner) => (stake, owner),
        };
        loop {
            let offer = stake.0.offered().await?;
            if !self.is_ready(ready).await {
                stake.0.decline(offer);
            } else if let Some(grant) = stake.0.claim(offer) {
                let guard = Guard::new(stake, grant);
                owner.into_iter().for_each(|mut owner| *owner = guard.downgrade());
                return Ok(guard);
            }
        }
    }

    async fn is_ready(&self, ready: &mut Option<Check>) -> bool {
        let Some(check) = ready else { return true };
        let (host, answer) = (&self.sessions.host, check());
        let deadline =
            self.deadline.filter(|_| !self.is_try).map(|deadline| deadline.max(host.now() + SETTLE));
        host.within(deadline, answer).await.unwrap_or(false)
    }

    async fn take_all(&self, targets: &[Target], ready: &mut Option<Check>) -> Result<Vec<Guard>> {
        let host = &self.sessions.host;
        for round in 0.. {
            let mut held = Guards::new(Vec::new());
            let taken = self.take_each(targets, &mut held).await;
            if matches!(taken, Ok(true)) && self.is_ready(ready).await && !held.is_lost() {
                return Ok(held.into_iter().collect());
            }
            host.within(Some(host.now() + SETTLE), join_all(held.into_iter().map(Guard::release))).await;
            let was_unready = taken?;
            let (pause, left) = (life::back_off(round), self.deadline.map(|deadline| deadline - host.now()));
            host.sleep(left.map_or(pause, |left| left.min(pause))).await?;
            if left.is_some_and(|left| left <= pause) {
                return Err(if was_unready {
                    life::unready(&targets[0].name)
                } else {
                    self.sessions.backend.stalled()
                });
            }
        }
        Err(life::unready(&targets[0].name))
    }

    /// Returns false if a lock already taken is lost meanwhile, and all must be taken again.
    async fn take_each(&self, targets: &[Target], held: &mut Guards) -> Result<bool> {
        for target in targets {
            let guard = tokio::select! {
                biased;
                why = held.lost() => {
                    tracing::warn!("while waiting for {:?}, {why}; starting again", target.name);
                    return Ok(false);
                }
                () = held.revoked() => {
                    let message = format!("the request was revoked while it waited for {:?}", target.name);
                    return Err(Error::new(ErrorKind::Revoked, message));
                }
                guard = async { self.claim(self.start(target).await?, &mut None).await } => guard?,
            };
            held.push(guard);
        }
        Ok(true)
    }

    fn limit(&self, guard: &Guard) {
        self.max_hold.into_iter().for_each(|limit| guard.place().limit_hold(limit));
    }
}
