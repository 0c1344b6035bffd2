//! Children and directories that do not outlive the test process, even when it is killed.

use std::fs;
use std::io;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

use super::wait_for;

type Order = (Command, mpsc::Sender<io::Result<Child>>);

/// The parent-death signal follows the thread that forked, so one that never ends does the forking.
static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (sender, orders) = mpsc::channel::<Order>();
    std::thread::spawn(move || {
        for (mut command, reply) in orders {
            let _ = reply.send(command.spawn());
        }
    });
    sender
});

/// The parent of all scratch directories, and a shell that removes it once our pipe closes.
static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("fairlock-test-").tempdir();
    let root = root.expect("create a temporary directory").keep();
    // It tries again because a dying server may still be writing.
    let sweeper = Command::new("sh")
        .args(["-c", r#"read -r _; for _ in 1 2 3; do rm -rf -- "$0"; sleep 1; done"#])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("start sh");
    (root, sweeper)
});

/// Starts a child that Linux kills when this process ends.
pub fn spawn_bound(command: Command) -> Child {
    spawn_bound_by(command, Signal::KILL)
}

/// Like [`spawn_bound`], for a child that must clean up.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(super) fn spawn_bound_by(mut command: Command, signal: Signal) -> Child {
    let program = command.get_program().to_owned();
    let parent = rustix::process::getpid();
    // SAFETY: between fork and exec the closure makes two system calls and does not allocate.
    unsafe {
        command.pre_exec(move || {
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(signal))?;
            if rustix::process::getppid() == Some(parent) {
                Ok(())
            } else {
                Err(io::ErrorKind::Interrupted.into())
            }
        });
    }
    let (reply, spawned) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    spawned.recv().expect("the spawner never ends").unwrap_or_else(|error| {
        panic!("cannot start {program:?}: {error}; scripts/setup.sh installs what the tests need")
    })
}

/// Sends a signal to a child that has not been waited for.
pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).expect("signal a child");
    if signal == Signal::STOP {
        // The other threads go on until the one that takes the signal has had its turn.
        let peek = WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | peek;
        let look = || waitid(WaitId::Pid(Pid::from_child(child)), stopped).expect("look at a child");
        wait_for("a child to stop", look);
    }
}

/// An empty directory that is removed on drop, or else when this process ends.
pub fn scratch_dir() -> TempDir {
    tempfile::Builder::new().prefix("d").tempdir_in(&SCRATCH.0).expect("create a scratch directory")
}

/// Tests may be started with signals ignored, as in the background of a script or under `perf`.
pub fn default_signals(command: &mut Command) {
    // SAFETY: `signal` is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            for signal in libc::SIGHUP..=libc::SIGSYS {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        });
    }
}

/// Sends a signal to each child of a process.
pub(super) fn signal_children(parent: u32, signal: Signal) {
    let children =
        fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).expect("list the children");
    for child in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
        let _ = rustix::process::kill_process(child, signal);
    }
}

pub(super) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(super) fn run_as(command: &mut Command, user: u32) {
    command.uid(user).gid(user);
}

pub(super) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("chmod");
}

/// Unlike a close, this wakes a thread in accept, and reaches the copy in a child that another thread is starting.
pub(super) fn stop_listening(listener: &TcpListener) {
    let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}

pub fn raise_descriptor_limit() {
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    // macOS has no hard limit, and refuses more than this.
    limit.current = limit.maximum.or(Some(10_240));
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, limit);
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_str().unwrap().into()
}

/// It is the same in every process, and never goes back.
pub fn shared_clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap()
}

/// Of this process.
pub fn processor_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Of this process.
pub fn count_threads() -> usize {
    if cfg!(target_os = "linux") {
        return fs::read_dir("/proc/self/task").unwrap().count();
    }
    let listing = Command::new("ps").args(["-M", &std::process::id().to_string()]).output().unwrap().stdout;
    String::from_utf8_lossy(&listing).lines().skip(1).count()
}

/// Of this process.
pub fn count_open_files() -> usize {
    fs::read_dir("/dev/fd").unwrap().count()
}
