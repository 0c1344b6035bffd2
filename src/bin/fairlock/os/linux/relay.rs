//! Decides whether a signal that came to fairlock must be passed on, or has reached the job already.
//!
//! Nothing in a signal says whether it went to one process, to the group, or to every process. So a witness
//! stands beside the job, with the same parent and group, and what reaches it has reached the job. It is a
//! shell, since `pkill` and `pidof` would find any process that runs our own program.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use super::{procfs, signals};

/// How long after one process the others may get their copies. `timeout` and systemd begin with the front.
const SPREAD: Duration = Duration::from_millis(100);
/// The same, for as long as the sender or the witness has not gone back to sleep.
const LONGEST_SPREAD: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(10);

/// Prints the number of each signal, until its input ends.
const WITNESS: &str = r#"cd /; trap "" TSTP TTIN TTOU; for s do trap "echo $s; t=1" $s; done; while read x || [ "$t" ]; do t=; done"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recipient {
    /// The process that the user started.
    Front,
    Supervisor,
}

/// The copies of one signal.
pub struct Sending {
    pub signal: i32,
    sender: Option<i32>,
    began: Instant,
    due: Instant,
    front: bool,
    supervisor: bool,
    witness: bool,
    /// Whether the front may have copies that it has yet to report.
    is_open: bool,
}

impl Sending {
    /// Whether it has reached a process of the job. `is_apart` says that that one has left the front's group.
    pub fn has_reached(&self, is_apart: bool) -> bool {
        self.witness && (self.supervisor || !is_apart)
    }

    pub fn is_owed(&self, is_apart: bool) -> bool {
        self.has_reached_fairlock() && !self.has_reached(is_apart)
    }

    pub fn has_reached_fairlock(&self) -> bool {
        self.front || self.supervisor
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }
}

pub struct Relay {
    witness: Option<Pid>,
    socket: UnixStream,
    has_hung_up: bool,
    unread: Vec<u8>,
    sendings: Vec<Sending>,
}

impl Relay {
    /// Gives what starts the witness. Call that once the job's process exists, or the witness could see a
    /// signal that the job never had. Where there is no shell there is no witness, and every signal is passed on.
    pub fn prepare() -> io::Result<impl FnOnce() -> Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let shell = ["/bin/sh", "-c", WITNESS, "witness"].map(String::from).into_iter();
        Ok(move || {
            let numbers = signals::for_programs().map(|signal| signal.to_string());
            let witness = signals::start_hearing_all(shell.chain(numbers), theirs.as_fd());
            Self { witness, socket, has_hung_up: false, unread: Vec::new(), sendings: Vec::new() }
        })
    }

    pub fn witness(&self) -> Option<Pid> {
        self.witness
    }

    /// Whether its silence proves nothing, because there is none or it has not had its turn to run.
    pub fn may_have_missed(&self) -> bool {
        self.witness
            .and_then(|witness| procfs::stat(witness.as_raw_pid()))
            .is_none_or(|stat| stat.state != b'S')
    }

    /// Readable when there is something to [`listen`](Self::listen) to.
    pub fn socket(&self) -> Option<&UnixStream> {
        self.witness.filter(|_| !self.has_hung_up).map(|_| &self.socket)
    }

    fn begin(&mut self, signal: i32) -> &mut Sending {
        let (began, [front, supervisor, witness, is_open]) = (Instant::now(), [false; 4]);
        let due = began + if self.witness.is_some() { SPREAD } else { GLANCE };
        self.sendings.push_mut(Sending {
            signal,
            sender: None,
            began,
            due,
            front,
            supervisor,
            witness,
            is_open,
        })
    }

    /// Allows time for copies of a signal that has ended the job.
    pub fn expect(&mut self, signal: i32) {
        self.begin(signal);
    }

    pub fn note(&mut self, signal: i32, sender: i32, recipient: Recipient) {
        let lacks_it = |sending: &Sending| match recipient {
            Recipient::Front => !sending.front || sending.is_open,
            Recipient::Supervisor => !sending.supervisor,
        };
        let sending =
            match self.sendings.iter().position(|sending| sending.signal == signal && lacks_it(sending)) {
                Some(index) => &mut self.sendings[index],
                None => self.begin(signal),
            };
        sending.sender = Some(sender);
        sending.front |= recipient == Recipient::Front;
        sending.supervisor |= recipient == Recipient::Supervisor;
        // A shell can sleep on a signal that came just as it lay down.
        let _ = self.socket.write(b"\n");
    }

    /// Takes in what the witness has seen. If there is news, have the front report its signals, and then call
    /// [`front_has_reported`](Self::front_has_reported).
    pub fn listen(&mut self) -> bool {
        let read = self.socket.read_to_end(&mut self.unread);
        self.has_hung_up = !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<_> = self.unread.drain(..whole).collect();
        String::from_utf8_lossy(&lines)
            .lines()
            .flat_map(str::parse)
            .for_each(|signal| self.witnessed(signal));
        whole > 0
    }

    fn witnessed(&mut self, signal: i32) {
        let earlier: Vec<_> =
            self.sendings.extract_if(.., |sending| sending.signal == signal && !sending.witness).collect();
        let sending = self.begin(signal);
        (sending.witness, sending.is_open) = (true, true);
        sending.front = earlier.iter().any(|earlier| earlier.front);
        sending.supervisor = earlier.iter().any(|earlier| earlier.supervisor);
    }

    pub fn front_has_reported(&mut self) {
        self.sendings.iter_mut().for_each(|sending| sending.is_open = false);
    }

    /// Heeds the news of a child, if that is the witness.
    pub fn follow(&mut self, child: Pid, status: WaitStatus) {
        if self.witness == Some(child) && (status.exited() || status.signaled()) {
            // The signal came before the shell had set its traps.
            status.terminating_signal().into_iter().for_each(|signal| self.witnessed(signal));
            self.witness = None;
        }
    }

    /// When to call [`settled`](Self::settled).
    pub fn due(&self) -> Option<Instant> {
        let waits_for_front = |sending: &&Sending| sending.is_open && sending.age() > LONGEST_SPREAD;
        self.sendings.iter().filter(|sending| !waits_for_front(sending)).map(|sending| sending.due).min()
    }

    /// The signals of which no more copies are to be expected. Pass on those that are owed.
    pub fn settled(&mut self) -> Vec<Sending> {
        let now = Instant::now();
        for sending in self.sendings.iter_mut().filter(|sending| sending.due <= now) {
            let mut parties = sending.sender.into_iter().chain(self.witness.map(Pid::as_raw_pid));
            let is_spreading = sending.age() < LONGEST_SPREAD && parties.any(procfs::is_busy);
            if sending.is_open || is_spreading || rustix::io::ioctl_fionread(&self.socket) != Ok(0) {
                sending.due = now + GLANCE;
            }
        }
        self.sendings.extract_if(.., |sending| sending.due <= now).collect()
    }

    pub fn kill_witness(&self) {
        self.witness.into_iter().for_each(|witness| signals::send(witness, libc::SIGKILL));
    }

    /// Leaves no process behind.
    pub fn finish(&mut self) {
        self.kill_witness();
        self.witness.take().into_iter().for_each(|witness| _ = waitpid(Some(witness), WaitOptions::empty()));
    }
}
