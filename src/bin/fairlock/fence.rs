//! `fairlock fence`. The gate stays locked for as long as the command runs, even if we are killed.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use futures_util::future::{FutureExt, OptionFuture};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix;

use crate::exit::{self, Failure};

/// Run a command only if its fence is not stale: the resource's side of a lock
///
/// FILE keeps the highest fence admitted so far, and is made on first use. A lower fence is refused with
/// exit status 76, so a holder that was paused and overtaken cannot write. Admitted commands run one at a
/// time. Use one FILE for each lock, or for each slot.
#[derive(clap::Args)]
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

pub fn main(Args { file, fence, command }: &Args) -> Result<u8, Failure> {
    let admission = fairlock::blocking::FenceGate::new(file).admit(*fence)?;
    // Unlike ours, this descriptor survives exec. The command may close it, so we keep ours too.
    let _inherited =
        rustix::io::dup(admission.as_fd()).map_err(|error| Failure::io("pass the gate on", error))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let (code, signalled) = runtime.map_err(|error| Failure::io("start", error))?.block_on(run(command))?;
    if signalled {
        // What the command started may still be writing. The gate opens when the last of them closes it.
        std::mem::forget(admission);
    }
    Ok(code)
}

/// Returns the exit code, and whether a signal had a part in the end.
async fn run(command: &[OsString]) -> Result<(u8, bool), Failure> {
    let (mut term, mut hangup) = (catch(Signal::TERM)?, catch(Signal::HUP)?);
    let spawned = tokio::process::Command::new(&command[0]).args(&command[1..]).spawn();
    let mut child = spawned.map_err(|error| Failure::cannot_run(&command[0], &error))?;
    let mut signalled = false;
    loop {
        let forwarded = tokio::select! {
            biased;
            Some(_) = OptionFuture::from(term.as_mut().map(|term| term.recv())) => Signal::TERM,
            Some(_) = OptionFuture::from(hangup.as_mut().map(|hangup| hangup.recv())) => Signal::HUP,
            status = child.wait() => {
                let status = status.map_err(|error| Failure::io("wait for the command", error))?;
                // A signal that came with the exit is seen only at the runtime's next turn.
                tokio::task::yield_now().await;
                signalled |= term.iter_mut().chain(&mut hangup).any(|caught| caught.recv().now_or_never().is_some());
                return Ok((exit::code_of(status), signalled || status.signal().is_some()));
            }
        };
        signalled = true;
        if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, forwarded);
        }
    }
}

/// A signal that our caller ignores, as under `nohup`, is left alone so that the command inherits that.
fn catch(signal: Signal) -> Result<Option<unix::Signal>, Failure> {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    let ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    let caught = (!ignored).then(|| unix::signal(signal.as_raw().into()));
    caught.transpose().map_err(|error| Failure::io("catch signals", error))
}
