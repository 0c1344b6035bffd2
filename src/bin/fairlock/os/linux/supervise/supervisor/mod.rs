//! What the supervisor knows of the front and of the job. It reaps and passes signals on, and leaves every
//! decision about the lock to its user. Nothing here blocks.

mod passing;

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::gate::Gate;
use super::guard::{Guard, Will};
use super::message::{Phase, TicketId, ToFront, ToSupervisor};
use super::probe::Prober;
use super::reporter::Reporter;
use crate::exit::{Exit, Failure};
use crate::job::Variables;
use crate::log;
use crate::os::linux::caller::Caller;
use crate::os::linux::channel::{self, Channel, Descriptor, Link};
use crate::os::linux::process::{DeathAlarm, end, exit_by_signal, leave_all_descriptors, leave_streams};
use crate::os::linux::relay::{Recipient, Relay, Sending};
use crate::os::linux::signals::{self, Caught, Inbox, Origin};
use crate::os::linux::sweep::Sweep;
use crate::os::linux::tree;
use crate::os::linux::waker::Waker;

/// How often to look whether a front that has not answered is stopped.
const GLANCE: Duration = Duration::from_millis(50);
/// How soon a waiting supervisor that is stopped goes on. It wakes this often in any case.
const WAKING: Duration = Duration::from_secs(5);
/// How long the processes of a job that never started get to disappear.
const CLEARING: Duration = Duration::from_secs(1);

/// The supervisor's side of the fork, before it has a runtime.
pub struct Forked {
    pub(super) caller: Caller,
    pub(super) front: Pid,
    pub(super) link: Channel,
    pub(super) inbox: Inbox,
    pub(super) alarm: DeathAlarm,
    pub(super) guard: Guard,
    pub(super) lifeline: UnixStream,
    pub(super) job: Gate,
    pub(super) relay: Relay,
}

pub struct Supervisor {
    front: Pid,
    reporter: Reporter,
    inbox: AsyncFd<Inbox>,
    alarm: DeathAlarm,
    guard: Option<Guard>,
    /// It has a line once the guard is on watch, and ends if that dies.
    lifeline: AsyncFd<UnixStream>,
    is_guarded: bool,
    waker: Waker,
    job: Gate,
    relay: Relay,
    witness_news: Option<AsyncFd<UnixStream>>,
    prober: Prober,
    /// The supervisors of enclosing runs. With `kill` they send TERM and CONT to the whole tree, and the
    /// terminal's signals to a whole group.
    enclosing: Vec<i32>,
    /// The latest TERM that someone sent to more than fairlock.
    wide_term: Option<Sending>,
    /// When an enclosing run last saw to it that the whole tree has had TERM.
    tree_term: Option<Instant>,
    /// The latest signal of job control that came while we held the tree still.
    deferred: Option<(i32, Origin)>,
    asked: u32,
    answered: u32,
    /// Whether the front has been told to stop along with the job.
    front_follows: bool,
    /// Whether we stopped the job, and so must also continue it.
    stop_forwarded: bool,

    pub(super) front_gone: bool,
    pub(super) guard_gone: bool,
    /// The latest signal that asked the run to end.
    pub(super) signal: Option<i32>,
    /// Whether such a signal came by way of fairlock, or found no job to go to.
    pub(super) must_end_tree: bool,
    /// Whether such a signal has reached the job, or may have.
    pub(super) was_job_asked_to_end: bool,
    /// Whether the witness must outlive the job, to tell of that.
    pub(super) needs_witness: bool,
    pub(super) status: Option<ExitStatus>,
    /// Set while the tree is paused or being killed. A stop is then our own doing, which the front must not
    /// follow or undo.
    pub(super) holds_tree_still: bool,
}

impl Supervisor {
    /// Call this inside the runtime.
    pub fn new(forked: Forked, enclosing: Vec<i32>) -> io::Result<Self> {
        let Forked { caller, front, link, inbox, alarm, guard, lifeline, job, relay } = forked;
        lifeline.set_nonblocking(true)?;
        let reporter =
            Reporter { link: Arc::new(Link::new(link)?), refresh: Arc::default(), script: Arc::default() };
        let messenger = reporter.clone();
        log::divert(move |message| messenger.say(message));
        // Unwinding would release the lock under the job. Dying leaves both to the guard.
        std::panic::set_hook(Box::new(|panic| {
            log::say(&format!("{panic}; please report this"));
            std::process::abort();
        }));
        Ok(Self {
            front,
            reporter,
            inbox: channel::readable(inbox)?,
            alarm,
            guard: Some(guard),
            lifeline: channel::readable(lifeline)?,
            is_guarded: false,
            waker: Waker::new(WAKING)?,
            job,
            witness_news: relay.socket().map(|socket| channel::readable(socket.try_clone()?)).transpose()?,
            relay,
            prober: Prober::new(caller),
            enclosing,
            wide_term: None,
            tree_term: None,
            deferred: None,
            asked: 0,
            answered: 0,
            front_follows: false,
            stop_forwarded: false,
            front_gone: false,
            guard_gone: false,
            signal: None,
            must_end_tree: false,
            was_job_asked_to_end: false,
            needs_witness: false,
            status: None,
            holds_tree_still: false,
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

    /// Sets how soon we go on if we are stopped. With `None` we stay stopped.
    pub fn wake_within(&mut self, time: Option<Duration>) {
        self.waker.set_period(time.unwrap_or_default());
    }

    /// Waits for a signal, a message or a child, and brings the fields up to date. Cancel safe.
    pub(super) async fn step(&mut self) {
        let signal = |inbox: &Inbox| inbox.next().ok_or(io::ErrorKind::WouldBlock.into());
        let news = self
            .witness_news
            .as_ref()
            .map(|news| async { news.readable().await.map(|mut news| news.clear_ready()) });
        let due = self.relay.due().map(|due| tokio::time::sleep_until(due.into()));
        let line = |mut lifeline: &UnixStream| io::Read::read(&mut lifeline, &mut [0; 8]);
        let has_guard = self.guard.is_some() && !self.guard_gone;
        tokio::select! {
            biased;
            message = self.reporter.link.receive(), if !self.front_gone => match message {
                Some(ToSupervisor::Signal(caught)) => self.take(caught, Recipient::Front),
                Some(ToSupervisor::Answer(number)) => self.answered = number,
                Some(ToSupervisor::Refresh) => self.reporter.refresh.notify_one(),
                None => self.front_gone = true,
            },
            caught = self.inbox.async_io(Interest::READABLE, signal) => match caught {
                Ok(Caught { signal: libc::SIGCHLD, .. }) => self.reap(),
                Ok(Caught { signal: libc::SIGCONT, .. }) => self.waker.wind(),
                Ok(caught) if signals::is_for_program(caught.signal) => self.take(caught, Recipient::Supervisor),
                _ => {}
            },
            read = self.lifeline.async_io(Interest::READABLE, line), if has_guard => match read {
                Ok(1..) => self.is_guarded = true,
                _ => self.guard_gone = true,
            },
            Some(_) = OptionFuture::from(news) => {}
            Some(()) = OptionFuture::from(due) => {}
        }
        self.relay_signals();
    }

    fn reap(&mut self) {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((pid, status))) = process::wait(options) {
            if pid == self.job.pid && self.status.is_none() {
                self.follow_job(status);
            } else {
                self.relay.follow(pid, status);
                self.prober.follow(pid, status);
            }
        }
        self.kill_lone_witness();
    }

    /// Lets the witness go as soon as nothing else is left.
    pub(super) fn spare_witness(&mut self) {
        if std::mem::take(&mut self.needs_witness) {
            self.kill_lone_witness();
        }
    }

    fn kill_lone_witness(&self) {
        let is_spare = self.status.is_some() && !self.needs_witness && self.relay.socket().is_some();
        if is_spare && tree::count_children() <= 1 {
            self.relay.kill_witness();
        }
    }

    fn follow_job(&mut self, status: WaitStatus) {
        if let Some(signal) = status.stopping_signal() {
            if !self.holds_tree_still {
                self.front_follows = true;
                self.reporter.link.send(&ToFront::Stopped { pid: self.job.pid.as_raw_pid(), signal });
            }
            return;
        }
        if std::mem::take(&mut self.front_follows) && !self.front_gone {
            signals::send(self.front, libc::SIGCONT);
        }
        if !status.continued() {
            self.status = Some(ExitStatus::from_raw(status.as_raw()));
            if status.terminating_signal() == Some(libc::SIGTERM) {
                self.relay.expect(libc::SIGTERM);
            }
            if self.job.has_started {
                self.job.complaint().into_iter().for_each(|complaint| log::say(&complaint));
                self.ask(Phase::Ended);
            }
        }
    }

    fn ask(&mut self, phase: Phase) {
        self.asked += 1;
        self.reporter.link.send(&ToFront::Enter(phase, self.asked));
    }

    /// Whether every signal that the front had at the last change of phase has been seen here.
    pub(super) fn has_answered(&self) -> bool {
        self.answered == self.asked
    }

    /// How the run ends if something has called the job off before its start.
    pub fn called_off(&self) -> Option<Exit> {
        let killed = (self.front_gone || self.guard_gone).then_some(libc::SIGKILL);
        let died = self.status.map(|status| status.signal().unwrap_or(libc::SIGKILL));
        self.signal.or(killed).or(died).map(exit_by_signal)
    }

    /// Resolves when that has happened. Cancel safe.
    pub async fn until_called_off(&mut self) -> Exit {
        loop {
            match self.called_off() {
                Some(exit) => return exit,
                None => self.step().await,
            }
        }
    }

    /// Resolves when one comes that asks the run to end. Cancel safe.
    pub async fn next_signal(&mut self) {
        self.signal = None;
        while self.signal.is_none() {
            self.step().await;
        }
    }

    /// Gives the front the tickets to remove should we be killed, has it clear the screen and pass on its signals,
    /// and waits for the guard. Returns false if the front is stopped, or the job is called off.
    pub async fn prepare(&mut self, tickets: Vec<TicketId>) -> io::Result<bool> {
        self.asked += 1;
        let entering = ToFront::Enter(Phase::Running, self.asked);
        let mut messages = tickets.into_iter().map(ToFront::Ticket).chain([entering]).peekable();
        while self.called_off().is_none() {
            while let Some(message) = messages.peek() {
                match self.reporter.link.channel().send(message, &[]) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                    _ => drop(messages.next()),
                }
            }
            if self.has_answered() && self.is_guarded {
                return Ok(true);
            }
            if tokio::time::timeout(GLANCE, self.step()).await.is_err() && tree::is_stopped(self.front()) {
                break;
            }
        }
        Ok(false)
    }

    pub(super) fn entrust(&self, will: &Will, descriptors: Vec<Descriptor>) -> Result<(), Failure> {
        let entrusted = self.guard.iter().try_for_each(|guard| guard.entrust(will, &descriptors));
        entrusted.map_err(|error| Failure::io("share the lock with the guard", error))
    }

    /// Call this once no work is left to end.
    pub fn dismiss_guard(&mut self) {
        self.guard = None;
    }

    pub fn wait_again(&mut self) {
        self.ask(Phase::Waiting);
    }

    pub(super) fn start_job(&mut self, variables: &Variables) {
        self.job.start(variables);
        leave_streams();
        tracing::debug!("started the job as process {}", self.job.pid.as_raw_pid());
    }

    /// Ends the process that would have become the job, the witness, and any readiness check.
    pub async fn clear_up(&mut self) {
        // A sweep stops them first, and they would stay so if we were killed before the guard is on watch.
        self.prober.cancel();
        self.relay.kill_witness();
        if self.status.is_none() {
            signals::send(self.job.pid, libc::SIGKILL);
        }
        let mut sweep = Sweep::begin();
        let clear = async {
            while tree::has_children() {
                if sweep.is_due() {
                    sweep.pass_descendants(&[]);
                }
                let _ = tokio::time::timeout_at(sweep.next_pass().into(), self.step()).await;
            }
        };
        let _ = tokio::time::timeout(CLEARING, clear).await;
    }

    /// Has the front end the run, and lets go of all that the caller could wait on.
    pub fn detach(&mut self, exit: Exit) -> bool {
        self.alarm.disarm();
        self.relay.finish();
        fairlock::flush_events();
        let is_told = self.reporter.link.send(&ToFront::Exit(exit)) || self.front_gone;
        if is_told {
            leave_all_descriptors();
        }
        is_told
    }

    pub fn exit(mut self, exit: Exit) -> ! {
        self.alarm.disarm();
        self.dismiss_guard();
        self.relay.finish();
        end(exit)
    }
}
