//! A schema of a test's own, and the ways to reach it.

use std::fmt::Debug;
use std::process::{Command, Stdio};
use std::time::Duration;

use fairlock::{Client, Guard, Result, Ticket};
use tokio::time::timeout;

use crate::support::{Cluster, LIMIT, Member, Service, eventually, unique_root};

pub struct Site<'a> {
    pub server: &'a Member,
    pub root: String,
    pub url: String,
}

impl<'a> Site<'a> {
    /// On the server that no test harms.
    pub fn shared() -> Self {
        Self::on(shared())
    }

    pub fn on(cluster: &'a Cluster) -> Self {
        let root = unique_root();
        Site { server: cluster.member(0), url: cluster.url(&root), root }
    }

    pub fn schema(&self) -> &str {
        &self.root[1..]
    }

    /// Its address with no pooler in the way.
    pub fn direct_url(&self) -> String {
        Service::Postgres.url([self.server.direct_address()], &self.root)
    }

    pub fn client(&self) -> Client {
        client(&self.url)
    }

    /// Runs statements in the schema.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.server.sql(&format!("SET search_path = {}; {sql}", self.schema()))
    }

    /// Makes the store, with no session longer than `ttl`.
    pub fn with_longest_ttl(self, ttl: Duration) -> Self {
        self.server.try_sql("app", &fairlock::postgres::schema(&self.url).unwrap()).unwrap();
        self.sql(&format!("UPDATE store SET longest_ttl = '{} s'", ttl.as_secs()));
        self
    }

    /// A connection of the application's own.
    pub async fn connect(&self) -> tokio_postgres::Client {
        let url = self.direct_url().replace("lock_schema=", "options=-csearch_path%3D");
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

/// It has a pooler in front, which [`Site::direct_url`] goes round.
fn shared() -> &'static Cluster {
    Cluster::shared_with(Service::Postgres, true)
}

/// The most that a new store grants.
pub const LONGEST_TTL: Duration = Duration::from_secs(60);

/// No test waits for its sessions to expire.
pub fn client(url: &str) -> Client {
    client_with(url, LONGEST_TTL)
}

pub fn client_with(url: &str, ttl: Duration) -> Client {
    Client::builder(url).ttl(ttl).connect_timeout(LIMIT).build().unwrap()
}

/// It gives up before an expiry could end the wait.
pub async fn soon<F: IntoFuture>(work: F) -> F::Output {
    timeout(LONGEST_TTL * 3 / 4, work).await.expect("still waiting")
}

pub async fn ok<T>(work: impl IntoFuture<Output = Result<T>>) -> T {
    soon(work).await.unwrap()
}

/// Too short a look can only miss a fault.
pub async fn waits<T: Debug>(work: impl Future<Output = T>) {
    timeout(Duration::from_millis(200), work).await.expect_err("it should still wait");
}

pub async fn lock(client: &Client, name: &str) -> Guard {
    ok(client.mutex(name).unwrap().lock()).await
}

pub async fn enqueue(client: &Client, name: &str) -> Ticket {
    ok(client.mutex(name).unwrap().enqueue()).await
}

/// Checks that a new ticket waits for the leases from before, and is numbered above `fence`.
pub async fn assert_failover(url: &str, fence: u64) {
    let newcomer = client(url);
    let ticket = enqueue(&newcomer, "unused").await;
    let queue = ok(newcomer.queue("unused")).await;
    let barrier = &queue[queue.len().saturating_sub(2)];
    assert!(barrier.label().is_some_and(|label| label.contains("failover")), "{queue:?}");
    assert!(barrier.deadline().is_some());
    assert!(ticket.sequence() > fence, "the fence fell from {fence} to {}", ticket.sequence());
}

pub async fn assert_no_failover(url: &str) {
    ok(ok(client(url).mutex("free").unwrap().try_lock()).await.release()).await;
}

/// The command, with no `PG*` variable and no home.
pub fn fairlock(url: &str, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairlock"));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", "/nonexistent").env("FAIRLOCK_URL", url).args(args).stdin(Stdio::null());
    command
}

/// A run gives up, and says these words. On a busy machine its time can be up before the server has said anything.
#[track_caller]
pub fn assert_unreachable(url: &str, words: &str) {
    eventually(words, || {
        let output = fairlock(url, &["run", "--connect-timeout=2", "other", "true"]).output().unwrap();
        assert_eq!(output.status.code(), Some(69), "{output:?}");
        String::from_utf8_lossy(&output.stderr).contains(words)
    });
}

/// A run of `true` under a lock.
pub fn run(url: &str) -> Command {
    fairlock(url, &["run", "--connect-timeout", "60", "job", "true"])
}

/// Checks the exit code, that standard error has `words`, and that nothing shows the tests' password.
#[track_caller]
pub fn expect(command: &mut Command, code: i32, words: &str) -> String {
    let output = command.output().unwrap();
    let [out, error] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.code() == Some(code) && error.contains(words), "{command:?}: {output:?}");
    assert!(!(error + &out).contains("sesame"), "{output:?}");
    out
}
