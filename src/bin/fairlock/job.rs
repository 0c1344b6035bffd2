//! The seam between the hold loop and the system: the work that a hold guards.
//!
//! The loop decides when work must end, and how that is reported. A job knows what its processes are, and how to
//! stop them.

use std::time::Duration;

use fairlock::Outcome;

use crate::exit::{Exit, Failure};

/// Variables to set, or with `None` to remove.
pub type Variables = Vec<(String, Option<String>)>;

pub trait Job {
    /// Lets the work begin. After an error none has.
    async fn start(&mut self, variables: &Variables) -> Result<(), Failure>;

    /// Resolves when any of the answers below may have changed. Cancel safe.
    async fn changed(&mut self);

    /// Hears that the job must be dead within this time, unless this is called again.
    fn allow(&mut self, _time: Duration) {}

    fn progress(&mut self) -> Progress;

    /// Why the job must end although its lock stands.
    fn trouble(&mut self) -> Option<Trouble>;

    /// Hears that `fairlock release` wants the hold ended.
    fn release(&mut self, request: Release) -> Answer;

    /// Asks each process to end, unless someone else has `within` this time. Returns those that it has reached.
    fn terminate(&mut self, within: Duration) -> Vec<i32>;

    /// Goes on killing. Call it after each change until the job [is empty](Self::is_empty).
    fn kill(&mut self);

    /// Stops whatever runs. Call it again to keep the job still.
    fn pause(&mut self) -> Stillness;

    fn resume(&mut self);

    /// Whether a job that was told to end has no process left.
    fn is_empty(&mut self) -> bool;
}

#[derive(Clone, Copy)]
pub enum Progress {
    Working,
    /// It has no process of its own, and will start none.
    Idle,
    /// It has stopped, and how is not yet known.
    Settling,
    Finished(Finish),
}

/// How a job has stopped, by its own account.
#[derive(Clone, Copy)]
pub struct Finish {
    pub exit: Exit,
    pub outcome: Outcome,
    /// Whether what is left must be ended. Otherwise nested runs are waited for, and daemons are left alone.
    pub ends_the_rest: bool,
}

pub struct Trouble {
    pub why: String,
    /// Whether there is no time for TERM.
    pub is_urgent: bool,
}

#[derive(Clone, Copy)]
pub struct Release {
    /// The process that asks, if it is known to be on this machine.
    pub pid: Option<i32>,
    /// Whether it was given the hold's variables, and did not just name the ticket.
    pub has_variables: bool,
    pub has_failed: bool,
}

/// When a `fairlock release` is to be answered.
#[derive(PartialEq, Eq)]
pub enum Answer {
    WhenFree,
    /// Its caller must go on before the job can be seen to have stopped.
    Now,
}

pub enum Stillness {
    /// These are all of its processes, and none can run.
    Still(Vec<i32>),
    Moving,
    Impossible(String),
}
