//! The job of `fairlock run`: a command, and all that it starts.

use std::time::{Duration, Instant};

use fairlock::Outcome;

use super::guard::Guard;
use super::supervisor::Supervisor;
use crate::exit::{Exit, Failure};
use crate::job::{Answer, Finish, Job, Progress, Release, Stillness, Trouble, Variables};
use crate::log;
use crate::os::channel::Descriptor;
use crate::os::family::{self, Family};
use crate::os::{ending, program};

/// How often to look whether a job that is being ended has gone.
const GLANCE: Duration = Duration::from_millis(20);
/// How long a job may outlast KILL before we say so.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct CommandJob<'a> {
    supervisor: &'a mut Supervisor,
    /// What keeps the lock if the supervisor is killed.
    descriptors: Vec<Descriptor>,
    running: Option<Running>,
    /// The exit code for a command that could not be run.
    refusal: Option<u8>,
    was_asked_to_end: bool,
    is_ending: bool,
    killed_at: Option<Instant>,
    has_complained: bool,
}

struct Running {
    family: Family,
    guard: Guard,
}

impl<'a> CommandJob<'a> {
    pub fn new(supervisor: &'a mut Supervisor, descriptors: Vec<Descriptor>, _is_recorded: bool) -> Self {
        Self {
            supervisor,
            descriptors,
            running: None,
            refusal: None,
            was_asked_to_end: false,
            is_ending: false,
            killed_at: None,
            has_complained: false,
        }
    }

    fn family(&mut self) -> Option<&mut Family> {
        self.running.as_mut().map(|running| &mut running.family)
    }
}

impl Job for CommandJob<'_> {
    async fn start(&mut self, variables: &Variables) -> Result<(), Failure> {
        let unprepared = |error| Failure::io("prepare for the job", error);
        let mut family = Family::new().map_err(unprepared)?;
        family.share_terminal().map_err(unprepared)?;
        // All of a client's tickets have the same one.
        let evidence = self.descriptors.pop();
        let guard = Guard::start(&family, evidence.as_ref())
            .map_err(|error| Failure::io("start the guard", error))?;
        // So the ticket outlasts a process that the guard cannot find, and the guard itself.
        let _inherited = evidence.map(family::heirloom).transpose().map_err(unprepared)?;
        let argv = &self.supervisor.argv;
        let mut command = self.supervisor.caller.command(argv);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        match family.start(&mut command, &guard.input) {
            Ok(()) => self.running = Some(Running { family, guard }),
            Err(error) => self.refusal = Some(program::cannot_run(&argv[0], &error).report()),
        }
        Ok(())
    }

    async fn changed(&mut self) {
        let Some(Running { family, .. }) = &mut self.running else { return };
        tokio::select! {
            biased;
            interrupt = self.supervisor.interrupts.next_signal() => self.was_asked_to_end |= family.pass_on(interrupt),
            () = family.changed() => {}
            () = tokio::time::sleep(GLANCE), if self.is_ending => {}
        }
    }

    fn allow(&mut self, time: Duration) {
        let Some(running) = &mut self.running else { return };
        if running.guard.allow(time).is_err() && !self.is_ending {
            log::say("the job's guard has gone; killing the job");
            self.kill();
        }
    }

    fn progress(&mut self) -> Progress {
        if let Some(code) = self.refusal {
            return Progress::Finished(Finish {
                exit: Exit::Code(code),
                outcome: Outcome::Failed,
                ends_the_rest: false,
            });
        }
        let Some(status) = self.family().and_then(|family| family.status()) else { return Progress::Working };
        // A command that was asked to end may exit with 0 and have its work half done.
        let is_interrupted = self.was_asked_to_end || family::was_interrupted(status);
        let outcome = match status.success() {
            _ if is_interrupted => Outcome::Interrupted,
            true => Outcome::Ok,
            false => Outcome::Failed,
        };
        let ends_the_rest = is_interrupted || family::may_have_been_killed(status);
        Progress::Finished(Finish { exit: ending::exit_like(status), outcome, ends_the_rest })
    }

    fn trouble(&mut self) -> Option<Trouble> {
        None
    }

    /// A command ends its own hold.
    fn release(&mut self, _: Release) -> Answer {
        Answer::WhenFree
    }

    fn terminate(&mut self, _within: Duration) -> Vec<i32> {
        self.is_ending = true;
        self.family().into_iter().for_each(Family::terminate);
        Vec::new()
    }

    fn kill(&mut self) {
        self.is_ending = true;
        self.family().into_iter().for_each(Family::kill);
        if self.killed_at.get_or_insert_with(Instant::now).elapsed() > PATIENCE && !self.has_complained {
            self.has_complained = true;
            log::say("a part of the job cannot be killed; the lock is kept until that has ended");
        }
    }

    fn pause(&mut self) -> Stillness {
        Stillness::Impossible("that needs Linux".into())
    }

    fn resume(&mut self) {}

    fn is_empty(&mut self) -> bool {
        self.family().is_none_or(Family::is_empty)
    }
}

/// The hold loop has ended whatever had to be.
impl Drop for CommandJob<'_> {
    fn drop(&mut self) {
        if let Some(Running { family, guard }) = self.running.take() {
            drop(guard);
            family.let_go();
        }
    }
}
