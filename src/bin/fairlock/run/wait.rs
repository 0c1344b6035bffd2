//! The wait for the locks. It gives a grant only if the job can start now: no signal has come, the front
//! is running and knows how to clean up, no enclosing run is ending, and the lease has time to spare.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairlock::{Acquire, Client, Guard, Guards, Outcome};
use futures_util::future::{FusedFuture, FutureExt};
use tokio::time::sleep;

use super::entries::Entries;
use super::grant::Grant;
use super::nest::Chain;
use super::pause::Pausable;
use super::sharing::{Held, Sharing, Want, Wanted};
use super::{Args, Refusal, live};
use crate::aside::Marker;
use crate::exit::{self, Exit, Failure};
use crate::os::tree;
use crate::supervise::{Prober, Supervisor};

/// How often a run that has no ticket to send to the back asks whether it is ready.
const RETRY: Duration = Duration::from_millis(250);
const GLANCE: Duration = Duration::from_millis(20);

struct Request<'a> {
    client: &'a Client,
    chain: &'a Chain,
    args: &'a Args,
    /// NAME comes first.
    wanted: Vec<Wanted>,
    readiness: Readiness,
    began: Instant,
    connect_timeout: Duration,
    /// Of a grant that was given back. A superseding run does not become newer by that.
    first_fence: OnceCell<u64>,
}

pub(super) async fn for_grant(
    supervisor: &mut Supervisor,
    client: &Client,
    chain: &Chain,
    pausable: &mut Option<Pausable>,
    connect_timeout: Duration,
    args: &Args,
    owner: u32,
) -> Result<Grant, Refusal> {
    let marker = Arc::new(Marker::default());
    let readiness = Readiness {
        front: supervisor.front(),
        prober: supervisor.prober(),
        text: args.ready.clone(),
        marker: (args.timeout() != Some(Duration::ZERO)).then(|| marker.clone()),
    };
    let (wanted, began) = (wanted(client, args)?, Instant::now());
    let request = Request {
        client,
        chain,
        args,
        wanted,
        readiness,
        began,
        connect_timeout,
        first_fence: OnceCell::new(),
    };
    let (reporter, line) = (supervisor.reporter(), live::Line { client, wanted: &request.wanted, owner });
    let mut done = pin!(already_done(client, args).fuse());
    let mut marking = pin!(marker.keep(client, &request.wanted[0].name, args.label.as_deref()));
    loop {
        let grant = tokio::select! {
            biased;
            exit = called_off(supervisor) => return Err(Refusal::CalledOff(exit)),
            revoked = &mut marking => return Err(revoked.into()),
            grant = Box::pin(request.take()) => grant,
            Some(done) = &mut done => return Err(done.into()),
            never = line.keep_showing(&reporter, began) => match never {},
            never = line.keep_logging(), if args.verbose && !std::io::stderr().is_terminal() => match never {},
        };
        if grant.as_ref().is_err_and(|failure| failure.code == exit::BUSY)
            && !done.is_terminated()
            && let Ok(Some(done)) = tokio::time::timeout(super::FAREWELL, &mut done).await
        {
            return Err(done.into());
        }
        let grant = match grant {
            Err(busy) if busy.code == exit::BUSY && !args.quiet => {
                return Err(line.name_holder(busy).await.into());
            }
            grant => grant?,
        };
        pausable.take_if(|_| grant.lease().is_some());
        if may_start(supervisor, &grant).await? {
            return Ok(grant);
        }
        tracing::debug!("the job cannot start now; going to the back of the queue");
        request.first_fence.get_or_init(|| grant.held.fence);
        drop(grant);
        supervisor.wait_again();
    }
}

/// Spares a run whose key is done the wait. Only the check at its turn can tell that it is not.
async fn already_done(client: &Client, args: &Args) -> Option<Failure> {
    let key = args.once_key.as_deref()?;
    let holds = client.history(&args.name).await.ok()?;
    let is_done = holds.iter().any(|hold| hold.key() == Some(key) && hold.outcome() == Outcome::Ok);
    is_done.then(|| Failure::new(0, format!("{key:?} has been done under {:?}", args.name)))
}

async fn called_off(supervisor: &mut Supervisor) -> Exit {
    loop {
        match supervisor.called_off() {
            Some(exit) => return exit,
            None => supervisor.step().await,
        }
    }
}

fn wanted(client: &Client, args: &Args) -> Result<Vec<Wanted>, Failure> {
    let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
    let others = args.also.iter().map(|name| (name, Want::Exclusive));
    for (name, want) in [(&args.name, args.want())].into_iter().chain(others) {
        let name = client.mutex(name)?.name().to_owned();
        if !seen.insert(name.clone()) {
            return Err(Failure::new(
                exit::BAD_INPUT,
                format!("the lock {name:?} is named twice; name it once"),
            ));
        }
        wanted.push(Wanted { name, want });
    }
    // A nested run makes no request, and must refuse the same input.
    drop(wanted[0].request(client)?);
    if let Some((list, take)) = wanted[0].want.draw().filter(|(list, take)| !(1..=list.len()).contains(take))
    {
        let most = list.len();
        return Err(Failure::new(exit::BAD_INPUT, format!("cannot take {take} of {most}; take 1 to {most}")));
    }
    Ok(wanted)
}

async fn may_start(supervisor: &mut Supervisor, grant: &Grant) -> Result<bool, Refusal> {
    let failed = |error| Failure::io("share the lock with the front process", error);
    let alive = grant.own().iter().map(Guard::keep_alive).collect::<fairlock::Result<Vec<_>>>()?;
    let kept: Vec<_> = alive.iter().flatten().map(AsFd::as_fd).chain(grant.entries.descriptors()).collect();
    let prepared = supervisor.prepare_front(&kept, grant.leased_tickets()).await.map_err(failed)?;
    if let Some(exit) = supervisor.called_off() {
        return Err(Refusal::CalledOff(exit));
    }
    if let Some(name) = grant.revoked_name() {
        return Err(Failure::new(exit::LOST, format!("{name:?} was revoked before the job started")).into());
    }
    grant.entries.check()?;
    Ok(prepared && grant.has_time_to_spare())
}

impl Request<'_> {
    async fn take(&self) -> Result<Grant, Failure> {
        let patience = self.time_left().filter(|left| !left.is_zero()).unwrap_or(Duration::MAX);
        let entries =
            Entries::enter(self.chain, self.client, &self.wanted, patience.min(self.connect_timeout)).await?;
        let Wanted { name, want } = &self.wanted[0];
        if let Some(entered) = entries.held(name).filter(|_| self.args.is_recorded())
            && (entered.previous.is_none() || self.args.once_key.is_some())
        {
            let message = format!(
                "an enclosing run holds {name:?}, and only it can record; give it --record or --once"
            );
            return Err(Failure::new(exit::CONFLICT, message));
        }
        let own = tokio::select! {
            biased;
            order = entries.order() => return Err(Failure::new(exit::LOST, order.reason())),
            own = self.queue(&entries) => own?,
        };
        let held = |guard: &Guard| match guard.name() == name {
            true => Held::new(self.client, guard, want.sharing(), self.args.is_recorded()),
            false => Held::new(self.client, guard, Sharing::Exclusive, false),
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

    /// Takes the locks that no enclosing run holds.
    async fn queue(&self, entries: &Entries) -> Result<Guards, Failure> {
        let mut rest = self.wanted.iter().filter(|wanted| entries.held(&wanted.name).is_none());
        let Some(first) = rest.next() else {
            return self.await_ready().await.map(|()| Guards::default());
        };
        let mut request = first.request(self.client)?;
        if first.name == self.wanted[0].name {
            request = match &self.args.once_key {
                Some(key) => request.once(key),
                None if self.args.is_recorded() => request.record(),
                None => request,
            };
        }
        if self.args.supersede {
            request =
                self.first_fence.get().copied().into_iter().fold(request.supersede(), Acquire::supersede_as);
        }
        if let Some(left) = self.time_left() {
            request = request.timeout(left);
        }
        if let Some(label) = &self.args.label {
            request = request.label(label);
        }
        let readiness = self.readiness.clone();
        let request = request.ready_when(move || readiness.clone().check());
        Ok(request.also(rest.map(|wanted| &wanted.name)).await?)
    }

    async fn await_ready(&self) -> Result<(), Failure> {
        let is_try = self.time_left() == Some(Duration::ZERO);
        let ready = async {
            while !self.readiness.clone().check().await {
                if is_try {
                    return false;
                }
                sleep(RETRY).await;
            }
            true
        };
        let limit = if is_try { self.connect_timeout } else { self.time_left().unwrap_or(Duration::MAX) };
        if tokio::time::timeout(limit, ready).await == Ok(true) {
            return Ok(());
        }
        Err(Failure::new(
            exit::BUSY,
            format!("gave up on {:?}: it was not ready in time", self.wanted[0].name),
        ))
    }

    /// Zero only for `-n`: the library takes zero to mean that the service gets the whole connect timeout.
    fn time_left(&self) -> Option<Duration> {
        let least = |timeout: Duration| timeout.min(Duration::from_nanos(1));
        self.args.timeout().map(|timeout| timeout.saturating_sub(self.began.elapsed()).max(least(timeout)))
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
