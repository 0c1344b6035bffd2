//! The wait for the locks. It gives a grant only if the job can start now: no signal has come, the front
//! is running and knows how to clean up, no enclosing run is ending, and the lease has time to spare.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairlock::{Acquire, Client, Guard, Guards, Outcome};
use futures_util::future::{FusedFuture, FutureExt};
use tokio::time::{sleep, timeout};

use super::grant::Grant;
use super::live::Line;
use super::nest::chain::Chain;
use super::nest::enter::Entrant;
use super::nest::entries::Entries;
use super::nest::token::Token;
use super::options::Options;
use super::refusal::{FAREWELL, Refusal};
use super::sharing::{self, Held, Sharing, Wanted};
use crate::aside::Marker;
use crate::exit::{self, Failure};
use crate::os::pause::Pausable;
use crate::os::supervise::{Prober, Supervisor};
use crate::os::tree;

/// How often a run that has no ticket to send to the back asks whether it is ready.
const RETRY: Duration = Duration::from_millis(250);
const GLANCE: Duration = Duration::from_millis(20);
/// The least time that an enclosing run gets to answer.
const LEAST_PATIENCE: Duration = Duration::from_millis(400);

pub struct Waiter<'a> {
    pub client: &'a Client,
    pub chain: &'a Chain,
    pub token: &'a Token,
    pub options: &'a Options,
    /// NAME comes first.
    pub wanted: Vec<Wanted>,
    /// The process that our tickets name.
    pub owner_pid: u32,
    pub began: Instant,
    pub connect_timeout: Duration,
}

/// What lasts from one try to the next.
struct Tries {
    readiness: Readiness,
    /// Of a grant that was given back. A superseding run does not become newer by that.
    first_fence: OnceCell<u64>,
    is_behind_sibling: Cell<bool>,
}

/// Spares a run whose key is done the wait. Only the check at its turn can tell that it is not.
async fn already_done(client: &Client, options: &Options) -> Option<Failure> {
    let key = options.once_key.as_deref()?;
    let is_done = client.is_done(&options.name, key).await.ok()?;
    is_done.then(|| Failure::new(0, format!("{key:?} has been done under {:?}", options.name)))
}

async fn may_start(supervisor: &mut Supervisor, grant: &Grant) -> Result<bool, Refusal> {
    let prepared = supervisor.prepare(grant.leased_tickets()).await;
    let prepared = prepared.map_err(|error| Failure::io("tell the front process of the lock", error))?;
    if let Some(exit) = supervisor.called_off() {
        return Err(Refusal::CalledOff(exit));
    }
    if let Some(plea) = grant.plea() {
        let (name, why) = (&plea.name, grant.revocation(&plea).await);
        let why = why.map(|why| format!(", {why}")).unwrap_or_default();
        return Err(
            Failure::new(exit::LOST, format!("{name:?} was revoked before the job started{why}")).into()
        );
    }
    grant.entries.check()?;
    Ok(prepared && grant.has_time_to_spare())
}

impl Waiter<'_> {
    pub async fn wait(
        &self,
        supervisor: &mut Supervisor,
        pausable: &mut Option<Pausable>,
    ) -> Result<Grant, Refusal> {
        let Self { client, options, .. } = *self;
        let marker = Arc::new(Marker::default());
        let readiness = Readiness {
            front: supervisor.front(),
            prober: supervisor.prober(),
            text: options.ready.clone(),
            marker: (options.timeout() != Some(Duration::ZERO)).then(|| marker.clone()),
        };
        let tries = Tries { readiness, first_fence: OnceCell::new(), is_behind_sibling: Cell::new(false) };
        let reporter = supervisor.reporter();
        let line = Line::new(client, &self.wanted, self.owner_pid, &tries.is_behind_sibling);
        let mut done = pin!(already_done(client, options).fuse());
        if options.supersede.is_some() && options.once_key.is_some() {
            // A job that will be skipped must not send another away.
            let patience = self.time_left().map_or(2 * FAREWELL, |left| left.min(2 * FAREWELL));
            tokio::select! {
                biased;
                exit = supervisor.until_called_off() => return Err(Refusal::CalledOff(exit)),
                known = timeout(patience, &mut done) => known.ok().flatten().map_or(Ok(()), Err)?,
            }
        }
        let mut marking = pin!(marker.keep(client, &self.wanted[0].name, options.label.as_deref()));
        loop {
            let grant = tokio::select! {
                biased;
                exit = supervisor.until_called_off() => return Err(Refusal::CalledOff(exit)),
                revoked = &mut marking => return Err(revoked.into()),
                grant = Box::pin(self.take(&tries)) => grant,
                Some(done) = &mut done => return Err(done.into()),
                never = line.keep_showing(&reporter, self.began) => match never {},
                never = line.keep_logging(), if options.verbose && !std::io::stderr().is_terminal() => match never {},
            };
            if grant.as_ref().is_err_and(|failure| failure.code == exit::BUSY)
                && !done.is_terminated()
                && let Ok(Some(done)) = timeout(FAREWELL, &mut done).await
            {
                return Err(done.into());
            }
            let grant = match grant {
                Err(busy) if busy.code == exit::BUSY && !options.quiet => {
                    return Err(line.name_holder(busy).await.into());
                }
                Err(clash) if clash.code == exit::CONFLICT => {
                    return Err(line.name_reservation(clash).await.into());
                }
                grant => grant?,
            };
            pausable.take_if(|_| grant.lease().is_some());
            if may_start(supervisor, &grant).await? {
                return Ok(grant);
            }
            tracing::debug!("the job cannot start now; going to the back of the queue");
            tries.first_fence.get_or_init(|| grant.held.fence);
            drop(grant);
            supervisor.wait_again();
        }
    }

    async fn take(&self, tries: &Tries) -> Result<Grant, Failure> {
        let Wanted { name, want } = &self.wanted[0];
        let (entries, own) = loop {
            let entries = self.enter(tries).await?;
            let own = tokio::select! {
                biased;
                order = entries.order() => return Err(Failure::new(exit::LOST, order.reason())),
                own = self.queue(&entries, tries) => own?,
            };
            if let Some(own) = own {
                break (entries, own);
            }
            // Its siblings go on meanwhile.
            drop(entries);
            let left = self.time_left().unwrap_or(Duration::MAX);
            sleep(RETRY.min(left)).await;
            if left <= RETRY {
                return Err(Failure::new(
                    exit::BUSY,
                    format!("gave up on {name:?}: it was not ready in time"),
                ));
            }
        };
        let held = |guard: &Guard| {
            if guard.name() != name {
                return Held::new(self.client, guard, Sharing::Exclusive, false);
            }
            let mut held = Held::new(self.client, guard, want.sharing(), self.options.is_recorded());
            held.rank = self.options.rank();
            held
        };
        let tickets = HashMap::from_iter(own.iter().map(|guard| (guard.name().into(), held(guard))));
        let held = tickets.get(name).or(entries.held(name)).expect("NAME is queued or entered").clone();
        let grant = Grant { name: name.clone(), held, tickets, own: RefCell::new(Rc::new(own)), entries };
        grant.set_outcome(Outcome::Interrupted, None);
        // A job that started on the last of a lease would be ended at once. A healthy link leaves over half.
        while grant.lease().is_some_and(|lease| lease.left < lease.ttl * 9 / 20) && !grant.is_lost() {
            grant.entries.check()?;
            if self.time_left().is_some_and(|left| left < GLANCE && !left.is_zero()) {
                let message =
                    format!("no answer from {}; check the servers and the network", self.client.address());
                return Err(Failure::new(exit::UNREACHABLE, message));
            }
            sleep(GLANCE).await;
        }
        Ok(grant)
    }

    async fn enter(&self, tries: &Tries) -> Result<Entries, Failure> {
        let patience = self.time_left().filter(|left| !left.is_zero()).unwrap_or(Duration::MAX);
        let entrant = Entrant {
            client: self.client,
            chain: self.chain,
            token: self.token,
            wanted: &self.wanted,
            timeout: self.options.timeout(),
            began: self.began,
            patience: patience.min(self.connect_timeout).max(LEAST_PATIENCE),
            supersedes: self.options.supersede == Some(None),
            is_ranked: self.options.rank().is_some(),
            is_behind_sibling: &tries.is_behind_sibling,
        };
        let entries = entrant.enter().await?;
        let name = &self.wanted[0].name;
        if let Some(entered) = entries.held(name).filter(|_| self.options.is_recorded())
            && (entered.previous.is_none() || self.options.once_key.is_some())
        {
            let message = format!(
                "an enclosing run holds {name:?}, and only it can record; give it --record or --once"
            );
            return Err(Failure::new(exit::CONFLICT, message));
        }
        if let Some((entered, rank)) = entries.held(name).zip(self.options.rank()) {
            entered.check_rank(name, rank)?;
        }
        Ok(entries)
    }

    /// Takes the locks that no enclosing run holds. `None` if there are none, and the job is not ready.
    async fn queue(&self, entries: &Entries, tries: &Tries) -> Result<Option<Guards>, Failure> {
        let mut rest = self.wanted.iter().filter(|wanted| entries.held(&wanted.name).is_none());
        let Some(first) = rest.next() else {
            let limit = match self.time_left() {
                Some(Duration::ZERO) => self.connect_timeout,
                left => left.unwrap_or(Duration::MAX),
            };
            let is_ready = timeout(limit, tries.readiness.clone().check()).await == Ok(true);
            return Ok(is_ready.then(Guards::default));
        };
        let mut request = first.request(self.client)?;
        if first.name == self.wanted[0].name {
            request = match &self.options.once_key {
                Some(key) => request.once(key),
                None if self.options.is_recorded() => request.record(),
                None => request,
            };
            request = self.options.key_life.into_iter().fold(request, Acquire::remember);
        }
        if let Some(rank) = self.options.supersede {
            request = rank.into_iter().fold(request.supersede(), Acquire::supersede_by);
            request = tries.first_fence.get().copied().into_iter().fold(request, Acquire::supersede_as);
        }
        if let Some(left) = self.time_left() {
            request = request.timeout(left);
        }
        if let Some(label) = &self.options.label {
            request = request.label(label);
        }
        let readiness = tries.readiness.clone();
        let request = request.ready_when(move || readiness.clone().check());
        Ok(Some(request.also(rest.map(|wanted| &wanted.name)).await?))
    }

    fn time_left(&self) -> Option<Duration> {
        self.options.timeout().map(|timeout| sharing::time_left(timeout, self.began))
    }
}

#[derive(Clone)]
struct Readiness {
    front: i32,
    prober: Prober,
    text: Option<OsString>,
    /// None for a run that does not wait.
    marker: Option<Arc<Marker>>,
}

impl Readiness {
    async fn check(self) -> bool {
        let is_ready = self.is_ready().await;
        if let (false, Some(marker)) = (is_ready, &self.marker) {
            marker.take().await;
        }
        is_ready
    }

    /// A run that was stopped while it waited must not hold up the queue.
    async fn is_ready(&self) -> bool {
        if tree::is_stopped(self.front) {
            return false;
        }
        let Some(text) = &self.text else { return true };
        let failed = |error| {
            tracing::warn!("cannot run the --ready check: {error}");
            false
        };
        self.prober.succeeds(text).await.unwrap_or_else(failed)
    }
}
