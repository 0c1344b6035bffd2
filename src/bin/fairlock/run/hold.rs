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
use futures_util::future::{LocalBoxFuture, OptionFuture};

use super::Args;
use super::enclose::{NestListener, NestedRuns};
use super::entries::Order;
use super::grant::{Grant, Lease};
use super::pause::Paused;
use crate::exit::{self, Exit};
use crate::os::tree::{self, Sweep};
use crate::supervise::Supervisor;
use crate::{duration, log};

/// Timers stop while the machine is suspended and a lease does not, so we look this often.
pub(super) const LONGEST_NAP: Duration = Duration::from_secs(1);
/// How long the front gets to say whether a signal, rather than the job itself, ended the job.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);

enum Stage {
    Running,
    Paused(Paused),
    Terminating { kill_at: Instant },
    Killing { sweep: Sweep, next_pass: Instant },
}

struct Watch<'a> {
    supervisor: &'a mut Supervisor,
    client: &'a Client,
    grant: &'a Grant,
    nested: &'a NestedRuns,
    args: &'a Args,
    stage: Stage,
    started: Instant,
    ended: Option<Instant>,
    /// The exit code, once the job has been cut short.
    verdict: Option<u8>,
    /// The question to the service that ends a pause.
    regaining: Option<LocalBoxFuture<'a, fairlock::Result<()>>>,
}

/// Returns how the job ended, or else the exit code for having cut it short.
pub async fn watch(
    supervisor: &mut Supervisor,
    client: &Client,
    grant: &Grant,
    listener: NestListener,
    args: &Args,
) -> Result<Exit, u8> {
    let nested = &NestedRuns::default();
    let mut serving = pin!(listener.serve(client, grant, nested));
    let (stage, started) = (Stage::Running, Instant::now());
    let mut watch = Watch {
        supervisor,
        client,
        grant,
        nested,
        args,
        stage,
        started,
        ended: None,
        verdict: None,
        regaining: None,
    };
    loop {
        watch.look_for_trouble();
        if let Some(status) = watch.outcome() {
            tracing::debug!("the job has ended ({status})");
            return watch.verdict.map_or(Ok(Exit::like(status)), Err);
        }
        watch.press_on();
        let (nap, own, killing) = (watch.nap(), grant.own(), watch.is_killing());
        let paused = matches!(watch.stage, Stage::Paused(_));
        let running = paused || matches!(watch.stage, Stage::Running) && !watch.is_done();
        tokio::select! {
            biased;
            _ = own.lost(), if !killing && !paused => {}
            () = own.revoked(), if running && !own.is_revoked() => {}
            order = grant.entries.order(), if !killing => {
                let grace = if order == Order::Leave { args.grace } else { Duration::ZERO };
                watch.cut_short(exit::LOST, order.reason(), grace);
            }
            () = watch.supervisor.step() => {}
            Some(regained) = OptionFuture::from(watch.regaining.as_mut()) => watch.end_pause(regained),
            () = nested.left() => {}
            never = &mut serving => match never {},
            () = tokio::time::sleep(nap.unwrap_or_default()), if nap.is_some() => {}
        }
    }
}

impl Watch<'_> {
    fn is_killing(&self) -> bool {
        matches!(self.stage, Stage::Killing { .. })
    }

    fn is_done(&self) -> bool {
        self.supervisor.status.is_some() && self.nested.is_empty()
    }

    fn look_for_trouble(&mut self) {
        if self.is_killing() {
            return;
        }
        if self.supervisor.front_gone {
            return self.cut_short(exit::LOST, "fairlock was killed", Duration::ZERO);
        }
        self.look_at_lease();
        let (grace, status) = (self.args.grace, self.supervisor.status);
        match self.stage {
            Stage::Running => {}
            Stage::Paused(_) if self.supervisor.signal.is_none() => {}
            Stage::Paused(_) => return self.cut_short(exit::LOST, "a signal came during the pause", grace),
            _ => return,
        }
        if status.is_some_and(|status| status.signal().is_some() || self.supervisor.must_end_tree) {
            if !self.supervisor.is_settling() {
                self.end_tree(grace);
            }
        } else if self.is_done() {
            // Nothing is left to cut short.
        } else if let Some(name) = self.grant.revoked_name() {
            self.cut_short(exit::LOST, &format!("{name:?} was revoked"), grace);
        } else if let Some(limit) = self.args.max_hold.filter(|&limit| self.started.elapsed() >= limit) {
            let why = format!("--max-hold of {} has passed", humantime::format_duration(limit));
            self.cut_short(exit::OVERDUE, &why, grace);
        }
    }

    fn look_at_lease(&mut self) {
        if self.grant.has_time_to_spare() && !matches!(self.stage, Stage::Paused(_)) {
            return;
        }
        let silence = format!("no answer from {}", self.client.address());
        let may_pause = matches!(self.stage, Stage::Running) && self.grant.lease().is_some();
        if let Some(limit) = self.args.pause_limit.filter(|_| may_pause && self.supervisor.status.is_none()) {
            tracing::warn!("{silence}; pausing the job for up to {}", humantime::format_duration(limit));
            self.stage = Stage::Paused(Paused::begin(self.supervisor.begin_pause(), self.grant));
            self.regaining = Some(self.grant.regain(limit).boxed_local());
        }
        let mut why = format!("{silence}, so the lock is about to be lost");
        if let Stage::Paused(paused) = &mut self.stage {
            let Err(obstacle) = paused.keep_still(self.grant, self.nested) else { return };
            why = format!("{silence}, and the job cannot be paused: {obstacle}");
            if self.grant.lease().is_some_and(|lease| !lease.until_kill().is_zero()) {
                self.resume();
            }
        } else if let Some(lost) = self.grant.own().lost().now_or_never() {
            why = lost.to_string();
        }
        let time = self.grant.lease().map_or(Duration::ZERO, Lease::until_kill);
        self.cut_short(exit::LOST, &why, self.args.grace.min(time));
    }

    fn end_pause(&mut self, regained: fairlock::Result<()>) {
        self.regaining = None;
        let (Stage::Paused(paused), Some(limit)) = (&self.stage, self.args.pause_limit) else { return };
        let length = paused.since.elapsed();
        match regained {
            Err(why) => self.cut_short(exit::LOST, &why.to_string(), Duration::ZERO),
            Ok(()) if self.grant.has_time_to_spare() => {
                self.resume();
                tracing::warn!(
                    "the lock was kept; the job goes on after a pause of {}",
                    duration::brief(length)
                );
            }
            Ok(()) => self.regaining = Some(self.grant.regain(limit.saturating_sub(length)).boxed_local()),
        }
    }

    fn resume(&mut self) {
        if let Stage::Paused(mut paused) = std::mem::replace(&mut self.stage, Stage::Running) {
            paused.resume();
            self.supervisor.end_pause();
            self.regaining = None;
        }
    }

    /// The first reason is the one that is reported.
    fn cut_short(&mut self, code: u8, why: &str, grace: Duration) {
        let grace = if matches!(self.stage, Stage::Paused(_)) { Duration::ZERO } else { grace };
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
            Stage::Terminating { kill_at } if !grace.is_zero() => *kill_at = (now + grace).min(*kill_at),
            Stage::Running if !grace.is_zero() => {
                self.stage = Stage::Terminating { kill_at: now + grace };
                tracing::debug!("sending TERM to the job's processes");
                self.nested.ask_to_leave(&self.supervisor.terminate_tree(grace));
            }
            // A paused job must not run again, not even to act on TERM.
            _ => {
                self.stage = Stage::Killing { sweep: Sweep::sparing(Vec::new()), next_pass: now };
                self.regaining = None;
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
            self.supervisor.holds_tree_still = true;
            let found = sweep.pass();
            if found.is_empty() {
                self.supervisor.kill_job();
            }
            self.nested.dismiss();
            sweep.complaint(&found).into_iter().for_each(|complaint| log::say(&complaint));
            *next_pass = Instant::now() + sweep.pause();
        }
    }

    fn outcome(&mut self) -> Option<ExitStatus> {
        let status = self.supervisor.status.filter(|_| self.nested.is_empty())?;
        if !tree::has_children() {
            return Some(status);
        }
        // What is left is a daemon, unless a signal to the whole group ended the job before we heard of it.
        let ended = *self.ended.get_or_insert_with(Instant::now);
        let heard = self.supervisor.has_answered()
            || ended.elapsed() >= ANSWER_PATIENCE
            || tree::is_stopped(self.supervisor.front());
        let is_signalled = status.signal().is_some() || self.supervisor.must_end_tree;
        (matches!(self.stage, Stage::Running) && heard && !is_signalled && !self.supervisor.is_settling())
            .then_some(status)
    }

    fn nap(&self) -> Option<Duration> {
        let until = |due: Instant| due.saturating_duration_since(Instant::now());
        let lease =
            |until: fn(Lease) -> Duration| self.grant.lease().map(|lease| until(lease).min(LONGEST_NAP));
        let naps = match &self.stage {
            Stage::Running if self.ended.is_some() && self.nested.is_empty() => {
                let answer = self.ended.map(|ended| until(ended + ANSWER_PATIENCE));
                [lease(Lease::until_term), answer.filter(|nap| !nap.is_zero())]
            }
            Stage::Running => {
                [lease(Lease::until_term), self.args.max_hold.map(|limit| until(self.started + limit))]
            }
            Stage::Paused(paused) => [None, Some(paused.nap())],
            Stage::Terminating { kill_at } => [lease(Lease::until_kill), Some(until(*kill_at))],
            Stage::Killing { next_pass, .. } => [None, Some(until(*next_pass))],
        };
        naps.into_iter().flatten().min()
    }
}
