//! The examples that need a database of their own, since they name the schema `fairlock`.

use rustix::process::Signal;

use super::pages::blocks_under;
use crate::run::rig::{Rig, Run, answered};
use crate::support::{Cluster, Service, eventually, servers};

struct Database {
    rig: Rig,
    cluster: Cluster,
}

impl Database {
    fn start() -> Self {
        let cluster = Cluster::start(Service::Postgres);
        Self { rig: Rig::at(&cluster, "/fairlock".into()), cluster }
    }

    fn url(&self, user: &str) -> String {
        self.cluster.member(0).url_for_role(user).replace(&format!("&lock_schema={user}"), "")
    }

    fn sql(&self, sql: &str) -> String {
        self.cluster.member(0).sql(sql).trim().into()
    }

    fn shell(&self, user: &str, script: &str) -> Run {
        let programs = format!("$(dirname {})", servers::postgres("psql"));
        let addresses = format!("DATABASE_URL='{}' ADMIN_URL='{}'", self.url(user), self.url("postgres"));
        let variables = format!("PATH={programs}:$PATH ROLE={user} {addresses}");
        self.rig.shell(&format!("set -e; export {variables}; export FAIRLOCK_URL=$DATABASE_URL; {script}"))
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_migration_runs_on_and_only_the_fence_keeps_the_next_one_out() {
    let [fenced, migrate] = blocks_under(("docs/how-to/migrations.md", "A killed client"));
    let database = Database::start();
    database.sql("CREATE TABLE orders (); ALTER TABLE orders OWNER TO app");
    let statements = || database.sql("SELECT count(*) FROM pg_locks WHERE relation = 'orders'::regclass");
    for (sql, next_gets) in [(fenced.lines().last().unwrap(), 0), (&fenced, 75)] {
        std::fs::write(database.rig.path("migrate.sql"), sql).unwrap();
        // While this is open, the migration's statement cannot end.
        let mut reader =
            database.shell("app", r#"(echo 'BEGIN; TABLE orders;'; cat) | psql "$DATABASE_URL""#);
        eventually("the reader", || statements() == "1");
        let mut killed = database.shell("app", &format!("exec {migrate}"));
        eventually("the statement to start", || statements() == "2");
        killed.signal(Signal::KILL);
        killed.dies_by(Signal::KILL);

        let wait = if next_gets == 0 { "3m" } else { "5" };
        answered(|| database.shell("app", &format!("fairlock run -w {wait} db/migrate true")))
            .exits(next_gets);
        assert_eq!(statements(), "2");
        reader.end_input().exits(0);
        eventually("the statement to end", || statements() == "0");
    }
    database.shell("app", &migrate).exits(0);
    database.sql("SELECT note FROM orders");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_administrator_lets_a_role_in_and_raises_the_longest_ttl() {
    const PAGE: &str = "docs/reference/postgres.md";
    let ([grant], [raise]) = (blocks_under((PAGE, "Rights")), blocks_under((PAGE, "Failover")));
    let database = Database::start();
    database.sql("CREATE ROLE deployer LOGIN");
    let run = "fairlock run --connect-timeout 3m --ttl 10m job true";
    database.shell("deployer", run).exits(77);
    database.shell("deployer", &grant).exits(0);
    database.shell("deployer", run).exits(0).says("longest_ttl");
    database.sql(&raise);
    database.shell("deployer", run).exits(0).is_silent();
}
