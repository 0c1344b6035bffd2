//! The guard ends the job when the supervisor is killed, or is stopped for longer than its lease allows.
//!
//! It is this program again. Its output is the file that keeps a local ticket standing, so the lock passes on only when
//! the guard has seen the last of the job. Its input ends with the supervisor, and each line of that is the time by which
//! the job must be dead, in nanoseconds since boot.

use std::io::{self, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::exit::Exit;
use crate::os::channel::Descriptor;
use crate::os::ending;
use crate::os::family::{self, Family};
use crate::os::killing::kill_and_wait;
use crate::os::machine::time_since_boot;

const OPTION: &str = "--guard";
/// Timers stop while the machine is suspended and a lease does not, so the guard looks this often.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// A guard that was stopped may have later deadlines still to read.
const SHORTEST_NAP: Duration = Duration::from_millis(25);

/// The guard, as the supervisor sees it. Dropping this dismisses it.
pub struct Guard {
    process: Child,
    pub input: ChildStdin,
}

impl Guard {
    pub fn start(family: &Family, evidence: Option<&Descriptor>) -> io::Result<Self> {
        let output = evidence.map(Descriptor::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from);
        let mut process = family.start_guard(&std::env::current_exe()?, OPTION, output)?;
        let input = process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, input })
    }

    /// It fails if the guard has gone.
    pub fn allow(&mut self, time: Duration) -> io::Result<()> {
        let deadline = time_since_boot() + time;
        self.input.write_all(format!("{}\n", deadline.as_nanos()).as_bytes())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        family::kill_guard(&mut self.process);
        let _ = self.process.wait();
    }
}

/// Does the guard's work if this process was started for that. Otherwise it returns.
pub fn serve_if_called() {
    if std::env::args_os().nth(1).is_none_or(|word| word != OPTION) {
        return;
    }
    let Some(mut family) = Family::of_guard() else { return };
    stand();
    kill_and_wait(&mut family);
    ending::end(Exit::Code(0))
}

/// Returns when the job must end.
fn stand() {
    let (sender, deadlines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = line.parse().map(|nanos| sender.send(Duration::from_nanos(nanos)));
        }
    });
    let mut deadline = Duration::MAX;
    loop {
        let left = deadline.saturating_sub(time_since_boot());
        match deadlines.recv_timeout(left.clamp(SHORTEST_NAP, LONGEST_NAP)) {
            Ok(later) => deadline = later,
            Err(RecvTimeoutError::Timeout) if !left.is_zero() => {}
            Err(_) => return,
        }
    }
}
