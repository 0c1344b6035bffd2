//! PostgreSQL and PgBouncer. Each server has a plain role `app` that owns a database `app`, and needs no password. The
//! superuser comes in only by the Unix socket in the member's directory.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{Member, eventually, process, scratch_dir, servers};

/// Neither program runs as root.
const NOBODY: u32 = 65534;
const ACCESS: &str = "local all all trust\nlocal replication all trust\nhost all app 127.0.0.1/32 trust\n";

/// A new server's data. Making it takes a second, so it is kept between runs.
static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let version =
        run(Command::new(servers::postgres("postgres")).arg("--version"), "").expect("run postgres");
    let kept =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(version.replace(|c: char| !c.is_alphanumeric(), ""));
    if !kept.exists() {
        let (work, copy) =
            (scratch_dir(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("make a directory"));
        hand_over(work.path());
        let mut init = command(servers::postgres("initdb"), work.path());
        init.args([
            "data",
            "--no-sync",
            "--wal-segsize=1",
            "--username=postgres",
            "--encoding=UTF8",
            "--no-locale",
        ]);
        run(&mut init, "").expect("run initdb");
        let mut single = command(servers::postgres("postgres"), work.path());
        single.args(["--single", "-F", "-D", "data", "postgres"]);
        run(&mut single, "CREATE ROLE app LOGIN\nCREATE DATABASE app OWNER app\n")
            .expect("make the database");
        copy_tree(&work.path().join("data"), &copy.path().join("data"));
        // Another test process may have got there first.
        let _ = fs::rename(copy.path().join("data"), &kept);
    }
    kept
});

/// A command that runs in `directory` as the servers' user, and heeds no `PG*` variable.
pub(super) fn command(program: impl AsRef<std::ffi::OsStr>, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env_clear();
    if process::is_root() {
        process::run_as(&mut command, NOBODY);
    }
    command
}

/// Gives a scratch directory to the servers' user.
pub(super) fn hand_over(directory: &Path) {
    if process::is_root() {
        let parent = directory.parent().expect("a parent");
        process::set_mode(parent, 0o711);
        run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(directory), "")
            .expect("chown");
    }
}

fn copy_tree(from: &Path, to: &Path) {
    run(Command::new("cp").args(["-R", "--preserve=mode"]).args([from, to]), "").expect("copy the data");
}

fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let _ = child.stdin.take().expect("a pipe").write_all(input.as_bytes());
    let output = child.wait_with_output().expect("wait for a child");
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Fills a member's directory, and gives its command line. A line of `config` that starts with `host` is a rule of
/// access, and comes before the usual ones.
pub(super) fn prepare(directory: &Path, port: u16, fsync: bool, config: &[String]) -> Vec<String> {
    let (rules, settings): (Vec<_>, Vec<_>) =
        config.iter().cloned().partition(|line| line.starts_with("host"));
    let usual = format!(
        "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{}'\nhba_file = '{0}/access'\n\
         fsync = on\nmax_connections = 400\nshared_buffers = 32MB\ndynamic_shared_memory_type = mmap\n\
         min_wal_size = 32MB\nwal_keep_size = 256MB\nwal_retrieve_retry_interval = 100ms\n",
        directory.display()
    );
    fs::write(directory.join("settings"), usual + &settings.join("\n")).expect("write the settings");
    fs::write(directory.join("access"), rules.join("\n") + "\n" + ACCESS).expect("write the rules");
    copy_tree(&TEMPLATE, &directory.join("data"));
    hand_over(directory);
    let settings = format!("--config-file={}/settings", directory.display());
    // With the setting fsync = off, fairlock would take every kill for a failover. So the call is made to do nothing.
    let preload = if fsync { "LD_PRELOAD=" } else { "LD_PRELOAD=libeatmydata.so" };
    ["/usr/bin/env", preload, &servers::postgres("postgres"), "-D", "data", &settings]
        .map(String::from)
        .into()
}

/// PgBouncer in transaction mode, with far fewer server connections than the tests have clients.
pub(super) fn pooler(member: &Member, at: SocketAddr) -> Command {
    let (directory, port) = (member.directory(), member.direct_address().port());
    let settings = format!(
        "[databases]\napp = host=127.0.0.1 port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {}\nunix_socket_dir =\nauth_type = trust\nauth_file = pooler.users\npool_mode = transaction\ndefault_pool_size = 8\n\
         max_client_conn = 2000\nserver_login_retry = 0\nlog_connections = 0\nlog_disconnections = 0\n",
        at.port()
    );
    fs::write(directory.join("pooler.users"), "\"app\" \"\"\n").expect("write the pooler's users");
    fs::write(directory.join("pooler.ini"), settings).expect("write the pooler's settings");
    hand_over(directory);
    let mut pooler = command(servers::pgbouncer(), directory);
    pooler.arg("pooler.ini");
    pooler
}

impl Member {
    /// A client program of PostgreSQL, aimed at this member.
    pub fn postgres_tool(&self, program: &str, user: &str) -> Command {
        let mut tool = command(servers::postgres(program), self.directory());
        tool.env("PGHOST", self.directory()).env("PGPORT", self.direct_address().port().to_string());
        tool.env("PGUSER", user).env("PGDATABASE", "app").env("PGCLIENTENCODING", "UTF8");
        tool
    }

    /// The fairlock address of the schema `name` for the role `name`, by the socket, where every role is let in.
    pub fn url_for_role(&self, name: &str) -> String {
        let directory = self.directory().display();
        let port = self.direct_address().port();
        format!("postgres:///app?host={directory}&port={port}&user={name}&lock_schema={name}")
    }

    /// Runs statements as `user`, and gives the rows, with `|` between their columns.
    pub fn try_sql(&self, user: &str, sql: &str) -> Result<String, String> {
        run(self.postgres_tool("psql", user).args(["-XAtq", "--set=ON_ERROR_STOP=1"]), sql)
    }

    /// Runs statements as the superuser.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql("postgres", sql).unwrap_or_else(|why| panic!("{sql}: {why}"))
    }

    /// A plain dump of one schema, with these further arguments of `pg_dump`.
    pub fn dump(&self, schema: &str, arguments: &[&str]) -> String {
        let mut dump = self.postgres_tool("pg_dump", "postgres");
        run(dump.args(["--schema", schema]).args(arguments), "").expect("dump a schema")
    }

    /// Runs statements as the superuser in one transaction, again if that is chosen to end a deadlock.
    #[track_caller]
    pub fn atomically(&self, sql: &str) {
        while let Err(why) = self.try_sql("postgres", &format!("BEGIN;\n{sql}\n;COMMIT")) {
            assert!(why.contains("deadlock detected"), "{why}");
        }
    }

    /// Starts it anew as a primary with no data.
    pub fn start_afresh(&self) {
        self.kill();
        let data = self.directory().join("data");
        fs::remove_dir_all(&data).expect("remove the old data");
        copy_tree(&TEMPLATE, &data);
        hand_over(self.directory());
        self.restart();
        self.wait_ready();
    }

    /// Subscribes to the publication `everything`, and waits until the tables that it has are copied.
    pub fn subscribe(&self, publisher: &Member) {
        let host = publisher.directory().display();
        let port = publisher.direct_address().port();
        self.sql(&format!(
            "CREATE SUBSCRIPTION everything CONNECTION 'host={host} port={port} user=postgres dbname=app' \
             PUBLICATION everything"
        ));
        self.await_copies();
    }

    pub fn await_copies(&self) {
        let copying = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')";
        eventually("the subscriber to copy the tables", || self.sql(copying) == "0");
    }

    /// Changes a setting of the running server.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf();"));
        eventually("the setting to take effect", || self.sql(&format!("SHOW {name}")) == value);
    }

    /// Makes it a new standby of `primary`, which knows it by `name`.
    pub fn follow(&self, primary: &Member, name: &str) {
        self.kill();
        let data = self.directory().join("data");
        fs::remove_dir_all(&data).expect("remove the old data");
        let mut backup = primary.postgres_tool("pg_basebackup", "postgres");
        backup.args(["--no-sync", "--no-manifest", "--checkpoint=fast", "--pgdata"]).arg(&data);
        run(&mut backup, "").expect("copy the primary");
        let (host, port) = (primary.directory().display(), primary.direct_address().port());
        let source =
            format!("primary_conninfo = 'host={host} port={port} user=postgres application_name={name}'");
        fs::write(data.join("postgresql.auto.conf"), source).expect("name the primary");
        fs::write(data.join("standby.signal"), "").expect("mark it as a standby");
        hand_over(self.directory());
        self.restart();
        self.wait_ready();
        let state = format!("SELECT state FROM pg_stat_replication WHERE application_name = '{name}'");
        eventually("the standby to catch up", || primary.sql(&state) == "streaming");
    }

    pub fn promote(&self) {
        self.sql("SELECT pg_promote(wait => false)");
        eventually("the promotion", || self.is_leader());
    }
}
