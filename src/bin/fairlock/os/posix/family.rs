//! A command and what it starts: its process group, and what can be found below that.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use futures_util::future::OptionFuture;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

use super::arrivals::Arrivals;
use super::groups::Groups;
use super::job_control::{self, JobControl};
pub use crate::os::unix::ending::may_have_been_killed;
use crate::os::unix::mask::ENDING;

/// The guard runs under a shell, which `pkill fairlock` does not find. The first line of input is the job's group.
const GUARD: &str = r#"trap '' HUP INT QUIT TERM
read -r group || exit
# Nothing stays stopped in our own group, and nothing outlives us there.
(while sleep 0.5 && kill -0 $$; do kill -s CONT 0; done) >/dev/null 2>&1 &
trap 'kill -s KILL 0' EXIT
"$PROGRAM" "$1" "$group" && exit
# It was killed, and has taken its deadline with it. With no input, the next one ends the job at once.
for _ in 1 2; do "$PROGRAM" "$1" "$group" </dev/null && exit; done
# The program cannot be run, so nothing would keep a deadline.
while kill -s KILL -- "-$group"; do sleep 0.1; done"#;
const STAND_IN: &str = "trap '' HUP INT QUIT TERM; while read -r _; do :; done";

#[derive(Default)]
pub struct Family {
    command: Option<Started>,
    groups: Groups,
    control: Option<JobControl>,
}

struct Started {
    pid: Pid,
    status: Option<ExitStatus>,
    child_news: Arrivals,
}

impl Family {
    pub fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    /// Starts `program` as this family's guard, with a pipe for input.
    pub fn start_guard(&self, program: &Path, option: &str, output: Stdio) -> io::Result<Child> {
        // The shell would find that out only after the job has started, and kill it.
        if !program.try_exists()? {
            return Err(io::Error::other("this program's file has been removed since it was started"));
        }
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", GUARD, "guard", option])
            .env_clear()
            .env("PATH", "/bin:/usr/bin")
            .env("PROGRAM", program);
        command.current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(output).stderr(stand_in()?).spawn()
    }

    /// In the guard, the family that it was started for.
    pub fn of_guard() -> Option<Self> {
        std::env::var_os("PROGRAM")?;
        let group = std::env::args().nth(2)?.parse().ok().filter(|&group| group > 1)?;
        Some(Self { groups: Groups::from(Pid::from_raw(group)?), ..Self::default() })
    }

    /// Has the command stop and go on with us, and have the terminal when it wants that. Call it before the start.
    pub fn share_terminal(&mut self) -> io::Result<()> {
        self.control = Some(JobControl::begin()?);
        Ok(())
    }

    /// Call it inside the runtime. The `guard` knows of the command before that runs.
    pub fn start(&mut self, command: &mut Command, guard: &ChildStdin) -> io::Result<()> {
        let child_news = Arrivals::of(libc::SIGCHLD)?;
        let guard = guard.as_raw_fd();
        // SAFETY: the descriptor is open during the spawn, and the closure makes two system calls and does not allocate.
        unsafe { command.pre_exec(move || tell_own_pid(BorrowedFd::borrow_raw(guard))) };
        let pid = Pid::from_child(&command.process_group(0).spawn()?);
        self.command = Some(Started { pid, status: None, child_news });
        self.groups = Groups::from(pid);
        Ok(())
    }

    /// How the command itself has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        self.command.as_ref()?.status
    }

    /// Resolves when that may have changed. Cancel safe.
    pub async fn changed(&mut self) {
        let Some(command) = self.command.as_mut().filter(|command| command.status.is_none()) else {
            return std::future::pending().await;
        };
        tokio::select! {
            () = command.child_news.next() => {}
            Some(()) = OptionFuture::from(self.control.as_ref().map(|control| control.serve(command.pid))) => {}
        }
        let Ok(Some((_, news))) = waitpid(Some(command.pid), WaitOptions::NOHANG | WaitOptions::UNTRACED)
        else {
            return;
        };
        match news.stopping_signal() {
            Some(signal) if self.control.is_some() => job_control::follow_stop(command.pid, signal),
            Some(_) => {}
            None => command.status = Some(ExitStatus::from_raw(news.as_raw())),
        }
    }

    /// Returns whether the signal asks the job to end. Such a one goes to its whole group, as from a terminal.
    pub fn pass_on(&mut self, signal: i32) -> bool {
        let asks_to_end = ENDING.contains(&signal);
        if asks_to_end {
            // Those whom it ends are the only trace of their children.
            self.groups.look();
        }
        if let Some(Started { pid, status: None, .. }) = &self.command {
            let recipient = if asks_to_end { -pid.as_raw_pid() } else { pid.as_raw_pid() };
            // SAFETY: `kill` takes no pointer.
            unsafe { libc::kill(recipient, signal) };
        }
        asks_to_end
    }

    pub fn terminate(&mut self) {
        self.groups.look();
        self.groups.signal(Signal::TERM);
        self.groups.signal(Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.groups.kill();
    }

    pub fn is_empty(&mut self) -> bool {
        self.groups.look();
        self.groups.is_empty()
    }

    /// Whatever is left runs on.
    pub fn let_go(self) {
        if let Some(command) = self.command {
            job_control::end(command.pid, command.status);
        }
    }
}

/// Under another run, leaves a process in our group for as long as the result is open. If we are killed, that run can no
/// longer trace our guard or our job, and waits for this in their place.
fn stand_in() -> io::Result<Stdio> {
    if std::env::var_os("FAIRLOCK_HELD").is_none() {
        return Ok(Stdio::null());
    }
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", STAND_IN]).env_clear().current_dir("/");
    command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(writer.into())
}

/// A copy that every command inherits which is started while it is open.
pub fn heirloom(file: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::dup(file)?)
}

fn tell_own_pid(guard: BorrowedFd<'_>) -> io::Result<()> {
    let mut line = io::Cursor::new([0; 12]);
    writeln!(line, "{}", std::process::id())?;
    rustix::io::write(guard, &line.get_ref()[..line.position() as usize])?;
    Ok(())
}

/// The shell goes first, or it would take the death of its child for an attack.
pub fn kill_guard(shell: &mut Child) {
    let _ = shell.kill();
    let _ = kill_process_group(Pid::from_child(shell), Signal::KILL);
}

pub fn was_interrupted(status: ExitStatus) -> bool {
    status.signal().is_some()
}
