//! A hold from start to end: wait for the locks, watch over the job, release.
//!
//! From the job's start until [`watch`] returns, nothing may drop a guard or return early.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use fairlock::{Client, ErrorKind};
use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use super::grant::Grant;
use super::keeper;
use super::nest::chain::{Chain, Enclosing};
use super::nest::host::{self, Host};
use super::nest::listed;
use super::nest::runs::NestedRuns;
use super::nest::token::Token;
use super::options::Options;
use super::refusal::{FAREWELL, Refusal};
use super::wait::Waiter;
use super::watch::watch;
use crate::connection::{self, Connection};
use crate::exit::{self, Exit, Failure};
use crate::job::Job;
use crate::log;
use crate::os::caller::Caller;
use crate::os::ending;
use crate::os::pause::Pausable;
use crate::os::supervise::{self, CommandJob, Forked, KeptJob, Orphaned, Owner, Role, Supervisor};

/// How long a service that has already failed to answer gets to end the session.
const HASTY_FAREWELL: Duration = Duration::from_millis(50);
/// How long the supervisor stays, after the command has returned, to end the session on a service that is away.
const LINGER: Duration = Duration::from_secs(120);
/// How soon a holder's supervisor that is stopped goes on, at the latest.
const WAKING: Duration = Duration::from_secs(1);
/// The same for a nested run, which does not know the lease that it depends on.
const NESTED_WAKING: Duration = Duration::from_millis(100);

/// What the locks are taken for.
pub enum Work {
    Command(Vec<OsString>),
    /// With the process of `--pid`.
    Kept(Option<i32>),
}

pub struct Course<'a> {
    pub connection: &'a Connection,
    pub options: &'a Options,
    pub work: Work,
    pub caller: Caller,
}

/// How the supervisor takes its leave.
struct Parting {
    exit: Exit,
    /// How long to spend on closing the session.
    farewell: Duration,
    /// The fence of a grant whose release is not confirmed.
    unconfirmed: Option<u64>,
}

impl Course<'_> {
    pub fn run(&self) -> Result<u8, Failure> {
        log::init(self.options.verbosity());
        let argv = if let Work::Command(argv) = &self.work { &argv[..] } else { &[] };
        self.options.check_names(argv)?;
        self.options.check_grace()?;
        match supervise::split(self.caller, argv, !self.options.quiet)? {
            Role::Front(front) => ending::end(front.attend().unwrap_or_else(|orphaned| self.tidy(orphaned))),
            Role::Supervisor(forked) => connection::runtime()?.block_on(Box::pin(self.supervise(forked))),
        }
    }

    async fn supervise(&self, forked: Forked) -> Result<u8, Failure> {
        let began = Instant::now();
        let chain = Chain::inherited();
        let mut supervisor = Supervisor::new(forked, chain.supervisors())
            .map_err(|error| Failure::io("start the supervisor", error))?;
        if chain.may_pause() {
            supervisor.wake_within(None);
        }
        let (client, held) = match self.make_client(&mut supervisor).await {
            Ok(client) => (Some(client.clone()), self.hold(&mut supervisor, &client, chain, began).await),
            Err(refusal) => (None, Err(refusal)),
        };
        let Parting { exit, farewell, unconfirmed } = match held {
            Ok(parting) => parting,
            Err(refusal) => {
                supervisor.clear_up().await;
                supervisor.dismiss_guard();
                self.explain(refusal)
            }
        };
        let recording = unconfirmed.filter(|_| self.options.is_recorded());
        if let Some(client) = client
            && (recording.is_some() || !matches!(timeout(farewell, client.close()).await, Ok(Ok(()))))
            && client.address().contains("://")
            && supervisor.detach(exit)
        {
            self.linger(&mut supervisor, &client, recording).await;
        }
        supervisor.exit(exit)
    }

    /// The process that our tickets name: the one to signal in order to end the hold.
    fn owner_pid(&self, supervisor: &Supervisor) -> u32 {
        match self.work {
            Work::Command(_) => supervisor.front().unsigned_abs(),
            Work::Kept(_) => std::process::id(),
        }
    }

    async fn make_client(&self, supervisor: &mut Supervisor) -> Result<Client, Refusal> {
        let mut builder = self.connection.builder().owner_pid(self.owner_pid(supervisor));
        if let Some(ttl) = self.options.ttl {
            builder = builder.ttl(ttl);
        }
        let limit = match self.options.timeout() {
            Some(Duration::ZERO) => self.connection.connect_timeout,
            Some(limit) => limit.max(FAREWELL / 2),
            None => Duration::MAX,
        };
        tokio::select! {
            biased;
            exit = supervisor.until_called_off() => Err(Refusal::CalledOff(exit)),
            client = self.connection.build_within(builder, limit) => Ok(client?),
        }
    }

    async fn hold(
        &self,
        supervisor: &mut Supervisor,
        client: &Client,
        mut chain: Chain,
        began: Instant,
    ) -> Result<Parting, Refusal> {
        let Self { options, connection: Connection { connect_timeout, .. }, .. } = *self;
        self.connection.check(client)?;
        let token = if let Work::Kept(_) = self.work { Token::of_keeper() } else { Token::own() };
        let listener = host::listen(&token).map_err(|error| Failure::io("listen for nested runs", error))?;
        let wanted = options.wanted(client)?;
        if self.connection.url.is_none() {
            wanted.iter().try_for_each(|wanted| keeper::check_address(&chain, client, &wanted.name))?;
        }
        let mut owner = None;
        if let Work::Kept(pid) = self.work {
            owner = Some(Owner::find(supervisor, self.caller, pid)?);
            keeper::forget_ended(&mut chain, client, &Vec::from_iter(wanted.iter().map(|it| &*it.name)));
        }
        let mut pausable = if chain.supervisors().is_empty() { None } else { Pausable::announce() };
        let waiter = Waiter {
            client,
            chain: &chain,
            token: &token,
            options,
            wanted,
            owner_pid: self.owner_pid(supervisor),
            began,
            connect_timeout: *connect_timeout,
        };
        let mut grant = tokio::select! {
            biased;
            Some(gone) = OptionFuture::from(owner.as_ref().map(Owner::gone)) => return Err(gone.into()),
            grant = waiter.wait(supervisor, &mut pausable) => grant?,
        };
        stay_awake(supervisor, &grant, &chain);

        let is_tied = matches!(self.work, Work::Kept(Some(_)));
        let is_ranked = options.rank().is_some();
        let kept = owner.is_some().then(|| keeper::begin(client, &mut grant, &token, is_tied, is_ranked));
        let own = Enclosing {
            token,
            kept: kept.clone(),
            may_pause: options.pause_limit.is_some(),
            listed: listed::of(client, &grant.tickets),
        };
        let variables = grant.variables(chain.with(&own));
        let descriptors = grant.descriptors()?;
        let nested = NestedRuns::default();
        let reporter = supervisor.reporter();
        let host = Host { client, grant: &grant, nested: &nested, reporter, is_kept: kept.is_some() };
        let ending = if let Some(owner) = owner {
            let last_grace = keeper::last_grace(&grant, options.grace);
            let mut job = KeptJob::new(supervisor, owner, descriptors, last_grace, own.token.to_string())?;
            job.start(&variables).await?;
            Box::pin(watch(&mut job, &host, &listener, options, *connect_timeout)).await
        } else {
            let mut job = CommandJob::new(supervisor, descriptors, options.is_recorded());
            job.start(&variables).await?;
            Box::pin(watch(&mut job, &host, &listener, options, *connect_timeout)).await
        };
        supervisor.dismiss_guard();
        tracing::debug!("the job has ended ({})", ending.outcome.as_str());

        // Whoever comes to a keeper now waits in the backlog, until the ledger says how the hold has ended.
        let _listener = kept.is_some().then_some(listener);
        grant.set_outcome(ending.outcome, kept.is_none().then_some(ending.exit.code()));
        if let Some(plea) = grant.plea().filter(|_| kept.is_some() && keeper::is_released(&ending)) {
            plea.confirm(client).await;
        }
        let released = release(supervisor, client, &grant).await;
        let unconfirmed = released.is_err().then_some(grant.held.fence);
        drop(grant);
        let mut exit = ending.exit;
        match (kept, released) {
            (Some(kept), released) => {
                nested.answer_releasers(&keeper::conclude(&kept, &ending, released).into())
            }
            (None, Ok(())) => {}
            // The operator has been told already.
            (None, Err(_)) if ending.breach.is_some() && exit == Exit::Code(exit::LOST) => {}
            (None, Err(failure)) if failure.code == exit::LOST => exit = Exit::Code(failure.report()),
            (None, Err(failure)) => tracing::warn!("{}", failure.message.unwrap_or_default()),
        }
        let farewell = if unconfirmed.is_some() { HASTY_FAREWELL } else { FAREWELL };
        Ok(Parting { exit, farewell, unconfirmed })
    }

    fn explain(&self, refusal: Refusal) -> Parting {
        let (exit, farewell) = match refusal {
            Refusal::CalledOff(exit) => (exit, FAREWELL),
            Refusal::Failed(Failure { code: 0, message }) => {
                // From cron, any output is mail.
                let news = format!("{}, so the job is skipped", message.unwrap_or_default());
                if std::io::stderr().is_terminal() {
                    tracing::warn!("{news}")
                } else {
                    tracing::debug!("{news}")
                }
                (Exit::Code(0), FAREWELL)
            }
            Refusal::Failed(Failure { code: code @ (exit::BUSY | exit::SUPERSEDED), message }) => {
                tracing::warn!("{}", message.unwrap_or_default());
                (Exit::Code(self.options.conflict_exit_code.unwrap_or(code)), FAREWELL / 2)
            }
            Refusal::Failed(failure) => {
                let farewell = if failure.code == exit::UNREACHABLE { HASTY_FAREWELL } else { FAREWELL };
                (Exit::Code(failure.report()), farewell)
            }
        };
        Parting { exit, farewell, unconfirmed: None }
    }

    /// A service that comes back gives its sessions a fresh TTL, for which our tickets would block the queue. A grant
    /// that is `recording` its outcome needs the session until its ticket has gone.
    async fn linger(&self, supervisor: &mut Supervisor, client: &Client, recording: Option<u64>) {
        let is_silent = |error: &fairlock::Error| error.kind() == ErrorKind::Unreachable;
        let close = async {
            while let Some(fence) = recording
                && client
                    .is_current(&self.options.name, fence)
                    .await
                    .unwrap_or_else(|error| is_silent(&error))
            {
                sleep(FAREWELL / 10).await;
            }
            while client.close().await.is_err_and(|error| is_silent(&error)) {
                sleep(FAREWELL / 10).await;
            }
        };
        tokio::select! {
            _ = timeout(LINGER, close) => {}
            () = supervisor.next_signal() => {}
        }
    }

    /// The tree has ended, so the next holder need not wait for the dead supervisor's session to expire.
    fn tidy(&self, Orphaned { tickets }: Orphaned) -> Exit {
        if tickets.is_empty() {
            return Exit::Code(exit::LOST);
        }
        let remove = async {
            let client = self.connection.build_within(self.connection.builder(), FAREWELL).await?;
            for ticket in &tickets {
                client.force_revoke(&ticket.name, Some(&ticket.id)).await?;
            }
            let _ = timeout(FAREWELL, client.close()).await;
            Ok(())
        };
        if let Err(Failure { message, .. }) =
            connection::runtime().and_then(|runtime| runtime.block_on(remove))
        {
            tracing::warn!("the ticket stays until its session expires: {}", message.unwrap_or_default());
        }
        Exit::Code(exit::LOST)
    }
}

/// A supervisor that is stopped goes on by itself. The exception is one that an enclosing run may pause with its job.
fn stay_awake(supervisor: &mut Supervisor, grant: &Grant, chain: &Chain) {
    let usual = if grant.entries.is_empty() { WAKING } else { NESTED_WAKING };
    match grant.lease() {
        Some(lease) => supervisor.wake_within(Some(usual.min(lease.ttl / 48))),
        None if chain.may_pause() => {}
        None => supervisor.wake_within(Some(usual)),
    }
}

/// Gives up on a confirmation when the lease is over anyway, or the user loses patience.
async fn release(supervisor: &mut Supervisor, client: &Client, grant: &Grant) -> Result<(), Failure> {
    let patience = grant.lease().map_or(Duration::MAX, |lease| lease.left.max(FAREWELL / 2));
    let impatient = async {
        supervisor.next_signal().await;
        sleep(FAREWELL).await;
    };
    tokio::select! {
        biased;
        released = grant.release() => return Ok(released?),
        () = sleep(patience) => {}
        () = impatient => {}
    }
    let message = format!(
        "{} has not confirmed the release; the ticket goes when the service is back, or with its session",
        client.address()
    );
    Err(Failure::new(exit::UNREACHABLE, message))
}
