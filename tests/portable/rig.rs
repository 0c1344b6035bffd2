//! A directory to work in, with its own locks.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use fairlock::blocking::Client;
use tempfile::TempDir;

use super::job::job;
use crate::support::{default_signals, eventually, scratch_dir, spawn_bound, wait_for};

pub const FAIRLOCK: &str = env!("CARGO_BIN_EXE_fairlock");

pub struct Rig {
    scratch: TempDir,
    pub url: String,
}

pub struct Ran {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

/// Whether the job that took the step `live` on this file is still there.
pub fn is_alive(file: &Path) -> bool {
    matches!(File::open(file).unwrap().try_lock_shared(), Err(TryLockError::WouldBlock))
}

impl Rig {
    pub fn new() -> Self {
        let scratch = scratch_dir();
        Self { url: scratch.path().join("locks").display().to_string(), scratch }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.url).unwrap()
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.scratch.path()).env("FAIRLOCK_URL", &self.url).env_remove("FAIRLOCK_HELD");
        command.stdin(Stdio::null()).stdout(Stdio::null());
        default_signals(&mut command);
        command
    }

    /// fairlock with these words, and then a job with these steps if there are any.
    pub fn command(&self, words: &str, steps: &[&str]) -> Command {
        let mut command = self.program(FAIRLOCK);
        command.args(words.split(' '));
        if !steps.is_empty() {
            command.args(job(steps));
        }
        command
    }

    pub fn start(&self, words: &str, steps: &[&str]) -> Child {
        spawn_bound(self.command(words, steps))
    }

    pub fn run(&self, words: &str, steps: &[&str]) -> Ran {
        run(self.command(words, steps))
    }

    pub fn make(&self, file: &str) {
        fs::write(self.path(file), "").unwrap();
    }

    pub fn wait_for_file(&self, file: &str) {
        eventually("a file to appear", || self.path(file).exists());
    }

    pub fn wait_for_queue(&self, name: &str, length: usize) {
        let client = self.client();
        eventually("the queue to reach its length", || client.queue(name).unwrap().len() == length);
    }

    /// What the jobs have noted.
    pub fn log(&self) -> Vec<String> {
        fs::read_to_string(self.path("log"))
            .unwrap_or_default()
            .lines()
            .map(|line| line.trim().into())
            .collect()
    }
}

pub fn run(mut command: Command) -> Ran {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_bound(command).wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), output: text(output.stdout), errors: text(output.stderr) }
}

#[track_caller]
pub fn code_of(child: &mut Child) -> i32 {
    wait_for("a process to end", || child.try_wait().unwrap()).code().unwrap()
}

pub fn kill(child: &mut Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

impl Ran {
    #[track_caller]
    pub fn expect(self, code: i32, text: &str) -> String {
        let Self { output, errors, .. } = self;
        assert_eq!(self.code, code, "{output}{errors}");
        assert!(output.contains(text) || errors.contains(text), "{output}{errors}");
        output
    }
}
