//! A directory with the file `f`, a directory of queues, and a link named `flock`.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use fairlock::blocking::{Client, FileLock};
use tempfile::TempDir;

use crate::support::{default_signals, eventually, scratch_dir, spawn_bound, wait_for};

pub const FAIRLOCK: &str = env!("CARGO_BIN_EXE_fairlock");

pub struct Site {
    _scratch: TempDir,
    pub work: PathBuf,
    pub file: PathBuf,
    pub links: PathBuf,
    pub url: String,
}

impl Site {
    pub fn new() -> Self {
        let scratch = scratch_dir();
        let [work, links, queues] =
            ["work", "links", "queues"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        [&work, &links].into_iter().for_each(|directory| fs::create_dir(directory).unwrap());
        symlink(FAIRLOCK, links.join("flock")).unwrap();
        File::create(work.join("f")).unwrap();
        Self { _scratch: scratch, file: work.join("f"), work, links, url: queues.to_str().unwrap().into() }
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.work).env("FAIRLOCK_URL", &self.url).env("FAIRLOCK", FAIRLOCK);
        command.env("SHELL", "/bin/sh").stdin(Stdio::null());
        default_signals(&mut command);
        command
    }

    pub fn flock(&self, args: &[&str]) -> Command {
        self.command(FAIRLOCK, &[&["flock"], args].concat())
    }

    pub fn code(&self, args: &[&str]) -> i32 {
        ended(spawn_bound(self.flock(args)))
    }

    /// Starts a command, and waits until it has joined the queue.
    pub fn queue(&self, command: Command) -> Child {
        let (before, child) = (self.waiters().len(), spawn_bound(command));
        self.wait_for_waiters(before + 1);
        child
    }

    /// A waiter whose job adds a line to the log.
    pub fn logger(&self, options: &[&str], line: &str) -> Child {
        self.queue(self.flock(&[options, &["f", "-c", &format!("echo {line} >> log")]].concat()))
    }

    pub fn log(&self) -> Vec<String> {
        fs::read_to_string(self.work.join("log")).unwrap_or_default().lines().map(String::from).collect()
    }

    pub fn lock(&self) -> FileLock {
        FileLock::new(&self.file).queue_at(&self.url)
    }

    /// Locks the file as a program that knows nothing of fairlock does.
    pub fn hold(&self, lock: fn(&File) -> std::io::Result<()>) -> Held {
        let file = File::open(&self.file).unwrap();
        lock(&file).unwrap();
        Held(file)
    }

    pub fn is_free(&self) -> bool {
        let probe = Held(File::open(&self.file).unwrap());
        probe.0.try_lock().is_ok()
    }

    pub fn client(&self) -> Client {
        Client::builder(&self.url).build().unwrap()
    }

    /// The processes in every queue, in order.
    pub fn waiters(&self) -> Vec<u32> {
        let queues = self.client().queues(None).unwrap();
        queues.values().flatten().map(|ticket| ticket.pid().unwrap()).collect()
    }

    pub fn wait_for_waiters(&self, count: usize) {
        eventually("the queue to reach its length", || self.waiters().len() == count);
    }

    /// How many threads are blocked on the file in the kernel.
    pub fn blocked(&self) -> usize {
        self.locks("->")
    }

    /// How many of the kernel's locks and waits on the file have this word in their line.
    pub fn locks(&self, word: &str) -> usize {
        let inode = format!(":{} ", self.file.metadata().unwrap().ino());
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().filter(|line| line.contains(word) && line.contains(&inode)).count()
    }
}

pub struct Held(pub File);

impl Drop for Held {
    fn drop(&mut self) {
        // Another test's child may have a copy of the descriptor for a moment.
        self.0.unlock().unwrap();
    }
}

#[track_caller]
pub fn ended(mut child: Child) -> i32 {
    wait_for("a command to end", || child.try_wait().unwrap()).code().unwrap_or(-1)
}

#[track_caller]
pub fn succeed(children: impl IntoIterator<Item = Child>) {
    for child in children {
        assert_eq!(ended(child), 0);
    }
}
