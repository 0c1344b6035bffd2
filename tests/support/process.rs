//! Children and directories that do not outlive the test process, even when it is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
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

/// Starts a child that the kernel kills when this process ends.
pub fn spawn_bound(command: Command) -> Child {
    spawn_bound_by(command, Signal::KILL)
}

/// Like [`spawn_bound`], for a child that must clean up.
pub(super) fn spawn_bound_by(mut command: Command, signal: Signal) -> Child {
    let program = command.get_program().to_owned();
    let parent = rustix::process::getpid();
    // SAFETY: between fork and exec the closure makes two system calls and does not allocate.
    unsafe {
        command.pre_exec(move || {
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
