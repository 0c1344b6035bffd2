//! A second process, to be stopped, killed, forked or measured.
//!
//! It is this binary, running the same test with a role in its environment. The two talk in lines.

use std::io::Write;
use std::process::{Child, ChildStdin, Stdio};

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

use super::{Rig, soon};
use crate::conformance::{cost, processes};
use crate::support::{self, Signal};

const ROLE: &str = "FAIRLOCK_TEST_ROLE";
const URL: &str = "FAIRLOCK_TEST_URL";
/// Sets the helper's lines apart from those of the test harness.
const MARK: &str = "helper says: ";

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Holder,
    Waiter,
    Forker,
    Impatient,
    Idler,
    Quitter,
}

pub(super) fn play_role_if_asked() {
    let (Ok(role), Ok(url)) = (std::env::var(ROLE), std::env::var(URL)) else { return };
    match role.as_str() {
        "Holder" => processes::holder(&url),
        "Waiter" => processes::waiter(&url),
        #[cfg(unix)]
        "Forker" => crate::conformance::forks::forker(&url),
        "Impatient" => cost::impatient(&url),
        "Idler" => cost::idler(&url),
        #[cfg(unix)]
        "Quitter" => crate::conformance::forks::quitter(&url),
        other => panic!("no role {other}"),
    }
    std::process::exit(0);
}

/// In the helper: sends a line to the case.
pub fn say(text: impl std::fmt::Display) {
    println!("{MARK}{text}");
}

/// In the helper: the case's next line.
pub fn hear() -> String {
    std::io::stdin().lines().next().expect("the case has ended").unwrap()
}

pub struct Helper {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Helper {
    pub fn start(rig: &Rig, role: Role) -> Helper {
        let (_crate, test) = rig.test.split_once("::").unwrap();
        let mut command = support::rerun(test);
        command.env(ROLE, format!("{role:?}")).env(URL, rig.url());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = support::spawn_bound(command);
        let input = child.stdin.take().unwrap();
        let output = BufReader::new(ChildStdout::from_std(child.stdout.take().unwrap()).unwrap()).lines();
        Helper { child, input, output }
    }

    pub fn say(&mut self, text: &str) {
        writeln!(self.input, "{text}").unwrap();
    }

    pub async fn hear(&mut self) -> String {
        loop {
            let line = soon(self.output.next_line()).await.unwrap().expect("the helper has ended");
            if let Some((_, text)) = line.split_once(MARK) {
                return text.to_owned();
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        support::signal(&self.child, signal);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
