//! The watch over a running job. It returns only when the lock may pass on.
//!
//! That is when the job has exited by itself and no nested run is left, or else when the whole tree has
//! ended. With a lease, KILL is sent while a twelfth of the TTL is still left.

use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use fairlock::Client;
use futures_util::FutureExt;

use super::Args;
use super::door::{Door, Guests};
use super::grant::{Grant, Lease};
use super::nest::Order;
use crate::supervise::tree::{self, Sweep};
use crate::supervise::{Exit, Supervisor};
use crate::{exit, log};

/// Timers stop while the machine is suspended and a lease does not, so we look this often.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// How long the front gets to say whether a signal, rather than the job itself, ended the job.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);

enum Stage {
    Running,
    Terminating { kill_at: Instant },
    Killing { sweep: Sweep, next_pass: Instant },
}

struct Watch<'a> {
    supervisor: &'a mut Supervisor,
    client: &'a Client,
    grant: &'a Grant,
    guests: &'a Guests,
    args: &'a Args,
    stage: Stage,
    started: Instant,
    ended: Option<Instant>,
    /// The exit code, once the job has been cut short.
    verdict: Option<u8>,
}

/// Returns how the job ended, or else the exit code for having cut it short.
pub async fn watch(
    supervisor: &mut Supervisor,
    client: &Client,
    grant: &Grant,
    door: Door,
    args: &Args,
) -> Result<Exit, u8> {
    let guests = &Guests::default();
    let mut serving = pin!(door.serve(client, grant, guests));
    let (stage, started) = (Stage::Running, Instant::now());
    let mut watch =
        Watch { supervisor, client, grant, guests, args, stage, started, ended: None, verdict: None };
    loop {
        watch.look_for_trouble();
        if let Some(status) = watch.outcome() {
            tracing::debug!("the job has ended ({status})");
            let exit = status.signal().map_or(Exit::Code(exit::code_of(status)), Exit::by_signal);
            return watch.verdict.map_or(Ok(exit), Err);
        }
        watch.press_on();
        let nap = watch.nap();
        let (running, killing) =
            (matches!(watch.stage, Stage::Running) && !watch.is_done(), watch.is_killing());
        tokio::select! {
            biased;
            _ = grant.lost(), if !killing => {}
            () = grant.revoked(), if running => {}
            order = grant.entries.order(), if !killing => {
                let grace = if order == Order::Leave { args.grace } else { Duration::ZERO };
                watch.cut_short(exit::LOST, order.reason(), grace);
            }
            () = watch.supervisor.step() => {}
            () = guests.left() => {}
            never = &mut serving => match never {},
            () = tokio::time::sleep(nap.unwrap_or_default()), if nap.is_some() => {}
        }
    }
}

/// What is left of a lease when TERM is sent. A healthy link never lets it fall so low.
fn term_margin(lease: Lease) -> Duration {
    lease.ttl / 4
}

fn kill_margin(lease: Lease) -> Duration {
    lease.ttl / 12
}

impl Watch<'_> {
    fn is_killing(&self) -> bool {
        matches!(self.stage, Stage::Killing { .. })
    }

    fn is_done(&self) -> bool {
        self.supervisor.status.is_some() && self.guests.is_empty()
    }

    fn look_for_trouble(&mut self) {
        if self.is_killing() {
            return;
        }
        let (grace, lease) = (self.args.grace, self.grant.lease());
        if let Some(why) = self.grant.lost().now_or_never() {
            return self.cut_short(exit::LOST, &why.to_string(), Duration::ZERO);
        }
        if self.supervisor.front_gone {
            return self.cut_short(exit::LOST, "fairlock was killed", Duration::ZERO);
        }
        if let Some(lease) = lease.filter(|&lease| lease.left <= term_margin(lease)) {
            let why = format!("no answer from {}, so the lock is about to be lost", self.client.address());
            self.cut_short(exit::LOST, &why, grace.min(lease.left.saturating_sub(kill_margin(lease))));
        }
        if !matches!(self.stage, Stage::Running) {
            return;
        }
        let status = self.supervisor.status;
        if status.is_some_and(|status| status.signal().is_some() || self.supervisor.must_end_tree) {
            self.end_tree(grace);
        } else if self.is_done() {
            // Nothing is left to cut short.
        } else if let Some(name) = self.grant.revoked_name() {
            self.cut_short(exit::LOST, &format!("{name:?} was revoked"), grace);
        } else if let Some(limit) = self.args.max_hold.filter(|&limit| self.started.elapsed() >= limit) {
            let why = format!("--max-hold of {} has passed", humantime::format_duration(limit));
            self.cut_short(exit::OVERDUE, &why, grace);
        }
    }

    /// The first reason is the one that is reported.
    fn cut_short(&mut self, code: u8, why: &str, grace: Duration) {
        if self.verdict.is_none() {
            self.verdict = Some(code);
            log::say(&format!("{why}; {} the job", if grace.is_zero() { "killing" } else { "ending" }));
        }
        self.end_tree(grace);
    }

    /// A second call can only bring KILL forward.
    fn end_tree(&mut self, grace: Duration) {
        let now = Instant::now();
        match &mut self.stage {
            Stage::Killing { .. } => {}
            _ if grace.is_zero() => {
                self.stage = Stage::Killing { sweep: Sweep::sparing(Vec::new()), next_pass: now }
            }
            Stage::Terminating { kill_at } => *kill_at = (now + grace).min(*kill_at),
            Stage::Running => {
                self.stage = Stage::Terminating { kill_at: now + grace };
                let reached = tree::terminate();
                tracing::debug!("sent TERM to {} of the job's processes", reached.len());
                self.guests.ask_to_leave(&reached);
            }
        }
    }

    fn press_on(&mut self) {
        if matches!(self.stage, Stage::Terminating { kill_at } if kill_at <= Instant::now()) {
            tracing::warn!("the job has not ended after TERM; killing it");
            self.end_tree(Duration::ZERO);
        }
        if let Stage::Killing { sweep, next_pass } = &mut self.stage
            && *next_pass <= Instant::now()
        {
            self.supervisor.sweeping = true;
            let found = sweep.pass();
            if found.is_empty() {
                self.supervisor.kill_job();
            }
            self.guests.dismiss();
            sweep.complaint(&found).into_iter().for_each(|complaint| log::say(&complaint));
            *next_pass = Instant::now() + sweep.pause();
        }
    }

    fn outcome(&mut self) -> Option<ExitStatus> {
        let status = self.supervisor.status.filter(|_| self.guests.is_empty())?;
        if !self.supervisor.has_children() {
            return Some(status);
        }
        // What is left is a daemon, unless a signal to the whole group ended the job before we heard of it.
        let ended = *self.ended.get_or_insert_with(Instant::now);
        let heard = self.supervisor.has_answered()
            || ended.elapsed() >= ANSWER_PATIENCE
            || tree::is_stopped(self.supervisor.front());
        (matches!(self.stage, Stage::Running) && heard).then_some(status)
    }

    fn nap(&self) -> Option<Duration> {
        let until = |due: Instant| due.saturating_duration_since(Instant::now());
        let lease = |margin: fn(Lease) -> Duration| {
            self.grant.lease().map(|lease| lease.left.saturating_sub(margin(lease)).min(LONGEST_NAP))
        };
        let naps = match &self.stage {
            Stage::Running if self.ended.is_some() && self.guests.is_empty() => {
                [lease(term_margin), self.ended.map(|ended| until(ended + ANSWER_PATIENCE))]
            }
            Stage::Running => {
                [lease(term_margin), self.args.max_hold.map(|limit| until(self.started + limit))]
            }
            Stage::Terminating { kill_at } => [lease(kill_margin), Some(until(*kill_at))],
            Stage::Killing { next_pass, .. } => [None, Some(until(*next_pass))],
        };
        naps.into_iter().flatten().min()
    }
}
