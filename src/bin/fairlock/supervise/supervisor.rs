//! What the supervisor knows of the front and of the job. It reaps and passes signals on, and leaves every
//! decision about the lock to its user. Nothing here blocks.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, oneshot};

use super::caller::Caller;
use super::channel::{self, Link};
use super::job::{self, Job, Variables};
use super::message::{Phase, TicketId, ToFront, ToSupervisor};
use super::signals::{self, Caught, ENDING, Inbox, Origin, STOPPING};
use super::{Alarm, Exit, Seed, leave_streams, screen, tree};
use crate::log;

/// One sender's signal that comes again within this time is the same one: `timeout` signals its child and
/// then the group, and `pkill` finds both of our processes.
const ECHO: Duration = Duration::from_millis(100);
/// How often to look whether a front that has not answered is stopped.
const GLANCE: Duration = Duration::from_millis(50);
const LONGEST_LINE: usize = 2000;

pub struct Supervisor {
    front: Pid,
    reporter: Reporter,
    inbox: AsyncFd<Inbox>,
    alarm: Alarm,
    job: Job,
    prober: Prober,
    /// The supervisors of enclosing runs. With `kill` they send TERM and CONT to the whole tree, and the
    /// terminal's signals to a whole group.
    enclosing: Vec<i32>,
    last_signal: Option<(Caught, Instant)>,
    asked: u32,
    answered: u32,
    /// Whether the front has been told to stop along with the job.
    front_follows: bool,
    /// Whether we stopped the job, and so must also continue it.
    stop_forwarded: bool,

    pub front_gone: bool,
    /// The latest signal that asked the run to end.
    pub signal: Option<i32>,
    /// Whether such a signal came by way of fairlock, or found no job to go to.
    pub must_end_tree: bool,
    pub status: Option<ExitStatus>,
    /// Set once the tree is being killed. A stop is then our own doing, and the front must not follow it.
    pub sweeping: bool,
}

impl Supervisor {
    /// Call this inside the runtime.
    pub fn new(seed: Seed, enclosing: Vec<i32>) -> io::Result<Self> {
        let Seed { caller, front, link, inbox, alarm, job } = seed;
        let reporter = Reporter { link: Arc::new(Link::new(link)?), refresh: Arc::default() };
        let messenger = reporter.clone();
        log::divert(move |message| messenger.say(message));
        // Unwinding would release the lock under the job. Dying leaves both to the front.
        std::panic::set_hook(Box::new(|panic| {
            log::say(&format!("{panic}; please report this"));
            std::process::abort();
        }));
        Ok(Self {
            front,
            reporter,
            inbox: channel::readable(inbox)?,
            alarm,
            job,
            prober: Prober { caller, running: Arc::default() },
            enclosing,
            last_signal: None,
            asked: 0,
            answered: 0,
            front_follows: false,
            stop_forwarded: false,
            front_gone: false,
            signal: None,
            must_end_tree: false,
            status: None,
            sweeping: false,
        })
    }

    pub fn front(&self) -> i32 {
        self.front.as_raw_pid()
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    pub fn prober(&self) -> Prober {
        self.prober.clone()
    }

    pub fn has_children(&self) -> bool {
        tree::has_children()
    }

    /// Waits for a signal, a message or a child, and brings the public fields up to date. Cancel safe.
    pub async fn step(&mut self) {
        let signal = |inbox: &Inbox| inbox.next().ok_or(io::ErrorKind::WouldBlock.into());
        tokio::select! {
            biased;
            message = self.reporter.link.receive(), if !self.front_gone => match message {
                Some(ToSupervisor::Signal(caught)) => self.take(caught),
                Some(ToSupervisor::Answer(number)) => self.answered = number,
                Some(ToSupervisor::Refresh) => self.reporter.refresh.notify_one(),
                None => self.front_gone = true,
            },
            caught = self.inbox.async_io(Interest::READABLE, signal) => match caught {
                Ok(caught) if caught.signal == libc::SIGCHLD => self.reap(),
                Ok(caught) if ENDING.contains(&caught.signal) => self.take(caught),
                _ => {}
            },
        }
    }

    fn take(&mut self, caught: Caught) {
        let Caught { signal, origin } = caught;
        let enclosing = matches!(origin, Origin::Process(sender) if self.enclosing.contains(&sender));
        let to_tree = enclosing && matches!(signal, libc::SIGTERM | libc::SIGCONT);
        let to_group = origin == Origin::Terminal || (enclosing && !to_tree);
        // `timeout` and shells make a group of their own.
        let apart = signals::group_of(self.job.pid) != signals::group_of(self.front);
        let job_has_it = to_tree || (to_group && !apart);
        let forward = !job_has_it && self.status.is_none();
        if ENDING.contains(&signal) {
            self.signal = Some(signal);
            let too_late_for_job = self.status.is_some() && self.has_answered();
            self.must_end_tree |= origin != Origin::Terminal || too_late_for_job;
            if self.last_signal.is_some_and(|(last, at)| last == caught && at.elapsed() < ECHO) {
                return;
            }
            self.last_signal = Some((caught, Instant::now()));
            if forward && self.job.has_started() {
                tracing::debug!("passing signal {signal} on to the job");
                self.must_end_tree = true;
                let pass_on = if to_group { signals::send_to_group } else { signals::forward };
                pass_on(self.job.pid, signal);
            }
            return;
        }
        let stop = STOPPING.contains(&signal);
        let missed_by_fg = apart && self.front_follows && origin != Origin::Other;
        if forward && (stop || self.stop_forwarded || missed_by_fg) {
            self.stop_forwarded = stop;
            if apart {
                // With its parent in another session that group is orphaned, and heeds no stop but STOP.
                signals::send_to_group(self.job.pid, if stop { libc::SIGSTOP } else { signal });
            } else {
                signals::forward(self.job.pid, signal);
            }
        }
    }

    fn reap(&mut self) {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((pid, status))) = process::wait(options) {
            if pid == self.job.pid && self.status.is_none() {
                self.follow_job(status);
            } else if status.exited() || status.signaled() {
                let probe = self.prober.running().take_if(|(probe, _)| *probe == pid);
                probe.into_iter().for_each(|(_, verdict)| _ = verdict.send(status.exit_status() == Some(0)));
            }
        }
    }

    fn follow_job(&mut self, status: WaitStatus) {
        if let Some(signal) = status.stopping_signal() {
            if !self.sweeping {
                self.front_follows = true;
                self.reporter.link.send(&ToFront::Stopped { pid: self.job.pid.as_raw_pid(), signal });
            }
            return;
        }
        if std::mem::take(&mut self.front_follows) && process::getppid() == Some(self.front) {
            signals::send(self.front, libc::SIGCONT);
        }
        if !status.continued() {
            self.status = Some(ExitStatus::from_raw(status.as_raw()));
            if self.job.has_started() {
                self.ask(Phase::Ended);
            }
        }
    }

    fn ask(&mut self, phase: Phase) {
        self.asked += 1;
        self.reporter.link.send(&ToFront::Enter(phase, self.asked));
    }

    /// Whether every signal that the front had at the last change of phase has been seen here.
    pub fn has_answered(&self) -> bool {
        self.answered == self.asked
    }

    /// How the run ends if something has called the job off before its start.
    pub fn called_off(&self) -> Option<Exit> {
        let killed = self.front_gone.then_some(libc::SIGKILL);
        let died = self.status.map(|status| status.signal().unwrap_or(libc::SIGKILL));
        self.signal.or(killed).or(died).map(Exit::by_signal)
    }

    /// Gives the front what it needs should we be killed, and has it clear the screen and pass on its
    /// signals. Returns false if it is stopped, or the job is called off.
    pub async fn prepare_front(
        &mut self,
        kept: &[BorrowedFd<'_>],
        tickets: Vec<TicketId>,
    ) -> io::Result<bool> {
        self.asked += 1;
        let mut messages = (kept.iter().map(|&fd| (ToFront::Keep, Some(fd))))
            .chain(tickets.into_iter().map(|ticket| (ToFront::Ticket(ticket), None)))
            .chain([(ToFront::Enter(Phase::Running, self.asked), None)])
            .peekable();
        while self.called_off().is_none() {
            while let Some((message, fd)) = messages.peek() {
                match self.reporter.link.channel().send(message, *fd) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                    _ => drop(messages.next()),
                }
            }
            if self.has_answered() {
                return Ok(true);
            }
            if tokio::time::timeout(GLANCE, self.step()).await.is_err() && tree::is_stopped(self.front()) {
                break;
            }
        }
        Ok(false)
    }

    pub fn wait_again(&mut self) {
        self.ask(Phase::Waiting);
    }

    pub fn start_job(&mut self, variables: &Variables) {
        self.job.start(variables);
        leave_streams();
        tracing::debug!("started the job as process {}", self.job.pid.as_raw_pid());
    }

    /// Kills the job's own process, which needs no /proc.
    pub fn kill_job(&self) {
        if self.status.is_none() {
            signals::send(self.job.pid, libc::SIGKILL);
        }
    }

    pub fn exit(self, exit: Exit) -> ! {
        self.alarm.disarm();
        exit.now()
    }
}

/// The way to the caller's standard error.
#[derive(Clone)]
pub struct Reporter {
    link: Arc<Link>,
    refresh: Arc<Notify>,
}

impl Reporter {
    fn say(&self, message: &str) {
        let message: String = message.chars().take(LONGEST_LINE).collect();
        if !self.link.send(&ToFront::Say(message.clone())) && screen::is_writable() {
            let _ = rustix::io::write(rustix::stdio::stderr(), log::line(&message).as_bytes());
        }
    }

    /// Waits until someone is looking at the live line, and it is due.
    pub async fn line_wanted(&self) {
        self.refresh.notified().await;
    }

    pub fn show(&self, line: &str) {
        self.link.send(&ToFront::Show(line.chars().take(LONGEST_LINE).collect()));
    }
}

/// Runs readiness checks, one at a time. They need [`Supervisor::step`] to be reaped.
#[derive(Clone)]
pub struct Prober {
    caller: Caller,
    running: Arc<Mutex<Option<Probe>>>,
}

type Probe = (Pid, oneshot::Sender<bool>);

impl Prober {
    fn running(&self) -> MutexGuard<'_, Option<Probe>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the shell text succeeds. It gets neither the job's input nor its output.
    pub async fn succeeds(&self, text: &OsStr) -> io::Result<bool> {
        self.cancel();
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(text).stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
        job::restore_before_exec(&mut command, self.caller);
        let (sender, verdict) = oneshot::channel();
        *self.running() = Some((Pid::from_child(&command.spawn()?), sender));
        Ok(verdict.await.unwrap_or(false))
    }

    /// Kills a check whose answer is no longer wanted.
    pub fn cancel(&self) {
        if let Some((group, _)) = self.running().take() {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
    }
}
