//! Gives one address, with the same variables and files, to the real binary and to psql. The server's log tells
//! where each got in.

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::site::fairlock;
use crate::support::{Certificates, Cluster, Member, Service, scratch_dir, servers};

/// The major version of psql and of the server.
pub static VERSION: LazyLock<u32> = LazyLock::new(|| {
    let said = Command::new(servers::postgres("psql")).arg("--version").output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    said.split(|c: char| !c.is_ascii_digit()).find_map(|number| number.parse().ok()).unwrap()
});

#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    /// Both get in, as `USER@DATABASE WAY`. The way is `socket`, `plain` or `tls`.
    Both(&'a str),
    /// Neither does, and fairlock says these words.
    Neither(&'a str),
    /// psql cannot read the address, and fairlock gets in so.
    Ours(&'a str),
    /// fairlock refuses with these words, whatever psql does.
    Refused(&'a str),
}

/// A server with TLS, and a home directory. The role `ann` needs the password `sesame?=+ '`.
pub struct Bench {
    cluster: Cluster,
    pub files: Certificates,
    home: TempDir,
}

impl Bench {
    pub fn start() -> Self {
        let files = Certificates::generate();
        let cluster = Cluster::builder(Service::Postgres)
            .config("log_connections = on")
            .config("log_line_prefix = '[%h] '")
            .config("host all ann 127.0.0.1/32 scram-sha-256")
            .tls(&files, Some(&files.ca))
            .start();
        cluster.member(0).sql(
            "SET password_encryption = 'scram-sha-256'; CREATE ROLE ann LOGIN PASSWORD 'sesame?=+ ''' IN ROLE app",
        );
        Self { cluster, files, home: scratch_dir() }
    }

    pub fn server(&self) -> &Member {
        self.cluster.member(0)
    }

    /// Also the clients' working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// `line` is an address, after any `NAME=VALUE | ` for variables. In it `{at}` is the server's host and port,
    /// `{port}` its port, `{dir}` the directory of its socket, and `{ca}` the authority of its first certificate.
    #[track_caller]
    pub fn check(&self, line: &str, outcome: Outcome<'_>) {
        let line = line
            .replace("{at}", &self.server().address().to_string())
            .replace("{port}", &self.server().address().port().to_string())
            .replace("{dir}", self.server().directory().to_str().unwrap())
            .replace("{ca}", self.files.ca.to_str().unwrap());
        let mut variables = Vec::from_iter(line.split(" | "));
        let address = variables.pop().unwrap();

        let (output, reached) =
            self.try_with(fairlock(address, &["status", "--connect-timeout", "60"]), &variables);
        let said = String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
        assert!(!said.contains("sesame"), "{line}: {said}");
        match outcome {
            Outcome::Both(login) | Outcome::Ours(login) => {
                assert!(output.status.success(), "{line}: {said}");
                assert_eq!(reached.as_deref(), Some(login), "{line}: {said}");
            }
            Outcome::Neither(cause) | Outcome::Refused(cause) => {
                assert!(matches!(output.status.code(), Some(64 | 77)), "{line}: {output:?}");
                assert!(said.contains(cause), "{line}: {said}");
                assert_eq!(reached, None, "{line}: {said}");
            }
        }

        let expected = match outcome {
            Outcome::Both(login) => Some(login),
            Outcome::Neither(_) => None,
            Outcome::Ours(_) | Outcome::Refused(_) => return,
        };
        let mut psql = Command::new(servers::postgres("psql"));
        psql.env_clear().stdin(Stdio::null()).args(["-Xw", "--command=", "--dbname", address]);
        let (output, reached) = self.try_with(psql, &variables);
        assert_eq!(
            reached.filter(|_| output.status.success()).as_deref(),
            expected,
            "psql {line}: {output:?}"
        );
    }

    fn try_with(&self, mut client: Command, variables: &[&str]) -> (Output, Option<String>) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("try{:05}", NEXT.fetch_add(1, Ordering::Relaxed));
        client.current_dir(self.home()).env("HOME", self.home()).env("PGAPPNAME", &name);
        // An address that leaves them out must not lead to a server of this machine.
        client.env("PGHOST", "127.0.0.1").env("PGPORT", self.server().address().port().to_string());
        client.envs(variables.iter().map(|variable| variable.split_once('=').unwrap()));
        let output = client.output().unwrap();
        let log = self.server().log();
        let entry = log.lines().rfind(|line| line.contains("connection authorized") && line.contains(&name));
        (output, entry.map(login))
    }
}

fn login(entry: &str) -> String {
    let between = |start, end| entry.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let way = if entry.starts_with("[[local]]") {
        "socket"
    } else if entry.contains("SSL enabled") {
        "tls"
    } else {
        "plain"
    };
    format!("{}@{} {way}", between(" user=", " database="), between(" database=", " application_name="))
}
