//! The job of `fairlock run`: a command, and all that it starts.

use std::time::{Duration, Instant};

use fairlock::Outcome;
use futures_util::future::OptionFuture;

use super::guard::Will;
use super::supervisor::Supervisor;
use crate::exit::Failure;
use crate::job::{Answer, Finish, Job, Progress, Release, Stillness, Trouble, Variables};
use crate::log;
use crate::os::linux::channel::Descriptor;
use crate::os::linux::pause::Pause;
use crate::os::linux::process::exit_like;
use crate::os::linux::sweep::Sweep;
use crate::os::linux::tree;
use crate::os::unix::ending::may_have_been_killed;

/// How long the front gets to say whether a signal, rather than the job itself, ended the job.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);

pub struct CommandJob<'a> {
    supervisor: &'a mut Supervisor,
    /// What keeps the lock if the supervisor is killed.
    descriptors: Vec<Descriptor>,
    /// When to stop waiting for the front, once the command has ended.
    answer_due: Option<Instant>,
    pause: Option<Pause>,
    sweep: Option<Sweep>,
}

impl<'a> CommandJob<'a> {
    /// Only for a job that `is_recorded` is it worth a wait to learn whether a signal has reached it.
    pub fn new(supervisor: &'a mut Supervisor, descriptors: Vec<Descriptor>, is_recorded: bool) -> Self {
        supervisor.needs_witness = is_recorded;
        Self { supervisor, descriptors, answer_due: None, pause: None, sweep: None }
    }

    /// A signal to the whole group can end the command before we hear of it.
    fn has_heard_of_every_signal(&mut self) -> bool {
        let due = *self.answer_due.get_or_insert_with(|| Instant::now() + ANSWER_PATIENCE);
        let has_answered = self.supervisor.has_answered()
            || due <= Instant::now()
            || tree::is_stopped(self.supervisor.front());
        has_answered && !self.supervisor.is_settling()
    }
}

impl Job for CommandJob<'_> {
    async fn start(&mut self, variables: &Variables) -> Result<(), Failure> {
        self.supervisor.entrust(&Will::default(), std::mem::take(&mut self.descriptors))?;
        self.supervisor.start_job(variables);
        Ok(())
    }

    async fn changed(&mut self) {
        let answer_due = self.answer_due.filter(|&due| due > Instant::now());
        let due = self.sweep.as_ref().map(Sweep::next_pass).or(answer_due);
        tokio::select! {
            biased;
            () = self.supervisor.step() => {}
            Some(()) = OptionFuture::from(due.map(|due| tokio::time::sleep_until(due.into()))) => {}
        }
    }

    fn progress(&mut self) -> Progress {
        let Some(status) = self.supervisor.status else { return Progress::Working };
        let is_in_doubt = self.supervisor.needs_witness || tree::has_children();
        if is_in_doubt && !self.has_heard_of_every_signal() {
            return Progress::Settling;
        }
        self.supervisor.spare_witness();
        // A command that was asked to end may exit with 0 and have its work half done.
        let outcome = match status.code().filter(|_| !self.supervisor.was_job_asked_to_end) {
            Some(0) => Outcome::Ok,
            Some(_) => Outcome::Failed,
            None => Outcome::Interrupted,
        };
        let ends_the_rest = may_have_been_killed(status) || self.supervisor.must_end_tree;
        Progress::Finished(Finish { exit: exit_like(status), outcome, ends_the_rest })
    }

    fn trouble(&mut self) -> Option<Trouble> {
        let why = if self.supervisor.front_gone {
            "fairlock was killed"
        } else if self.supervisor.guard_gone {
            "fairlock's guard was killed"
        } else if self.pause.is_some() && self.supervisor.signal.is_some() {
            "a signal came during the pause"
        } else {
            return None;
        };
        Some(Trouble { why: why.into(), is_urgent: true })
    }

    /// A command ends its own hold.
    fn release(&mut self, _: Release) -> Answer {
        Answer::WhenFree
    }

    fn terminate(&mut self, within: Duration) -> Vec<i32> {
        self.supervisor.spare_witness();
        self.supervisor.terminate_tree(within)
    }

    fn kill(&mut self) {
        let sweep = self.sweep.get_or_insert_with(Sweep::begin);
        if !sweep.is_due() {
            return;
        }
        self.supervisor.holds_tree_still = true;
        let found = sweep.pass_descendants(&[]);
        if let Some(complaint) = sweep.complaint(&found) {
            log::say(&complaint);
        }
    }

    fn pause(&mut self) -> Stillness {
        self.pause.get_or_insert_with(|| self.supervisor.begin_pause()).pass()
    }

    fn resume(&mut self) {
        if let Some(pause) = self.pause.take() {
            pause.resume();
            self.supervisor.end_pause();
        }
    }

    fn is_empty(&mut self) -> bool {
        self.supervisor.status.is_some() && !tree::has_children()
    }
}
