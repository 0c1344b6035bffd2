//! The two binaries, and jobs that hold the lock `job` until they are told to end.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Cluster, Service, eventually, scratch_dir, spawn_bound, unique_root, wait_for};

#[derive(Clone, Copy, Debug)]
pub enum Version {
    Released,
    Today,
}

pub const BOTH_WAYS: [(Version, Version); 2] =
    [(Version::Released, Version::Today), (Version::Today, Version::Released)];

static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("FAIRLOCK_TEST_RELEASED").map(PathBuf::from).unwrap_or_else(|| {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/released.sh"));
        // Build scripts watch the variables that cargo sets for a test, and would all run again.
        let is_ours = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for name in std::env::vars().map(|(name, _)| name).filter(is_ours) {
            script.env_remove(name);
        }
        let built = script.arg("binary").output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        String::from_utf8(built.stdout).unwrap().trim_end().into()
    })
});

pub struct Site {
    url: String,
    pub directory: TempDir,
}

impl Site {
    /// On a service, or else in a directory.
    pub fn new(service: Option<Service>) -> Site {
        let directory = scratch_dir();
        let remote = service.map(|service| Cluster::shared(service).url(&unique_root()));
        Site { url: remote.unwrap_or_else(|| directory.path().display().to_string()), directory }
    }

    fn command(&self, version: Version, args: &[&str]) -> Command {
        let mut command = match version {
            Version::Released => Command::new(&*RELEASED),
            Version::Today => Command::new(env!("CARGO_BIN_EXE_fairlock")),
        };
        command.args(args).env("FAIRLOCK_URL", &self.url).env_remove("FAIRLOCK_HELD");
        command.current_dir(&self.directory);
        command
    }

    /// Checks the exit code, and returns standard output.
    #[track_caller]
    pub fn expect(&self, version: Version, code: i32, args: &[&str]) -> String {
        let output = self.command(version, args).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{version:?} {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn tickets(&self, version: Version) -> Vec<Value> {
        let status: Value =
            serde_json::from_str(&self.expect(version, 0, &["status", "job", "--json"])).unwrap();
        status["locks"][0]["tickets"].as_array().unwrap().clone()
    }

    /// Returns once the job has its ticket. An exclusive job fails if it runs beside another.
    pub fn join(&self, version: Version, options: &[&str]) -> Job {
        let script = match options {
            [] | ["--label", _] => r#"mkdir inside || exit; echo "$FAIRLOCK_FENCE"; cat; rmdir inside"#,
            _ => r#"echo "$FAIRLOCK_FENCE" "${FAIRLOCK_SLOT:-}"; exec cat"#,
        };
        let before = self.tickets(version).len();
        let mut command =
            self.command(version, &[&["run", "-w", "60"], options, &["job", "-c", script]].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let job = Job(spawn_bound(command));
        eventually("the job's ticket", || self.tickets(version).len() > before);
        job
    }
}

pub struct Job(pub Child);

impl Job {
    /// Waits for the job to start, and gives its fence and slot.
    #[track_caller]
    pub fn started(&mut self) -> (u64, Option<u32>) {
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        let line = line.expect("the job never started").unwrap();
        let mut words = line.split_whitespace();
        (words.next().unwrap().parse().unwrap(), words.next().map(|slot| slot.parse().unwrap()))
    }

    #[track_caller]
    pub fn finish(mut self) {
        drop(self.0.stdin.take());
        self.exits(0);
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) {
        assert_eq!(wait_for("the job to end", || self.0.try_wait().unwrap()).code(), Some(code));
    }
}
