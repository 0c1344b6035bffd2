//! What the front and the supervisor say to each other. The first message is the supervisor's pid, and the outcome is
//! its exit status.

use serde::{Deserialize, Serialize};

use crate::exit::Exit;
use crate::os::linux::signals::Caught;

#[derive(Clone, Serialize, Deserialize)]
pub struct TicketId {
    pub name: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub enum ToFront {
    /// A line for standard error. The supervisor writes none itself: a full pipe or a paused terminal would
    /// keep it from ending the job in time.
    Say(String),
    /// The live line, in ever shorter forms, and what follows it.
    Show(Vec<String>, String),
    /// Remove this ticket if I am killed, once the tree has ended.
    Ticket(TicketId),
    /// Remove none after all: a nested run is outside the tree, so you cannot tell when it has ended.
    LeaveTickets,
    /// Pass on the signals that you have, then answer with this number.
    Enter(Phase, u32),
    /// The job has stopped, so stop too.
    Stopped { pid: i32, signal: i32 },
    /// End like this. I stay, as a keeper or to tell the service.
    Exit(Exit),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Waiting,
    Running,
    Ended,
}

#[derive(Serialize, Deserialize)]
pub enum ToSupervisor {
    Signal(Caught),
    Answer(u32),
    /// The live line is due.
    Refresh,
}
