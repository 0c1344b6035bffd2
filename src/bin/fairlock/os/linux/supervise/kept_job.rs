//! The job of `fairlock acquire`: the script of `--pid`, or nothing at all. Starting it lets the caller go on, and
//! leaves the supervisor behind as the keeper.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use fairlock::Outcome;
use futures_util::future::OptionFuture;

use super::guard::Will;
use super::owner::{Owner, Tied, cannot_cover};
use super::supervisor::Supervisor;
use crate::exit::{self, Exit, Failure};
use crate::job::{Answer, Finish, Job, Progress, Release, Stillness, Trouble, Variables};
use crate::log;
use crate::os::linux::channel::Descriptor;
use crate::os::linux::mark::TICK;
use crate::os::linux::script::{self, Script};
use crate::os::linux::sweep::Sweep;

/// How long a script that may be dying of a signal gets to do so, once its release has returned.
const DYING: Duration = Duration::from_secs(1);

/// A release from what may be an EXIT trap, with the script's command still running.
#[derive(Clone, Copy)]
struct Doubt {
    until: Instant,
    outcome: Outcome,
}

pub struct KeptJob<'a> {
    supervisor: &'a mut Supervisor,
    /// What keeps the lock if the keeper is killed.
    descriptors: Vec<Descriptor>,
    /// How long the script then gets between TERM and KILL.
    last_grace: Duration,
    token: String,
    tied: Option<Tied>,
    /// It is let go once its work is known to be over.
    script: Option<Script>,
    finish: Option<Finish>,
    doubt: Option<Doubt>,
    is_ending: bool,
    sweep: Option<Sweep>,
}

impl<'a> KeptJob<'a> {
    pub fn new(
        supervisor: &'a mut Supervisor,
        owner: Owner,
        descriptors: Vec<Descriptor>,
        last_grace: Duration,
        token: String,
    ) -> Result<Self, Failure> {
        Ok(Self {
            supervisor,
            descriptors,
            last_grace,
            token,
            tied: owner.into_tied()?,
            script: None,
            finish: None,
            doubt: None,
            is_ending: false,
            sweep: None,
        })
    }

    fn let_script_go(&mut self) {
        if let Some(script) = self.script.take() {
            script.unmark();
        }
    }

    fn finish_as_released(&mut self, outcome: Outcome) {
        self.let_script_go();
        self.finish(0, outcome);
    }

    fn look_at_process(&mut self) {
        let Some(Tied { process, handle, .. }) = &self.tied else { return };
        let has_ended = handle.has_ended();
        let status = has_ended.then(|| handle.status(*process)).flatten();
        match self.doubt {
            Some(_) if status.is_some_and(|status| status.signal().is_some()) => {
                self.finish(exit::LOST, Outcome::Interrupted);
            }
            Some(doubt) if has_ended || doubt.until <= Instant::now() => {
                self.finish_as_released(doubt.outcome)
            }
            None if has_ended => {
                // What a command that ends well leaves behind is a daemon. Otherwise it is unfinished work.
                if status.is_some_and(|status| status.success()) && handle.is_status_certain() {
                    self.let_script_go();
                }
                self.finish(exit::LOST, Outcome::Interrupted);
            }
            _ => {}
        }
    }

    fn finish(&mut self, code: u8, outcome: Outcome) {
        self.finish = Some(Finish { exit: Exit::Code(code), outcome, ends_the_rest: true });
    }
}

impl Drop for KeptJob<'_> {
    fn drop(&mut self) {
        self.let_script_go();
    }
}

impl Job for KeptJob<'_> {
    async fn start(&mut self, variables: &Variables) -> Result<(), Failure> {
        if let Some(Tied { process, callers, .. }) = &self.tied {
            let marked = Script::mark(*process, callers.as_deref(), self.token.clone());
            self.script = Some(marked.map_err(|error| cannot_cover(process.pid, &error))?);
        }
        self.supervisor.clear_up().await;
        while self.script.as_ref().is_some_and(|script| !script.has_begun()) {
            tokio::time::sleep(TICK / 10).await;
        }
        if self.supervisor.signal.is_some() || self.supervisor.front_gone || self.supervisor.guard_gone {
            return Err(Failure::new(
                exit::LOST,
                "a signal came as the lock was granted, so it is given back",
            ));
        }
        let will = Will { script: self.script.clone(), grace: self.last_grace };
        self.supervisor.entrust(&will, std::mem::take(&mut self.descriptors))?;
        print(variables)?;
        self.supervisor.detach(Exit::Code(0));
        if let Some(script) = &self.script {
            let _ = self.supervisor.reporter().script.set(script.process());
        }
        Ok(())
    }

    async fn changed(&mut self) {
        let is_awaited = self.finish.is_none() && !self.is_ending;
        let ended = self.tied.as_ref().filter(|_| is_awaited).map(|tied| tied.handle.ended());
        let due = match &self.sweep {
            Some(sweep) => Some(sweep.next_pass()),
            None if self.is_ending => Some(Instant::now() + script::GLANCE),
            None => self.doubt.map(|doubt| doubt.until),
        };
        tokio::select! {
            biased;
            () = self.supervisor.step() => {}
            Some(()) = OptionFuture::from(ended) => {}
            Some(()) = OptionFuture::from(due.map(|due| tokio::time::sleep_until(due.into()))) => {}
        }
    }

    fn progress(&mut self) -> Progress {
        if self.finish.is_none() && !self.is_ending {
            self.look_at_process();
        }
        match self.finish {
            Some(finish) => Progress::Finished(finish),
            None if self.doubt.is_some() => Progress::Settling,
            None if self.tied.is_some() => Progress::Working,
            None => Progress::Idle,
        }
    }

    fn trouble(&mut self) -> Option<Trouble> {
        // The keeper outlives the terminal that it was started from.
        self.supervisor.signal.take_if(|signal| *signal == libc::SIGHUP);
        let why = if self.supervisor.guard_gone {
            "its keeper's guard was killed"
        } else if self.supervisor.signal.is_some() {
            "its keeper was told to end"
        } else {
            return None;
        };
        Some(Trouble { why: why.into(), is_urgent: self.supervisor.guard_gone })
    }

    fn release(&mut self, request: Release) -> Answer {
        let outcome = if request.has_failed { Outcome::Failed } else { Outcome::Ok };
        let is_open = self.finish.is_none() && self.doubt.is_none() && !self.is_ending;
        let Some(script) = &mut self.script else {
            if is_open {
                self.finish_as_released(outcome);
            }
            return Answer::WhenFree;
        };
        let releaser = request.pid.and_then(|pid| script.note_releaser(pid));
        // Whoever has tied a hold to some other process also says when that one's work is done.
        let is_from_caller = request.has_variables && self.tied.iter().all(|tied| tied.callers.is_none());
        match releaser {
            // The answer for whoever has released it from outside is not for the script.
            Some(_) if self.is_ending && self.finish.is_some() => return Answer::Now,
            Some(releaser) if self.is_ending && !script.only_waits_for(releaser) => return Answer::Now,
            _ if !is_open => {}
            Some(releaser) if script.may_be_interrupted(releaser) => {
                self.doubt = Some(Doubt { until: Instant::now() + DYING, outcome });
                return Answer::Now;
            }
            None if !is_from_caller && script.has_work() => {
                log::say("the lock has been released from outside; ending the job");
                self.finish(0, Outcome::Interrupted);
            }
            _ => self.finish_as_released(outcome),
        }
        Answer::WhenFree
    }

    fn terminate(&mut self, _: Duration) -> Vec<i32> {
        self.is_ending = true;
        self.script.as_mut().map(Script::terminate).unwrap_or_default()
    }

    fn kill(&mut self) {
        self.is_ending = true;
        if let Some(script) = &mut self.script {
            let sweep = self.sweep.get_or_insert_with(Sweep::begin);
            if sweep.is_due() {
                script.kill(sweep);
            }
        }
    }

    fn pause(&mut self) -> Stillness {
        match self.tied {
            None => Stillness::Still(Vec::new()),
            Some(_) => Stillness::Impossible("the process of --pid is not ours to stop".into()),
        }
    }

    fn resume(&mut self) {}

    fn is_empty(&mut self) -> bool {
        self.script.as_mut().is_none_or(Script::has_ended)
    }
}

/// As lines that need no quoting. So the name is left out, since it can have any character.
fn print(variables: &Variables) -> Result<(), Failure> {
    let mut lines = String::new();
    for (key, value) in variables {
        if let Some(value) = value.as_ref().filter(|_| key != "FAIRLOCK_NAME") {
            lines += &format!("{key}={value}\n");
        }
    }
    std::io::stdout()
        .write_all(lines.as_bytes())
        .map_err(|error| Failure::io("write to standard output", error))
}
