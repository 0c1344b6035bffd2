//! The caller's half of an acquire: start the tickets, check readiness, claim the grants.
//!
//! Several locks are always taken in the order of their names, so no two callers can wait for each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};

use super::owner::{Entrance, Owner, Turn};
use super::{Guard, Guards, Ticket};
use crate::api::client::check_ttl;
use crate::model::data;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Mode;
use crate::queue::sessions::{SETTLE, Sessions};
use crate::queue::ticket_state::Stake;
use crate::queue::ticket_task::{self, Request};
use crate::runtime::{Moment, Wait, yield_now};

type Check = Box<dyn FnMut() -> BoxFuture<'static, bool> + Send>;

/// A lock, and the way to take it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    pub(crate) owner: Option<Arc<Owner>>,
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
    Queued(Stake, Option<Turn>),
}

/// Why the locks taken so far must be given back.
enum Setback {
    Unready,
    Expired,
    Failed(Error),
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

    pub(super) fn wait<T: 'static>(self, finish: fn(Vec<Guard>) -> T) -> Wait<T> {
        Wait::new(self.sessions.runtime.clone(), async move { self.acquire().await.map(finish) })
    }

    async fn acquire(self) -> Result<Vec<Guard>> {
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
        let grant = Wait::new(sessions.runtime.clone(), grant);
        Ok(Ticket::new(sessions, place, first, grant))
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
        let deadline = timeout.map(|timeout| sessions.runtime.now() + timeout);
        let is_try = timeout == Some(Duration::ZERO);
        Ok((Terms { sessions, label, ttl, deadline, is_try, max_hold, claim_within }, targets, ready))
    }
}

impl Terms {
    async fn start(&self, Target { name, mode, owner }: &Target) -> Result<Started> {
        let mut turn = None;
        if let Some(owner) = owner {
            match self.sessions.runtime.within(self.deadline, owner.enter()).await {
                Some(Entrance::Again(hold)) => return Guard::reenter(hold).map(Started::Reentered),
                Some(Entrance::First(first)) => turn = Some(first),
                None => return Err(ticket_task::busy(name, self.is_try)),
            }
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
        let stake = self.sessions.runtime.assist(|| ticket_task::start(&self.sessions, request))?;
        if stake.0.is_answered() {
            // A loop of such requests must not starve the caller's other tasks.
            yield_now().await;
        }
        Ok(Started::Queued(stake, turn))
    }

    async fn claim(&self, started: Started, ready: &mut Option<Check>) -> Result<Guard> {
        let (stake, turn) = match started {
            Started::Reentered(guard) => return guard.place().check_hold().map(|_| guard),
            Started::Queued(stake, turn) => (stake, turn),
        };
        loop {
            let offer = stake.0.offered().await?;
            if !self.is_ready(ready).await {
                stake.0.decline(offer);
            } else if let Some(grant) = stake.0.claim(offer) {
                let guard = Guard::new(stake, grant);
                turn.into_iter().for_each(|turn| turn.share(&guard));
                return Ok(guard);
            }
        }
    }

    async fn is_ready(&self, ready: &mut Option<Check>) -> bool {
        let Some(check) = ready else { return true };
        let (runtime, answer) = (&self.sessions.runtime, check());
        let least = if self.is_try { self.sessions.settings.connect_timeout } else { SETTLE };
        let deadline = self.deadline.map(|deadline| deadline.max(runtime.now() + least));
        runtime.within(deadline, answer).await.unwrap_or(false)
    }

    async fn take_all(&self, targets: &[Target], ready: &mut Option<Check>) -> Result<Vec<Guard>> {
        let (runtime, mut rounds) = (&self.sessions.runtime, 0);
        loop {
            let mut held = Guards::new(Vec::new());
            let Err(setback) = self.take_each(targets, &mut held, ready).await else {
                return Ok(held.into_iter().collect());
            };
            let from = self.answer_by().map_or(runtime.now(), |latest| latest.min(runtime.now()));
            runtime.within(Some(from + SETTLE), join_all(held.into_iter().map(Guard::release))).await;
            let too_late = match setback {
                Setback::Failed(error) => return Err(error),
                Setback::Unready => ticket_task::unready(&targets[0].name),
                Setback::Expired => self.sessions.backend.stalled(),
            };
            let left = self.deadline.map(|deadline| deadline - runtime.now());
            let pause = ticket_task::back_off(rounds);
            runtime.sleep(left.map_or(pause, |left| left.min(pause))).await?;
            if left.is_some_and(|left| left <= pause) {
                return Err(too_late);
            }
            rounds += 1;
        }
    }

    async fn take_each(
        &self,
        targets: &[Target],
        held: &mut Guards,
        ready: &mut Option<Check>,
    ) -> Result<(), Setback> {
        for target in targets {
            // Each lock may be answered a little late, and that must not add up.
            if self.answer_by().is_some_and(|latest| self.sessions.runtime.now() >= latest) {
                let message = format!("timed out before asking for {:?}; allow more time", target.name);
                return Err(Setback::Failed(Error::new(ErrorKind::Unreachable, message)));
            }
            let guard = tokio::select! {
                biased;
                _ = held.lost() => break,
                () = held.revoked() => {
                    let message = format!("the request was revoked while it waited for {:?}", target.name);
                    return Err(Setback::Failed(Error::new(ErrorKind::Revoked, message)));
                }
                guard = async { self.claim(self.start(target).await?, &mut None).await } => guard,
            };
            held.push(guard.map_err(Setback::Failed)?);
        }
        let is_ready = !held.is_lost() && self.is_ready(ready).await;
        let Some(lost) = held.iter().find(|guard| guard.is_lost()) else {
            return if is_ready { Ok(()) } else { Err(Setback::Unready) };
        };
        // The caller has been given nothing yet, so it is told what any other waiter would be.
        self.sessions.check_open().map_err(Setback::Failed)?;
        if lost.place().has_lease() {
            return Err(Setback::Failed(ticket_task::removed(&lost.place().name)));
        }
        tracing::warn!(
            "the lease on {:?} ran out while waiting for other locks; starting again",
            lost.name()
        );
        Err(Setback::Expired)
    }

    /// When the service has had all the time that the timeout gives it.
    fn answer_by(&self) -> Option<Moment> {
        self.deadline.filter(|_| !self.is_try).map(|deadline| deadline + SETTLE)
    }

    fn limit(&self, guard: &Guard) {
        self.max_hold.into_iter().for_each(|limit| guard.place().limit_hold(limit));
    }
}
