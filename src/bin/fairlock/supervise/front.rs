//! The process that the user started. It stands for the job towards the caller: it takes its signals, stops
//! when it stops and ends as it ended. If the supervisor is killed, it ends the tree before it lets go of
//! the descriptors that keep the lock.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions, getpid};

use super::message::{Phase, TicketId, ToFront, ToSupervisor};
use super::screen::Screen;
use crate::exit::Exit;
use crate::os::caller::Caller;
use crate::os::channel::Channel;
use crate::os::process::{leads_session, leave_streams};
use crate::os::signals::{self, Caught, Inbox, Mask, Origin, STOPPING};
use crate::os::tree::{self, Process, Sweep};

/// A wait that is shorter than this shows nothing.
const FIRST_REFRESH: Duration = Duration::from_millis(300);
const REFRESH: Duration = Duration::from_secs(1);

pub struct Front {
    caller: Caller,
    supervisor: Pid,
    link: Option<Channel>,
    inbox: Inbox,
    /// Children from before the run, which are no part of the job.
    strangers: Vec<Process>,
    screen: Screen,
    next_refresh: Option<Instant>,
    phase: Phase,
    kept: Vec<OwnedFd>,
    tickets: Vec<TicketId>,
    /// Whether INT came when the job was no longer there to get it.
    interrupted_late: bool,
    /// How the supervisor ended or has told us to end, or else the signal that killed it.
    status: Option<Result<Exit, i32>>,
}

/// The supervisor was killed, and the tree has ended since.
pub struct Orphaned {
    /// What a service would keep until its session expires.
    pub tickets: Vec<TicketId>,
}

impl Front {
    pub(super) fn new(
        caller: Caller,
        supervisor: Pid,
        link: Channel,
        inbox: Inbox,
        alarm: OwnedFd,
        strangers: Vec<Process>,
        live_line: bool,
    ) -> Self {
        Self {
            caller,
            supervisor,
            link: Some(link),
            inbox,
            strangers,
            screen: Screen::default(),
            next_refresh: (live_line && Screen::can_show_line()).then(|| Instant::now() + FIRST_REFRESH),
            phase: Phase::Waiting,
            kept: vec![alarm],
            tickets: Vec::new(),
            interrupted_late: false,
            status: None,
        }
    }

    /// Serves until the supervisor has ended.
    pub fn attend(mut self) -> Result<Exit, Orphaned> {
        leave_streams();
        let status = loop {
            self.sleep();
            self.take_signals();
            self.take_messages();
            match self.status {
                Some(status) => break status,
                None => self.refresh(),
            }
        };
        self.take_messages();
        self.screen.erase_line();
        let exit = match self.status.unwrap_or(status) {
            Ok(_) if self.interrupted_late => Ok(Exit::Interrupted),
            ended => ended.map_err(|signal| self.end_tree(signal)),
        };
        if exit.is_err() || self.screen.is_behind() {
            // What follows may take long, and has nothing left to protect.
            self.kept.clear();
            self.caller.mask.with([libc::SIGXFSZ]).apply();
            self.screen.finish();
        }
        exit
    }

    fn sleep(&mut self) {
        let stderr = rustix::stdio::stderr();
        let mut awaited = vec![PollFd::new(&self.inbox.0, PollFlags::IN)];
        awaited.extend(self.link.as_ref().map(|link| PollFd::new(link, PollFlags::IN)));
        awaited.extend(self.screen.is_behind().then(|| PollFd::new(&stderr, PollFlags::OUT)));
        let due = self.next_refresh.filter(|_| self.phase == Phase::Waiting);
        let nap = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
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
        self.link.iter().for_each(|link| _ = link.send(message, None));
    }

    fn take_signals(&mut self) {
        while let Some(Caught { signal, origin }) = self.inbox.next() {
            match signal {
                libc::SIGCHLD => self.reap(),
                libc::SIGCONT if origin == Origin::Process(self.supervisor.as_raw_pid()) => {}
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
            match (pid == self.supervisor && self.status.is_none(), status.stopped()) {
                // Stopped, it would let the lease run out under a running job.
                (true, true) => signals::send(pid, libc::SIGCONT),
                (true, false) => {
                    self.status = Some(match status.terminating_signal() {
                        // It blocks INT, so that was its own choice.
                        None | Some(libc::SIGINT) => Ok(Exit::like(ExitStatus::from_raw(status.as_raw()))),
                        Some(signal) => Err(signal),
                    });
                }
                (false, _) => {}
            }
        }
    }

    fn take_messages(&mut self) {
        while let Some(link) = &self.link {
            match link.receive() {
                Ok((message, fd)) => {
                    self.kept.extend(fd);
                    self.heed(message);
                }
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
            ToFront::Show(..) | ToFront::Keep => {}
            ToFront::Ticket(ticket) => self.tickets.push(ticket),
            ToFront::Enter(phase, number) => {
                self.screen.erase_line();
                self.take_signals();
                self.phase = phase;
                self.tell(&ToSupervisor::Answer(number));
            }
            ToFront::Stopped { pid, signal } if self.status.is_none() => self.stop_with(pid, signal),
            ToFront::Stopped { .. } => {}
            ToFront::Exit(exit) => self.status = Some(Ok(exit)),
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
        if self.status.is_some() || !tree::is_stopped(job) {
            signals::send(getpid(), libc::SIGCONT);
        }
        let mask = Mask::of([signal]);
        mask.unblock();
        mask.block();
        // Where no shell could continue us the kernel drops the stop, so one that was passed on must end too.
        self.tell(&ToSupervisor::Signal(Caught { signal: libc::SIGCONT, origin: Origin::Other }));
    }

    fn end_tree(&mut self, signal: i32) -> Orphaned {
        let alone = self.strangers.is_empty();
        let mut sweep = Sweep::sparing(std::mem::take(&mut self.strangers));
        // Beside strangers there are always children, and the proof is two walks that find nothing.
        let mut empty_walks = 0;
        while tree::has_children() && (alone || empty_walks < 2) {
            let found = sweep.pass();
            empty_walks = if found.is_empty() { empty_walks + 1 } else { 0 };
            sweep.complaint(&found).into_iter().for_each(|complaint| self.screen.say(&complaint));
            std::thread::sleep(sweep.pause());
            self.reap();
        }
        let outcome = if self.phase == Phase::Waiting { "the job was not started" } else { "so was the job" };
        self.screen.say(&format!("the supervisor was killed (signal {signal}); {outcome}"));
        Orphaned { tickets: std::mem::take(&mut self.tickets) }
    }
}
