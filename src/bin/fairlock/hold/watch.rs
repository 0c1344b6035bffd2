//! The hold loop. It returns only when the lock may pass on.
//!
//! That is when the job has finished by itself and no nested run is left, or else when all of both have been ended.
//! With a lease, KILL is sent while a twelfth of the TTL is still left.

use std::pin::pin;
use std::time::{Duration, Instant};

use fairlock::{Outcome, Revocation};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};

use super::grant::{Grant, Lease};
use super::ledger;
use super::nest::entries::{LONGEST_NAP, Order};
use super::nest::host::Host;
use super::nest::protocol::Reply;
use super::nest::runs::NestedRuns;
use super::options::Options;
use super::pause::Paused;
use super::pleas::Plea;
use crate::exit::{self, Exit, Failure};
use crate::job::{Answer, Finish, Job, Progress, Release, Trouble};
use crate::os::channel::Listener;
use crate::{duration, log};

const SHORTEST_NAP: Duration = Duration::from_millis(5);

pub struct Ending {
    pub exit: Exit,
    pub outcome: Outcome,
    /// Why the job was cut short, if it was.
    pub breach: Option<String>,
}

impl Ending {
    /// The one rule for the outcome: a job's own word counts only if none of the work was cut short.
    fn of(finish: Finish, has_ended_nested_runs: bool) -> Self {
        let outcome = if has_ended_nested_runs { Outcome::Interrupted } else { finish.outcome };
        Self { exit: finish.exit, outcome, breach: None }
    }

    fn cut_short(code: u8, why: &str) -> Self {
        Self { exit: Exit::Code(code), outcome: Outcome::Interrupted, breach: Some(why.into()) }
    }
}

enum Stage {
    Running,
    Paused(Paused),
    Terminating { kill_at: Instant },
    Killing,
}

/// What a plea turns out to be.
enum Demand {
    Release(Release),
    /// Of the lock with this name.
    Revocation(String, Option<Revocation>),
}

struct Watch<'a, J> {
    job: &'a mut J,
    host: &'a Host<'a>,
    grant: &'a Grant,
    nested: &'a NestedRuns,
    options: &'a Options,
    /// How long a release waits for a service that is silent.
    patience: Duration,
    stage: Stage,
    started: Instant,
    /// Known from when the stage is neither running nor paused.
    ending: Option<Ending>,
    /// The question to the service that ends a pause.
    regaining: Option<LocalBoxFuture<'a, fairlock::Result<()>>>,
    /// The question what a plea is.
    inquiry: Option<LocalBoxFuture<'a, Demand>>,
    has_seen_plea: bool,
}

pub async fn watch<'a>(
    job: &'a mut impl Job,
    host: &'a Host<'a>,
    listener: &Listener,
    options: &'a Options,
    patience: Duration,
) -> Ending {
    let Host { grant, nested, .. } = *host;
    options.max_hold.into_iter().for_each(|limit| grant.announce_deadline(limit));
    let mut serving = pin!(host.serve(listener));
    let mut watch = Watch {
        job,
        host,
        grant,
        nested,
        options,
        patience,
        stage: Stage::Running,
        started: Instant::now(),
        ending: None,
        regaining: None,
        inquiry: None,
        has_seen_plea: false,
    };
    loop {
        watch.look();
        if let Some(ending) = watch.take_ending() {
            return ending;
        }
        watch.press_on();
        let nap = watch.nap();
        let own = grant.own();
        let is_killing = matches!(watch.stage, Stage::Killing);
        let is_paused = matches!(watch.stage, Stage::Paused(_));
        tokio::select! {
            biased;
            _ = own.lost(), if !is_killing && !is_paused => {}
            () = own.revoked(), if !own.is_revoked() => {}
            order = grant.entries.order(), if !is_killing => {
                let grace = if order == Order::Leave { options.grace } else { Duration::ZERO };
                watch.cut_short(exit::LOST, order.reason(), grace);
            }
            () = watch.job.changed() => {}
            Some(regained) = OptionFuture::from(watch.regaining.as_mut()) => watch.end_pause(regained),
            Some(demand) = OptionFuture::from(watch.inquiry.as_mut()) => watch.end_inquiry(demand),
            () = nested.changed() => {}
            never = &mut serving => match never {},
            () = tokio::time::sleep(nap.unwrap_or_default()), if nap.is_some() => {}
        }
    }
}

async fn inquire(host: &Host<'_>, plea: Plea) -> Demand {
    let why = if plea.is_release { None } else { host.grant.revocation(&plea).await };
    if host.is_kept
        && let Some(release) = plea.as_release(host.client).await
    {
        return Demand::Release(release);
    }
    Demand::Revocation(plea.name, why)
}

impl<J: Job> Watch<'_, J> {
    fn look(&mut self) {
        self.look_at_job();
        self.look_at_lease();
        self.look_at_requests();
        self.look_at_releases();
    }

    fn look_at_job(&mut self) {
        if let Some(Trouble { why, is_urgent }) = self.job.trouble() {
            self.cut_short(exit::LOST, &why, if is_urgent { Duration::ZERO } else { self.options.grace });
        }
    }

    fn look_at_lease(&mut self) {
        if let Some(lease) = self.grant.lease() {
            self.job.allow(lease.until_kill());
        }
        match self.stage {
            Stage::Killing => return,
            Stage::Paused(_) => {}
            _ if self.grant.has_time_to_spare() => return,
            _ => {}
        }
        let silence = format!("no answer from {}", self.host.client.address());
        if let Some(limit) = self.pause_limit() {
            tracing::warn!("{silence}; pausing the job for up to {}", humantime::format_duration(limit));
            self.stage = Stage::Paused(Paused::begin(self.grant, limit));
            self.nested.is_in_doubt.set(true);
            self.regaining = Some(self.grant.regain(limit).boxed_local());
        }
        let mut why = format!("{silence}, so the lock is about to be lost");
        if let Stage::Paused(paused) = &mut self.stage {
            let Err(obstacle) = paused.judge(self.job.pause(), self.grant, self.nested) else { return };
            why = format!("{silence}, and the job cannot be paused: {obstacle}");
            if self.grant.lease().is_some_and(|lease| !lease.until_kill().is_zero()) {
                self.resume();
            }
        } else if let Some(lost) = self.grant.own().lost().now_or_never() {
            why = lost.to_string();
        }
        let time = self.grant.lease().map_or(Duration::ZERO, Lease::until_kill);
        self.cut_short(exit::LOST, &why, self.options.grace.min(time));
    }

    /// For how long a job that is running now may be kept still, in place of being ended.
    fn pause_limit(&mut self) -> Option<Duration> {
        if !matches!(self.stage, Stage::Running) || self.grant.lease().is_none() {
            return None;
        }
        match self.job.progress() {
            Progress::Working => self.options.pause_limit,
            // With no step under it, a keeper has nothing to stop.
            Progress::Idle if self.nested.is_empty() => self.options.max_hold,
            _ => None,
        }
    }

    /// A revocation and `--max-hold`. Neither counts once nothing is left to cut short.
    fn look_at_requests(&mut self) {
        let is_going = matches!(self.job.progress(), Progress::Working | Progress::Idle);
        if self.ending.is_some() || !is_going && self.nested.is_empty() {
            return;
        }
        if let Some(plea) = self.grant.plea().filter(|_| !self.has_seen_plea) {
            self.has_seen_plea = true;
            self.inquiry = Some(inquire(self.host, plea).boxed_local());
        }
        if let Some(limit) = self.options.max_hold.filter(|&limit| self.started.elapsed() >= limit) {
            let why = format!("--max-hold of {} has passed", humantime::format_duration(limit));
            self.cut_short(exit::OVERDUE, &why, self.options.grace);
        }
    }

    fn end_inquiry(&mut self, demand: Demand) {
        self.inquiry = None;
        match demand {
            Demand::Release(release) => drop(self.job.release(release)),
            Demand::Revocation(name, Some(why)) if why.is_forced() => {
                self.cut_short(
                    exit::LOST,
                    &format!("the lock was lost: {name:?} was revoked {why}"),
                    Duration::ZERO,
                );
            }
            Demand::Revocation(name, why) => {
                let why = why.map(|why| format!(" {why}")).unwrap_or_default();
                self.cut_short(exit::LOST, &format!("{name:?} was revoked{why}"), self.options.grace);
            }
        }
    }

    /// A release waits until it is known whether the hold is unbroken.
    fn look_at_releases(&mut self) {
        if let Stage::Paused(paused) = &mut self.stage {
            if self.nested.has_releases()
                && *paused.release_due.get_or_insert(Instant::now() + self.patience) <= Instant::now()
            {
                let why = format!("no answer from {}", self.host.client.address());
                self.cut_short(exit::LOST, &why, Duration::ZERO);
            }
        } else if self.inquiry.is_none() {
            let nested = self.nested;
            nested.pass_releases(|release| self.hear_release(release));
        }
    }

    fn hear_release(&mut self, release: Release) -> Option<Reply> {
        if self.job.release(release) == Answer::WhenFree {
            return None;
        }
        self.nested.is_in_doubt.set(true);
        let lost = self.nested.why_closed().map(|why| Failure::new(exit::LOST, why));
        Some(lost.map_or(Ok(()), Err).into())
    }

    fn end_pause(&mut self, regained: fairlock::Result<()>) {
        self.regaining = None;
        let Stage::Paused(paused) = &self.stage else { return };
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
            Ok(()) => {
                self.regaining = Some(self.grant.regain(paused.limit.saturating_sub(length)).boxed_local())
            }
        }
    }

    fn resume(&mut self) {
        self.stage = Stage::Running;
        self.nested.is_in_doubt.set(false);
        self.regaining = None;
        self.job.resume();
    }

    /// The first reason is the one that is reported.
    fn cut_short(&mut self, code: u8, why: &str, grace: Duration) {
        // A paused job must not run again, not even to act on TERM.
        let grace = if matches!(self.stage, Stage::Paused(_)) { Duration::ZERO } else { grace };
        if self.ending.as_ref().is_none_or(|ending| ending.breach.is_none()) {
            self.ending = Some(Ending::cut_short(code, why));
            self.nested.tell_of_breach();
            log::say(&format!("{why}; {} the job", if grace.is_zero() { "killing" } else { "ending" }));
        }
        self.end_work(&ledger::lost(&self.grant.name, why), grace);
    }

    /// A second call can only bring KILL forward.
    fn end_work(&mut self, word_for_steps: &str, grace: Duration) {
        // A command may still clean up under its lock. A keeper's steps come from outside, and none may begin.
        if self.host.is_kept {
            self.nested.close(word_for_steps.into());
        }
        let now = Instant::now();
        match &mut self.stage {
            Stage::Terminating { kill_at } if !grace.is_zero() => *kill_at = (now + grace).min(*kill_at),
            Stage::Running if !grace.is_zero() => {
                self.stage = Stage::Terminating { kill_at: now + grace };
                tracing::debug!("sending TERM to the job's processes");
                self.nested.ask_to_leave(&self.job.terminate(grace));
            }
            _ => {
                self.stage = Stage::Killing;
                self.regaining = None;
            }
        }
    }

    /// Gives the ending once the lock may pass on.
    fn take_ending(&mut self) -> Option<Ending> {
        if self.ending.is_none()
            && let Progress::Finished(finish) = self.job.progress()
        {
            // The enclosing run may have sent the job a TERM, on which it has exited with 0.
            if self.grant.entries.is_broken() {
                self.cut_short(exit::LOST, Order::Leave.reason(), self.options.grace);
                return self.take_ending();
            }
            let has_nested_runs = !self.nested.is_empty();
            if !finish.ends_the_rest {
                return (!has_nested_runs).then(|| Ending::of(finish, false));
            }
            self.ending = Some(Ending::of(finish, has_nested_runs));
            if self.host.is_kept {
                self.nested.tell_of_breach();
            }
            self.end_work("the hold has ended", self.options.grace);
        }
        self.ending.take_if(|_| self.nested.is_empty() && self.job.is_empty())
    }

    fn press_on(&mut self) {
        if matches!(self.stage, Stage::Terminating { kill_at } if kill_at <= Instant::now()) {
            tracing::warn!("the job has not ended after TERM; killing it");
            self.stage = Stage::Killing;
        }
        if let Stage::Killing = self.stage {
            self.job.kill();
            self.nested.dismiss();
        }
    }

    fn nap(&self) -> Option<Duration> {
        let until = |due: Instant| due.saturating_duration_since(Instant::now());
        let lease =
            |until: fn(Lease) -> Duration| self.grant.lease().map(|lease| until(lease).min(LONGEST_NAP));
        let naps = match &self.stage {
            Stage::Running => {
                // If it has passed and we still run, there was nothing to cut short.
                let overdue =
                    self.options.max_hold.map(|limit| until(self.started + limit).max(SHORTEST_NAP));
                [lease(Lease::until_term), overdue]
            }
            Stage::Paused(paused) => [None, Some(paused.nap())],
            Stage::Terminating { kill_at } => [lease(Lease::until_kill), Some(until(*kill_at))],
            // A run that enters now must be dismissed too.
            Stage::Killing => [None, Some(LONGEST_NAP)],
        };
        naps.into_iter().flatten().min()
    }
}
