//! Every contestant runs in processes of its own, called drivers, and all obey the same protocol.
//!
//! A command is a line of tab-separated words. Its reply ends with the line `ok`.
//!
//! | Command | The driver |
//! |---|---|
//! | `open ADDRESS PATH SESSIONS CONTENDERS FIRST TTL` | connects, and starts contenders numbered from `FIRST`, paused |
//! | `go`, `pause` | lets the holder release, or makes it hold on |
//! | `pace WORK REST` | has each hold last WORK ms, and be followed by a rest of up to REST; not the blocking drivers |
//! | `finish` | makes each contender stop after its next release |
//! | `close` | waits for them, and ends its sessions |
//!
//! A contender loops: acquire, wait while paused, record, release and wait for the confirmation. Each reply
//! carries the grants since the last, a line each: `CONTENDER ASKED GRANTED RELEASED TICKET`. Times are
//! nanoseconds of `CLOCK_MONOTONIC`, and `TICKET` is the number in the queue, or -1 where there is none.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use clap::ValueEnum;

use crate::support::{peers, spawn_bound};

const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Program {
    Fairlock,
    /// The last release of fairlock.
    Released,
    /// Those two by the blocking API, on a directory.
    Blocking,
    ReleasedBlocking,
    Curator,
    Kazoo,
    ZookeeperClient,
    GoMutex,
    Etcdctl,
    Flock,
    ZookeeperWrites,
    EtcdWrites,
    AdvisoryLock,
    PostgresCommits,
    PipeRing,
    Race,
    WatchParent,
    ListOnWake,
    /// Not a contestant: many fairlock waiters that each want one grant.
    #[value(hide = true)]
    Crowd,
}

impl Program {
    pub fn label(self) -> &'static str {
        match self {
            Program::Fairlock | Program::Crowd => "fairlock",
            Program::Released => "fairlock, last release",
            Program::Blocking => "fairlock, blocking",
            Program::ReleasedBlocking => "fairlock, blocking, last release",
            Program::Curator => "Curator",
            Program::Kazoo => "kazoo",
            Program::ZookeeperClient => "zookeeper-client",
            Program::GoMutex => "Go mutex",
            Program::Etcdctl => "etcdctl lock",
            Program::Flock => "flock",
            Program::ZookeeperWrites | Program::EtcdWrites => "serial writes",
            Program::AdvisoryLock => "pg_advisory_lock",
            Program::PostgresCommits => "serial commits",
            Program::PipeRing => "pipe ring",
            Program::Race => "compare-and-swap race",
            Program::WatchParent => "all watch the parent",
            Program::ListOnWake => "list on every wake",
        }
    }

    /// Whether it is no lock, only a measure of what the server or the kernel can do.
    pub fn is_floor(self) -> bool {
        matches!(
            self,
            Program::ZookeeperWrites | Program::EtcdWrites | Program::PostgresCommits | Program::PipeRing
        )
    }

    pub fn is_last_release(self) -> bool {
        matches!(self, Program::Released | Program::ReleasedBlocking)
    }

    /// Compiles the driver, if it needs that.
    fn command(self) -> Command {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/compare/peers");
        let built = peers::directory().join("bench");
        let mut command;
        match self {
            Program::Curator => {
                let jars = peers::curator_classpath();
                let mut javac = Command::new("javac");
                javac.args(["-proc:none", "-cp", &jars, "-d"]).arg(&built);
                compile(javac.arg(sources.join("CuratorDriver.java")));
                command = Command::new("java");
                command.args(["-cp", &format!("{}:{jars}", built.display()), "CuratorDriver"]);
            }
            Program::Released => {
                command = Command::new(built_by("released.sh", &["driver"]));
                command.args(["--bench", "--driver", "fairlock"]);
            }
            Program::ReleasedBlocking => command = Command::new(built_by("released.sh", &["blocking"])),
            Program::Kazoo => {
                command = Command::new(peers::python());
                command.arg(sources.join("kazoo_driver.py"));
            }
            Program::GoMutex | Program::EtcdWrites => {
                let binary = built.join("etcd_driver");
                compile(peers::go().args(["build", "-o"]).arg(&binary).arg(sources.join("etcd_driver.go")));
                command = Command::new(binary);
                command.args(self.is_floor().then_some("writes"));
            }
            _ => {
                let name = self.to_possible_value().expect("every program has a name");
                command = Command::new(std::env::current_exe().expect("find this program"));
                command.args(["--bench", "--driver", name.get_name()]);
            }
        }
        command
    }
}

/// The path that one of the project's scripts prints.
pub fn built_by(script: &str, args: &[&str]) -> String {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(script));
    let built = command.args(args).stderr(Stdio::inherit()).output().expect("run a script");
    assert!(built.status.success(), "{script} failed");
    String::from_utf8_lossy(&built.stdout).trim().into()
}

fn compile(command: &mut Command) {
    let status = command.status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

/// A running driver. It is killed when dropped.
pub struct Driver {
    pub program: Program,
    child: Child,
    replies: mpsc::Receiver<String>,
}

impl Driver {
    pub fn start(program: Program) -> Driver {
        let mut command = program.command();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = spawn_bound(command);
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            let mut reply = String::new();
            while output.read_line(&mut reply).is_ok_and(|length| length > 0) {
                if reply.ends_with("ok\n") {
                    reply.truncate(reply.len() - "ok\n".len());
                    let _ = sender.send(std::mem::take(&mut reply));
                }
            }
        });
        Driver { program, child, replies }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, command: &str) {
        let sent =
            self.child.stdin.as_mut().expect("it is piped").write_all(format!("{command}\n").as_bytes());
        sent.unwrap_or_else(|error| panic!("the {:?} driver has ended: {error}", self.program));
    }

    pub fn reply(&self) -> String {
        let reply = self.replies.recv_timeout(PATIENCE);
        reply.unwrap_or_else(|error| panic!("no reply from the {:?} driver: {error}", self.program))
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.send(command);
        self.reply()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
