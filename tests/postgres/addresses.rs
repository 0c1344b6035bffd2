//! An address leads where it leads psql or its framework, with the same protection, or is refused with the cause.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use super::psql::Outcome::{Both, Neither, Ours, Refused};
use super::psql::{Bench, VERSION};
use super::site::{expect, fairlock};
use crate::support::{Certificates, Port};

const TLS: &str = "app@app tls";
const PLAIN: &str = "app@app plain";
const SOCKET: &str = "app@app socket";
const ANN: &str = "ann@app tls";
const SHOP: &str = "app@my shop tls";

/// In its home, `other.pem` is an authority that has not signed the server's certificate.
static BENCH: LazyLock<Bench> = LazyLock::new(|| {
    let bench = Bench::start();
    bench.server().sql(r#"CREATE DATABASE "my shop" OWNER app"#);
    fs::copy(&Certificates::generate().ca, bench.home().join("other.pem")).unwrap();
    bench
});

#[test]
#[ignore = "needs PostgreSQL"]
fn a_url_leads_where_it_leads_psql() {
    for (line, outcome) in [
        ("postgresql://app@{at}", Both(TLS)),
        ("postgres://app@{at}/my%20shop", Both(SHOP)),
        ("postgres://app@localhost/app?host={dir}", Both(SOCKET)),
        ("postgres://ann@{at}/app?user=app&dbname=x&%64bname=my%20shop", Both(SHOP)),
        ("postgres://app@{at}/my%20shop?dbname=", Both(TLS)),
        ("postgres://app@{at}?sslmode=require&sslmode=disable", Both(PLAIN)),
        ("postgres://app@{at}?sslmode=disable&ssl=true", Both(TLS)),
        ("postgres://app@{at}?sslmode=disable&requiressl=1", Both(TLS)),
        ("postgres://app@{at}?sslmode=allow", Both(PLAIN)),
        ("postgres://app@{at}?sslcert=&sslkey=&sslrootcert=&sslcrl=&options=", Both(TLS)),
        ("postgres://app@{at}?sslcert=missing&sslkey=missing", Both(TLS)),
        ("postgres://app@{at}?sslkey=missing", Both(TLS)),
        ("postgres://app@{at}?ssl_min_protocol_version=TLSv1.3", Both(TLS)),
        ("postgres://app@{at}?ssl_max_protocol_version=TLSv1.2", Both(TLS)),
        ("postgres://app@{at}?sslrootcert=other.pem", Both(PLAIN)),
        // No certificate can have these names, which matters only to verify-full.
        ("postgres://app@db-:{port}?hostaddr=127.0.0.1", Both(TLS)),
        ("postgres://app@?host={dir}&hostaddr=127.0.0.1", Both(TLS)),
        ("postgres://ann:sesame?=+%20'@{at}/app", Both(ANN)),
        ("postgres://ann:wrong@{at}/app?password=sesame?%3D+%20'", Both(ANN)),
        ("postgres://app@{at}?sslmode=", Neither("no value")),
        ("postgres://app@{at}?sslmode=requre", Neither("verify-full")),
        ("postgres://app@{at}?sslmod=require", Neither("unknown option \"sslmod\"")),
        ("postgres://app@{at}?sslmode=require&sslrootcert=other.pem", Neither("not trusted")),
        ("postgres://app@{at}?sslmode=require&sslcert={ca}", Neither("needs sslkey")),
        ("postgres://app@{at}?service=shop", Neither("option service")),
        ("postgres://app@{at}?sslrootcert={ca}&sslcrl=list", Refused("revocation")),
    ] {
        BENCH.check(line, outcome);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keywords_lead_where_they_lead_psql() {
    for (line, outcome) in [
        ("host=127.0.0.1 port={port} user=app", Both(TLS)),
        ("host = {dir}\tuser =app  dbname= app ", Both(SOCKET)),
        ("user=app dbname='my shop'", Both(SHOP)),
        (r"user=app dbname=my\ shop", Both(SHOP)),
        ("user='ann'user=app dbname=''sslmode=disable", Both(PLAIN)),
        (r"user=ann dbname=app password='sesame?=+ \''", Both(ANN)),
        ("user=app options='-c search_path=a,b' connect_timeout=60", Both(TLS)),
        ("user=ann dbname=app password='sesame", Neither("not closed")),
        ("user=ann dbname=app password=open sesame", Neither("single quotes")),
        ("user=ann dbname=app pasword=sesame", Neither("\"pasword\"")),
        ("user= password=sesame", Neither("a value is missing")),
        ("user=app password= dbname=shop", Refused("a value is missing")),
    ] {
        BENCH.check(line, outcome);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn variables_and_files_count_as_they_do_for_psql() {
    for (line, outcome) in [
        ("PGHOST={dir} | PGUSER=app | postgres://", Both(SOCKET)),
        ("PGDATABASE=my shop | postgres://app@{at}", Both(SHOP)),
        ("PGDATABASE=my shop | user=app dbname=''", Both(TLS)),
        ("PGSSLMODE=disable | user=app", Both(PLAIN)),
        ("PGSSLMODE=disable | user=app sslmode=require", Both(TLS)),
        ("PGREQUIRESSL=0 | user=app", Both(TLS)),
        ("PGREQUIRESSL=1 | PGSSLMODE=disable | user=app", Both(PLAIN)),
        ("PGREQUIRESSL=1 | user=app sslrootcert=other.pem", Neither("not trusted")),
        ("PGSSLCERT=missing | PGSSLKEY=missing | user=app", Both(TLS)),
        ("PGSSLROOTCERT=other.pem | user=app sslmode=require sslrootcert=''", Both(TLS)),
        ("PGSSLROOTCERT={ca} | PGSSLMODE=verify-full | user=app host=localhost", Both(TLS)),
        ("PGPASSWORD=sesame?=+ ' | user=ann dbname=app", Both(ANN)),
        ("PGPASSWORD=sesame?=+ ' | user=ann dbname=app password=''", Neither("needs a password")),
        ("PGSERVICE=shop | user=app", Neither("PGSERVICE")),
        ("PGGSSENCMODE=require | user=app", Refused("gssencmode")),
        ("PGSSLCRL=list | user=app", Refused("PGSSLCRL")),
        ("PGSSLCRLDIR=lists | user=app", Refused("PGSSLCRLDIR")),
        ("PGREQUIREPEER=root | user=app", Refused("PGREQUIREPEER")),
        ("PGREQUIREAUTH=md5 | user=app", Refused("PGREQUIREAUTH")),
    ] {
        BENCH.check(line, outcome);
    }

    let home = BENCH.home().join("furnished");
    fs::create_dir_all(home.join(".postgresql")).unwrap();
    fs::write(home.join(".pgpass"), "127.0.0.1:*:app:ann:sesame?=+ '\n").unwrap();
    fs::set_permissions(home.join(".pgpass"), fs::Permissions::from_mode(0o600)).unwrap();
    fs::copy(&BENCH.files.ca, home.join(".postgresql/root.crt")).unwrap();
    let at_home =
        |address: &str, outcome| BENCH.check(&format!("HOME={} | {address}", home.display()), outcome);
    // An older psql does not take its home from the variable.
    let both = if *VERSION < 15 { Ours } else { Both };
    at_home("user=ann dbname=app sslmode=verify-full", both(ANN));
    fs::copy(BENCH.home().join("other.pem"), home.join(".postgresql/root.crt")).unwrap();
    at_home("user=app", both(PLAIN));
    at_home("user=app sslmode=require", Refused("not trusted"));
    at_home("user=app sslmode=no-verify", Ours(TLS));
    fs::write(home.join(".postgresql/root.crl"), "").unwrap();
    at_home("user=app sslrootcert={ca}", Refused("root.crl"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_address_works_as_its_framework_writes_it() {
    let closed = Port::reserve();
    let several = format!("postgresql+psycopg://app@/app?host={{at}}&host={}", closed.address());
    let other_port =
        format!("PGPORT={} | PGDATABASE=x | jdbc:postgresql://{{at}}/?user=app", closed.number());
    for (line, outcome) in [
        // Prisma and Supabase
        ("postgresql://app@{at}/app?schema=public&connection_limit=1&pgbouncer=true", Ours(TLS)),
        ("postgres://app@{at}/app?sslmode=require&supa=base-pooler.x", Ours(TLS)),
        ("postgresql://app@{at}/app?sslaccept=strict&sslcert={ca}", Ours(TLS)),
        ("postgresql://app@{at}/app?sslaccept=strict&sslcert=other.pem", Refused("not trusted")),
        ("postgresql://app@{at}/app?sslaccept=accept_invalid_certs&sslcert=other.pem", Ours(TLS)),
        // Rails, Django and Ecto
        ("postgres://app@{at}/app?pool=5&encoding=unicode&timeout=5000", Ours(TLS)),
        ("postgis://app@{at}/my%20shop?conn_max_age=600", Ours(SHOP)),
        ("ecto://app@{at}/app?ssl=false&pool_size=10", Ours(PLAIN)),
        ("ecto://app@localhost/app?socket_dir={dir}", Ours(SOCKET)),
        // SQLAlchemy
        ("postgresql+psycopg2://app@/app?host={dir}&options=-c+search_path%3Dshop", Ours(SOCKET)),
        ("postgres+pg8000://app@/app?unix_sock={dir}/.s.PGSQL.{port}", Ours(SOCKET)),
        ("postgresql+asyncpg://app@{at}/app?ssl=disable&prepared_statement_cache_size=0", Ours(PLAIN)),
        ("postgresql+asyncpg://app@{at}/app?ssl=verify-full&sslrootcert=other.pem", Refused("not trusted")),
        (&several, Ours(TLS)),
        // node-postgres
        ("postgres://app@{at}/app?sslmode=no-verify&sslrootcert=other.pem", Ours(TLS)),
        // JDBC
        ("jdbc:postgresql://{at}/my+shop?user=app&currentSchema=x&targetServerType=primary", Ours(SHOP)),
        ("jdbc:postgresql://{at}/app?user=ann&password=sesame%3F=%2B+'", Ours(ANN)),
        ("jdbc:postgresql://{at}/app?user=app&ssl=true&sslrootcert={ca}", Ours(TLS)),
        ("SSL_CERT_FILE=other.pem | jdbc:postgresql://{at}/app?user=app&ssl=true", Refused("not trusted")),
        (
            "jdbc:postgresql://{at}/app?user=app&ssl&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            Ours(TLS),
        ),
        (&other_port, Ours(TLS)),
    ] {
        BENCH.check(line, outcome);
    }
}

#[test]
fn the_schema_is_printed_for_every_form() {
    let port = Port::reserve();
    for address in [
        format!("jdbc:postgresql://{}/shop?lock_schema=locks", port.address()),
        format!("postgresql+asyncpg://{}/shop?schema=public&lock_schema=locks", port.address()),
        format!("host=127.0.0.1 port={} password=sesame lock_schema=locks", port.number()),
    ] {
        let sql = expect(&mut fairlock(&address, &["schema"]), 0, "");
        assert!(sql.contains(r#""locks"."#), "{address}");
    }
}
