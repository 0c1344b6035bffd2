//! The processes of a hold on macOS and Windows. docs/reference/systems.md lists what can escape them.
//!
//! ```text
//! supervisor     what the user started; owns the ticket
//! |- guard       ends the job if the supervisor is killed or stopped; see [`guard`]
//! `- job         in a process group of its own, or in a job object; inherits the file that keeps a local ticket
//! ```

mod command_job;
pub mod guard;
mod keeper;
mod probe;
mod reporter;
mod supervisor;

use std::ffi::OsString;

pub use self::command_job::CommandJob;
pub use self::keeper::{KeptJob, Owner};
pub use self::probe::Prober;
pub use self::reporter::Reporter;
pub use self::supervisor::{Forked, Supervisor, TicketId};
use crate::exit::{Exit, Failure};
use crate::os::caller::Caller;

pub enum Role {
    #[expect(dead_code)]
    Front(Front),
    Supervisor(Forked),
}

/// There is none apart from the supervisor.
pub enum Front {}

impl Front {
    pub fn attend(self) -> Result<Exit, Orphaned> {
        match self {}
    }
}

pub struct Orphaned {
    pub tickets: Vec<TicketId>,
}

pub fn split(caller: Caller, argv: &[OsString], live_line: bool) -> Result<Role, Failure> {
    Ok(Role::Supervisor(Forked { caller, argv: argv.into(), live_line }))
}
