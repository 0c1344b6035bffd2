//! The guard ends the work when the supervisor is killed, even if every other fairlock is killed with it.
//!
//! It waits as a shell, since `pkill` and `pidof` would find any process that runs our own program. When its input
//! ends, it runs that program again to do the work. It is the supervisor's parent and a subreaper, so it inherits the
//! whole tree.
//!
//! A shell cannot receive a descriptor, but one that is on its way through a socket stays open for as long as the
//! socket does. So what keeps the lock is sent into the *safe*, which the guard and the front hold and never read.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions, getpid, getppid, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::exit::{self, Failure};
use crate::log;
use crate::os::linux::channel::{Channel, Descriptor, MOST_DESCRIPTORS};
use crate::os::linux::process::{exit_now, pass_on_no_descriptors, wake_on_news};
use crate::os::linux::script::{self, Script};
use crate::os::linux::signals::{self, Mask};
use crate::os::linux::sweep::Sweep;
use crate::os::linux::tree;
use crate::os::linux::waker::Waker;

/// It must not have the word that `pkill -f` is given.
const WAIT: &str = r#"echo; read -r _; exec "$@""#;
const OPTION: &str = "--guard";
const OWN_DESCRIPTORS: &str = "/proc/self/fd/";
const WAKING: Duration = Duration::from_millis(30);

/// What the guard must end besides its own descendants.
#[derive(Default, Serialize, Deserialize)]
pub struct Will {
    pub script: Option<Script>,
    /// The time between TERM and KILL.
    pub grace: Duration,
}

/// Our program, which can then be run even if it is upgraded or removed.
pub fn open_program() -> Result<OwnedFd, Failure> {
    let opened = rustix::fs::open("/proc/self/exe", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    opened.map_err(|error| match error {
        Errno::NOENT => Failure::new(exit::IO, "a job's processes cannot be found without /proc; mount it"),
        _ => Failure::io("open /proc/self/exe", error),
    })
}

/// Turns this process into the guard. `lifeline` ends when the supervisor does.
pub fn stand(program: OwnedFd, safe: Channel, lifeline: UnixStream) -> ! {
    // A shell keeps ignoring what it finds ignored.
    for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGCHLD) {
        signals::set_ignored(signal, true);
    }
    Mask::of([]).apply();
    pass_on_no_descriptors();
    let prepare = || {
        process::setsid()?;
        process::chdir("/")?;
        wake_on_news(&lifeline, getpid())?;
        rustix::stdio::dup2_stdin(&lifeline)?;
        rustix::stdio::dup2_stdout(&lifeline)?;
        fcntl_setfd(&program, FdFlags::empty())?;
        fcntl_setfd(&safe, FdFlags::empty())?;
        io::Result::Ok(())
    };
    if prepare().is_ok() {
        let program = format!("{OWN_DESCRIPTORS}{}", program.as_raw_fd());
        let arguments = [OPTION.into(), safe.as_raw_fd().to_string()];
        let _ =
            Command::new("/bin/sh").args(["-c", WAIT, "guard", &program]).args(&arguments).env_clear().exec();
        // Where there is no shell, this at least has another name.
        let _ = Command::new(program).args(arguments).env_clear().exec();
    }
    exit_now(exit::IO)
}

/// Does the guard's work if this process was started for that. Otherwise it returns.
pub fn serve_if_called() {
    let words = Vec::from_iter(std::env::args_os().take(4));
    let [program, option, safe] = &words[..] else { return };
    if option != OPTION || !program.as_encoded_bytes().starts_with(OWN_DESCRIPTORS.as_bytes()) {
        return;
    }
    let Some(safe) = safe.to_str().and_then(|number| number.parse().ok()) else { return };
    // SAFETY: `stand` left this descriptor open for us, and nothing else here owns it.
    let safe = Channel(unsafe { OwnedFd::from_raw_fd(safe) });
    // If a shell has done this before us, both return at once.
    let _ = io::stdout().write_all(b"\n");
    let _ = io::stdin().read_to_end(&mut Vec::new());

    let waker = Waker::new(WAKING);
    let stay_awake = || waker.iter().for_each(Waker::wind);
    let mut sweep = Sweep::begin();
    while has_live_children() {
        sweep.pass_descendants(&[]);
        stay_awake();
        sweep.sleep();
    }
    if let Ok(Will { script: Some(script), grace }) = safe.peek() {
        end_script(script, grace, stay_awake);
    }
    exit_now(exit::LOST)
}

fn has_live_children() -> bool {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    tree::has_children()
}

fn end_script(mut script: Script, grace: Duration, stay_awake: impl Fn()) {
    let began = Instant::now();
    script.process().tell(&log::line("the keeper of the lock was killed; ending the job"));
    if !grace.is_zero() {
        script.terminate();
    }
    while began.elapsed() < grace && !script.has_ended() {
        stay_awake();
        std::thread::sleep(script::GLANCE);
    }
    let mut sweep = Sweep::begin();
    while !script.has_ended() {
        script.kill(&mut sweep);
        stay_awake();
        sweep.sleep();
    }
    script.unmark();
}

/// The guard, as the supervisor sees it. Dropping this dismisses it.
pub struct Guard {
    pid: Pid,
    /// The other end of the safe.
    slot: Channel,
}

impl Guard {
    pub fn new(pid: Pid, slot: Channel) -> Self {
        Self { pid, slot }
    }

    /// Call this once, just before the work starts. The descriptors stay open until the work has ended.
    pub fn entrust(&self, will: &Will, descriptors: &[Descriptor]) -> io::Result<()> {
        // What is in the safes of all the user's runs counts towards this limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let mut batches = descriptors.chunks(MOST_DESCRIPTORS);
        self.slot.send(will, batches.next().unwrap_or_default())?;
        batches.try_for_each(|batch| self.slot.send(&(), batch))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Its id can be another's only once it has ceased to be our parent.
        if getppid() == Some(self.pid) {
            signals::send(self.pid, libc::SIGKILL);
        }
    }
}
