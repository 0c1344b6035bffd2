//! The process that the user started. It stands for the job towards the caller: it takes its signals, stops
//! when it stops and ends as it ended. If the supervisor and the guard are killed, it ends the tree before it
//! lets go of the descriptors that keep the lock.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions, getpid};

use super::message::{Phase, TicketId, ToFront, ToSupervisor};
use crate::exit::{self, Exit};
use crate::os::linux::caller::Caller;
use crate::os::linux::channel::{Channel, is_ready};
use crate::os::linux::process::{exit_like, leads_session, leave_streams};
use crate::os::linux::procfs::Process;
use crate::os::linux::signals::{self, Caught, Inbox, Mask, Origin, STOPPING};
use crate::os::linux::sweep::Sweep;
use crate::os::linux::tree;
use crate::os::screen::Screen;

/// A wait that is shorter than this shows nothing.
const FIRST_REFRESH: Duration = Duration::from_millis(300);
const REFRESH: Duration = Duration::from_secs(1);
/// How often to look at what the guard has yet to kill.
const LOOK: Duration = Duration::from_millis(500);

pub struct Front {
    caller: Caller,
    /// Until it has been reaped. The supervisor is our child only from then on.
    guard: Option<Pid>,
    supervisor: i32,
    link: Option<Channel>,
    inbox: Inbox,
    /// Children from before the run, which are no part of the job.
    strangers: Vec<Process>,
    screen: Screen,
    next_refresh: Option<Instant>,
    phase: Phase,
    kept: Option<Kept>,
    tickets: Vec<TicketId>,
    /// Whether INT came when the job was no longer there to get it.
    interrupted_late: bool,
    /// The guard's own exit code, which is of use only if it could start no supervisor.
    guard_code: Option<u8>,
    fate: Option<Fate>,
    /// Begun when the supervisor has hung up.
    sweep: Option<Sweep>,
}

/// What the front holds open in case the supervisor is killed.
pub(super) struct Kept {
    /// Its hang-up continues us.
    pub alarm: OwnedFd,
    /// See [`super::guard`].
    pub _safe: Channel,
}

/// What has become of the supervisor.
#[derive(Clone, Copy)]
enum Fate {
    /// It has ended like this, or has told us to.
    Ended(Exit),
    Killed,
}

/// The supervisor was killed, and the tree has ended since.
pub struct Orphaned {
    /// What a service would keep until its session expires.
    pub tickets: Vec<TicketId>,
}

impl Front {
    pub(super) fn new(
        caller: Caller,
        guard: Pid,
        link: Channel,
        inbox: Inbox,
        kept: Kept,
        strangers: Vec<Process>,
        live_line: bool,
    ) -> Self {
        Self {
            caller,
            guard: Some(guard),
            supervisor: 0,
            link: Some(link),
            inbox,
            strangers,
            screen: Screen::new(),
            next_refresh: (live_line && Screen::can_show_line()).then(|| Instant::now() + FIRST_REFRESH),
            phase: Phase::Waiting,
            kept: Some(kept),
            tickets: Vec::new(),
            interrupted_late: false,
            guard_code: None,
            fate: None,
            sweep: None,
        }
    }

    /// Serves until the supervisor has ended.
    pub fn attend(mut self) -> Result<Exit, Orphaned> {
        leave_streams();
        self.await_supervisor();
        while self.fate.is_none() {
            self.sleep();
            self.take_signals();
            self.take_messages();
            self.refresh();
            self.look_at_sweep();
        }
        self.take_messages();
        self.screen.erase_line();
        let exit = match self.fate {
            Some(Fate::Ended(_)) if self.interrupted_late => Ok(Exit::Interrupted),
            Some(Fate::Ended(exit)) => Ok(exit),
            _ if self.supervisor == 0 => Ok(Exit::Code(self.guard_code.unwrap_or(exit::LOST))),
            _ => Err(self.end_tree()),
        };
        if exit.is_err() || self.screen.is_behind() {
            // What follows may take long, and has nothing left to protect.
            self.kept = None;
            self.caller.mask.with([libc::SIGXFSZ]).apply();
            self.screen.finish();
        }
        exit
    }

    fn await_supervisor(&mut self) {
        while let Some(link) = &self.link {
            let _ = poll(&mut [PollFd::new(link, PollFlags::IN)], None);
            match link.receive() {
                Ok((pid, _)) => return self.supervisor = pid,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.link = None,
            }
        }
    }

    fn sleep(&mut self) {
        let stderr = rustix::stdio::stderr();
        let mut awaited = vec![PollFd::new(&self.inbox.0, PollFlags::IN)];
        awaited.extend(self.link.as_ref().map(|link| PollFd::new(link, PollFlags::IN)));
        awaited.extend(self.screen.is_behind().then(|| PollFd::new(&stderr, PollFlags::OUT)));
        let due = self.next_refresh.filter(|_| self.phase == Phase::Waiting);
        let nap = due.map(|due| due.saturating_duration_since(Instant::now()));
        let nap = if self.link.is_none() { Some(LOOK) } else { nap };
        let nap = nap.and_then(|nap| Timespec::try_from(nap).ok());
        let _ = poll(&mut awaited, nap.as_ref());
        self.screen.catch_up();
    }

    fn refresh(&mut self) {
        if self.phase == Phase::Waiting && self.next_refresh.is_some_and(|due| due <= Instant::now()) {
            self.next_refresh = Some(Instant::now() + REFRESH);
            if Screen::is_ours() {
                self.tell(&ToSupervisor::Refresh);
            }
        }
    }

    fn tell(&self, message: &ToSupervisor) {
        self.link.iter().for_each(|link| _ = link.send(message, &[]));
    }

    fn take_signals(&mut self) {
        while let Some(Caught { signal, origin }) = self.inbox.next() {
            match signal {
                libc::SIGCHLD => self.reap(),
                libc::SIGCONT if origin == Origin::Process(self.supervisor) => {}
                _ => {
                    // A terminal that hangs up tells the leader of its session, and nobody else.
                    let hung_up = (signal, origin) == (libc::SIGHUP, Origin::Terminal);
                    let origin = if hung_up && leads_session() { Origin::Other } else { origin };
                    self.interrupted_late |=
                        signal == libc::SIGINT && self.phase == Phase::Ended && !signals::is_ignored(signal);
                    self.tell(&ToSupervisor::Signal(Caught { signal, origin }));
                }
            }
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let is_guard = self.guard == Some(pid);
            let is_supervisor = pid.as_raw_pid() == self.supervisor && self.fate.is_none();
            if status.stopped() {
                if is_guard || is_supervisor {
                    signals::send(pid, libc::SIGCONT);
                }
            } else if is_guard {
                self.guard = None;
                self.guard_code = status.exit_status().map(|code| code as u8);
            } else if is_supervisor {
                self.fate = Some(match status.terminating_signal() {
                    // It blocks INT, so that was its own choice.
                    None | Some(libc::SIGINT) => {
                        Fate::Ended(exit_like(ExitStatus::from_raw(status.as_raw())))
                    }
                    Some(_) => Fate::Killed,
                });
            }
        }
        // A supervisor that ends by choice dismisses its guard first, so only a killed one is the guard's to reap.
        if self.guard.is_none() && !Pid::from_raw(self.supervisor).is_some_and(tree::is_child) {
            self.fate.get_or_insert(Fate::Killed);
        }
    }

    /// The guard has no way to say that it is stuck.
    fn look_at_sweep(&mut self) {
        if self.link.is_some() || self.fate.is_some() || self.phase == Phase::Waiting {
            return;
        }
        let Some(sweep) = &mut self.sweep else { return self.sweep = Some(Sweep::begin()) };
        let mut found = tree::walk(&self.strangers, drop);
        found.retain(|process| Pid::from_raw(process.pid) != self.guard);
        if let Some(complaint) = sweep.complaint(&found).filter(|_| !found.is_empty()) {
            self.screen.say(&complaint);
        }
    }

    fn take_messages(&mut self) {
        while let Some(link) = &self.link {
            match link.receive() {
                Ok((message, _)) => self.heed(message),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.link = None,
            }
        }
    }

    fn heed(&mut self, message: ToFront) {
        match message {
            ToFront::Say(message) => self.screen.say(&message),
            ToFront::Show(forms, details) if self.phase == Phase::Waiting => {
                self.screen.show_line(&forms, &details)
            }
            ToFront::Show(..) => {}
            ToFront::Ticket(ticket) => self.tickets.push(ticket),
            ToFront::LeaveTickets => self.tickets.clear(),
            ToFront::Enter(phase, number) => {
                self.screen.erase_line();
                self.take_signals();
                self.phase = phase;
                self.tell(&ToSupervisor::Answer(number));
            }
            ToFront::Stopped { pid, signal } if self.fate.is_none() => self.stop_with(pid, signal),
            ToFront::Stopped { .. } => {}
            ToFront::Exit(exit) => self.fate = Some(Fate::Ended(exit)),
        }
    }

    /// A shell sees only us stop. Following the job, rather than the key, lets the job put the terminal in
    /// order first.
    fn stop_with(&mut self, job: i32, signal: i32) {
        self.screen.erase_line();
        self.take_signals();
        let signal = if STOPPING.contains(&signal) { signal } else { libc::SIGTSTP };
        // The signal is pending before we look, and CONT cancels it. So we cannot stay stopped after the job
        // has gone on, or the supervisor has died.
        signals::send(getpid(), signal);
        self.reap();
        if self.fate.is_some() || self.has_alarm_rung() || !tree::is_stopped(job) {
            signals::send(getpid(), libc::SIGCONT);
        }
        let mask = Mask::of([signal]);
        mask.unblock();
        mask.block();
        // Where no shell could continue us the kernel drops the stop, so one that was passed on must end too.
        self.tell(&ToSupervisor::Signal(Caught { signal: libc::SIGCONT, origin: Origin::Other }));
    }

    /// It rings before the supervisor and its job can be seen to have died.
    fn has_alarm_rung(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| is_ready(&kept.alarm, PollFlags::IN))
    }

    fn end_tree(&mut self) -> Orphaned {
        let mut sweep = self.sweep.take().unwrap_or_else(Sweep::begin);
        // Beside strangers there are always children, and the proof is two walks that find nothing.
        let mut empty_walks = 0;
        while tree::has_children() && (self.strangers.is_empty() || empty_walks < 2) {
            let found = sweep.pass_descendants(&self.strangers);
            empty_walks = if found.is_empty() { empty_walks + 1 } else { 0 };
            if let Some(complaint) = sweep.complaint(&found) {
                self.screen.say(&complaint);
            }
            sweep.sleep();
            self.reap();
        }
        let outcome = if self.phase == Phase::Waiting { "the job was not started" } else { "so was the job" };
        self.screen.say(&format!("the supervisor was killed; {outcome}"));
        Orphaned { tickets: std::mem::take(&mut self.tickets) }
    }
}
