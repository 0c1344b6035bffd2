//! `fairlock fence`. The gate stays locked for as long as the command runs, even if we are killed.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::exit::Failure;
use crate::os::caller::Caller;
use crate::os::{ending, fenced};

/// Run a command only if its fence is not stale: the resource's side of a lock
///
/// FILE keeps the highest fence admitted so far, and is made on first use. A lower fence is refused with
/// exit status 76, so a holder that was paused and overtaken cannot write. Admitted commands run one at a
/// time. Use one FILE for each lock, or for each slot.
#[derive(clap::Args)]
#[command(override_usage = "fairlock fence <FILE> <FENCE> [--] <COMMAND> [ARG]...")]
#[command(after_help = "\
Example:
  fairlock run report -c 'ssh store fairlock fence /srv/report.gate $FAIRLOCK_FENCE ./publish'")]
pub struct Args {
    /// The gate file
    file: PathBuf,

    /// The writer's fence, from FAIRLOCK_FENCE
    fence: u64,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn main(Args { file, fence, command }: &Args, caller: Caller) -> Result<u8, Failure> {
    crate::os::tethered::become_deputy()?;
    let admission = fairlock::blocking::FenceGate::new(file).admit(*fence)?;
    let ended = fenced::run(command, &admission, caller)?;
    // After a signal, what the command started may still be writing. The gate opens when the last of them closes it.
    if !ended.was_signalled {
        drop(admission);
    }
    ending::end(ended.exit)
}
