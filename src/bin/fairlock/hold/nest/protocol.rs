//! What is said to an enclosing run. Runs of other releases send and read this too.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exit::Failure;
use crate::hold::sharing::{Held, Wanted};
use crate::os::channel::Link;

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Do you hold a ticket of this name?
    Holds(String),
    /// Give me a turn at each lock that you have said you hold, and keep those until I have gone.
    Turn(TurnRequest),
    /// The same with no turn, between runs of which one knows of no turns.
    Enter,
    Check,
    /// Only for a keeper, which answers as to a check, once the lock is free.
    Release,
    /// The same, from someone who has only named the ticket.
    ReleaseByTicket,
    /// Have the record say that the work failed. It has no answer.
    Fail,
    /// Keep telling me by when my job must be dead, in case you are frozen.
    Deadline,
}

#[derive(Serialize, Deserialize)]
pub struct TurnRequest {
    pub token: String,
    /// The tokens of the runs that enclose this one, from the innermost out.
    pub within: Vec<String>,
    /// The run's NAME. Any other lock is wanted exclusively.
    pub main: Wanted,
    pub timeout: Option<Duration>,
    pub supersedes: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// With the descriptor that keeps a local ticket standing, should its owner be killed.
    Holds(Option<Box<Held>>),
    /// With the members that NAME has drawn.
    Turn(Option<String>),
    Entered,
    /// An exit code, and what to print.
    Checked(u8, Option<String>),
    Denied,
    /// The hold is broken. Your job is about to get TERM, or you will be told to leave.
    Broken,
    /// End your job, or start none.
    Leave,
    /// As time since boot. There is none without a lease.
    Deadline(Option<Duration>),
}

impl From<Result<(), Failure>> for Reply {
    fn from(verdict: Result<(), Failure>) -> Self {
        match verdict {
            Ok(()) => Self::Checked(0, None),
            Err(Failure { code, message }) => Self::Checked(code, message),
        }
    }
}

/// What a [`Reply::Checked`] says.
pub fn verdict(code: u8, message: Option<String>) -> Result<(), Failure> {
    if code == 0 { Ok(()) } else { Err(Failure { code, message }) }
}

pub async fn ask(link: &Link, question: &Question) -> Option<Reply> {
    link.send(question);
    link.receive().await
}
