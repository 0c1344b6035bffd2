//! Runs the command of `fairlock fence`, which inherits the gate and gets each signal once.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions};

use super::caller::Caller;
use super::process::{exit_like, leads_session};
use super::relay::{Recipient, Relay};
use super::signals::{self, Caught, ENDING, Inbox, Mask, Origin};
use crate::exit::{Exit, Failure};
use crate::os::unix::ending::may_have_been_killed;
use crate::os::unix::program;

pub struct Ended {
    pub exit: Exit,
    /// Whether a signal may have ended the command, or asked it to end.
    pub was_signalled: bool,
}

pub fn run(command: &[OsString], gate: impl AsFd, caller: Caller) -> Result<Ended, Failure> {
    let failed = |error| Failure::io("start the command", error);
    let inbox = Inbox::open(&Mask::of(signals::for_programs()).with([libc::SIGCHLD])).map_err(failed)?;
    let start_relay = Relay::prepare().map_err(failed)?;
    // Unlike ours, this descriptor survives exec. The command may close it, so we keep ours too.
    let inherited = rustix::io::dup(gate).map_err(|error| failed(error.into()))?;
    caller.restore_streams();
    let child = caller.command(command).spawn().map_err(|error| program::cannot_run(&command[0], &error))?;
    drop(inherited);
    let mut relay = start_relay();
    let (status, was_asked_to_end) = attend(Pid::from_child(&child), &inbox, &mut relay);
    relay.finish();
    Ok(Ended { exit: exit_like(status), was_signalled: was_asked_to_end || may_have_been_killed(status) })
}

/// Passes signals on until the child has ended. Also returns whether one of them asked it to.
fn attend(child: Pid, inbox: &Inbox, relay: &mut Relay) -> (ExitStatus, bool) {
    let mut was_asked_to_end = false;
    loop {
        let mut ended = None;
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            relay.follow(pid, status);
            ended = ended.or((pid == child).then(|| ExitStatus::from_raw(status.as_raw())));
        }
        relay.listen();
        let is_apart = signals::group_of(child) != signals::group_of(process::getpid());
        let (mut owed, mut has_news) = (Vec::new(), false);
        while let Some(Caught { signal, origin }) = inbox.next() {
            was_asked_to_end |= ENDING.contains(&signal) && !signals::is_ignored(signal);
            match origin {
                _ if signal == libc::SIGCHLD => has_news = true,
                Origin::Process(sender) => relay.note(signal, sender, Recipient::Front),
                Origin::Terminal if is_apart || signal == libc::SIGHUP && leads_session() => {
                    owed.push(signal)
                }
                Origin::Terminal => {}
                _ => owed.push(signal),
            }
        }
        if let Some(status) = ended {
            return (status, was_asked_to_end);
        }
        relay.front_has_reported();
        owed.extend(relay.settled().iter().filter(|sent| sent.is_owed(is_apart)).map(|sent| sent.signal));
        owed.into_iter().for_each(|signal| signals::forward(child, signal));
        if !has_news {
            let mut awaited = vec![PollFd::new(&inbox.0, PollFlags::IN)];
            awaited.extend(relay.socket().map(|socket| PollFd::new(socket, PollFlags::IN)));
            let nap = relay
                .due()
                .and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
            let _ = poll(&mut awaited, nap.as_ref());
        }
    }
}
