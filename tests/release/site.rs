//! The two binaries, and jobs that hold the lock `job` until they are told to end.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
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

impl Version {
    pub fn program(self) -> &'static str {
        match self {
            Version::Released => &RELEASED,
            Version::Today => env!("CARGO_BIN_EXE_fairlock"),
        }
    }
}

pub const BOTH_WAYS: [(Version, Version); 2] =
    [(Version::Released, Version::Today), (Version::Today, Version::Released)];

static RELEASED: LazyLock<String> = LazyLock::new(|| {
    std::env::var("FAIRLOCK_TEST_RELEASED").unwrap_or_else(|_| {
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
    pub url: String,
    /// Where the locks are on a service.
    pub root: String,
    directory: TempDir,
}

impl Site {
    pub fn local() -> Site {
        let directory = scratch_dir();
        Site { url: directory.path().display().to_string(), root: String::new(), directory }
    }

    /// On PostgreSQL it is a database: only the default schema has the same address in both versions.
    pub fn on(service: Service) -> Site {
        let mut site = Self::at_a_root(service);
        if service == Service::Postgres {
            let server = Cluster::shared(service).member(0);
            let database = &site.root[1..];
            server.sql(&format!("CREATE DATABASE {database} OWNER app TEMPLATE template0"));
            site.url = format!("postgres://app@{}/{database}", server.address());
        }
        site
    }

    pub fn at_a_root(service: Service) -> Site {
        let root = unique_root();
        Site { url: Cluster::shared(service).url(&root), root, directory: scratch_dir() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, version: Version, args: &[&str]) -> Command {
        let mut command = Command::new(version.program());
        let url = match version {
            Version::Released => self.url.replace("lock_schema=", "schema="),
            Version::Today => self.url.clone(),
        };
        command.args(args).env("FAIRLOCK_URL", url).env_remove("FAIRLOCK_HELD");
        command.current_dir(&self.directory);
        command
    }

    /// Checks the exit code, and returns standard output.
    #[track_caller]
    pub fn expect(&self, version: Version, code: i32, args: &[&str]) -> String {
        self.step(version, "", code, args)
    }

    /// Like [`expect`](Self::expect), with the variables that `acquire` has printed.
    #[track_caller]
    pub fn step(&self, version: Version, variables: &str, code: i32, args: &[&str]) -> String {
        let variables = variables.lines().map(|line| line.split_once('=').unwrap());
        let output = self.command(version, args).envs(variables).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{version:?} {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, version: Version, args: &[&str]) -> Value {
        serde_json::from_str(&self.expect(version, 0, &[args, &["--json"]].concat())).unwrap()
    }

    pub fn tickets(&self, version: Version) -> Vec<Value> {
        self.json(version, &["status", "job"])["locks"][0]["tickets"].as_array().unwrap().clone()
    }

    pub fn ticket_id(&self, version: Version, position: usize) -> String {
        self.tickets(version)[position]["id"].as_str().unwrap().into()
    }

    /// Returns once the job has its ticket. An exclusive job fails if it runs beside another.
    pub fn join(&self, version: Version, options: &[&str]) -> Job {
        let script = match options {
            [] | ["--label", _] => r#"mkdir inside || exit; echo "$FAIRLOCK_FENCE"; cat; rmdir inside"#,
            _ => r#"echo "$FAIRLOCK_FENCE" "${FAIRLOCK_SLOT:-}"; exec cat"#,
        };
        let args = [&["run", "-w", "60"], options, &["job", "-c", script]].concat();
        let job = Job::start(self.command(version, &args));
        let is_ours = |ticket: &Value| ticket["pid"] == job.0.id();
        eventually("the job's ticket", || self.tickets(version).iter().any(is_ours));
        job
    }
}

/// Today's JSON has every field of the release's, and may have more.
#[track_caller]
pub fn assert_extends(released: &Value, today: &Value) {
    for (field, value) in released.as_object().unwrap() {
        assert_eq!(today.get(field), Some(value), "{field} of {released} and {today}");
    }
}

pub struct Job(pub Child);

impl Job {
    pub fn start(mut command: Command) -> Job {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Job(spawn_bound(command))
    }

    /// Waits for the first line of its output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        line.expect("the job never started").unwrap()
    }

    /// Waits for the job to start, and gives its fence and its members.
    #[track_caller]
    pub fn started(&mut self) -> (u64, String) {
        let line = self.line();
        let (fence, members) = line.split_once(' ').unwrap_or((&line, ""));
        (fence.parse().unwrap(), members.into())
    }

    /// The job's input stays open, so that it does not end by itself before it is killed in turn.
    pub fn kill(&mut self) {
        self.0.kill().unwrap();
        wait_for("the run to end", || self.0.try_wait().unwrap());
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
