//! Passwords, certificates and sockets, as libpq's users supply them to the real binary.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use super::site::{Site, expect, fairlock, run};
use crate::support::{Certificates, Cluster, Port, Service, scratch_dir};

const PASSWORD: &str = "sesame: é\\@";
const ESCAPED: &str = "sesame%3A%20%C3%A9%5C%40";

/// A server with TLS, and a role for each way to log in. All may act as `app`.
static SECURED: LazyLock<(Certificates, Cluster)> = LazyLock::new(|| {
    let (files, mut settings) = (Certificates::generate(), Cluster::builder(Service::Postgres));
    let rules = [
        ("host", "scram", "scram-sha-256"),
        ("host", "md5", "md5"),
        ("hostssl", "secure", "trust"),
        ("hostnossl", "plain", "trust"),
        ("hostssl", "client", "cert"),
    ];
    for (kind, role, method) in rules {
        settings = settings.config(format!("{kind} all {role} 127.0.0.1/32 {method}"));
    }
    let cluster = settings.tls(&files, Some(&files.ca)).start();
    for (_, role, _) in rules {
        let hash = if role == "md5" { "md5" } else { "scram-sha-256" };
        cluster.member(0).sql(&format!(
            "SET password_encryption = '{hash}'; CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE app;
             ALTER ROLE {role} SET role = app"
        ));
    }
    (files, cluster)
});

fn url(login: &str, options: &str) -> String {
    format!("postgresql://{login}@{}/app?{options}", SECURED.1.member(0).address())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_source_of_the_password_gives_the_same_login() {
    let home = scratch_dir();
    let (file, passfile) = (home.path().join("password"), home.path().join(".pgpass"));
    fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
    for role in ["scram", "md5"] {
        expect(&mut run(&url(&format!("{role}:{ESCAPED}"), "")), 0, "");
        expect(&mut run(&url(&format!("{role}:sesame"), "")), 77, "check the user, the password");
    }
    let json =
        expect(&mut fairlock(&url("scram", &format!("password={ESCAPED}")), &["status", "--json"]), 0, "");
    assert!(json.contains("postgres://scram@127.0.0.1"), "{json}");
    expect(
        run(&url("scram", &format!("password_file={}", file.display()))).env("PGPASSWORD", "other"),
        0,
        "",
    );
    expect(run(&url("scram", "password_env=PW")).env("PW", PASSWORD), 0, "");
    expect(run(&url("scram", "")).env("PGPASSWORD", PASSWORD), 0, "");
    expect(&mut run(&url("scram", "")), 77, "needs a password");
    let given = fairlock::Client::builder(&url("scram:wrong", "")).password(PASSWORD);
    pollster::block_on(given.connect()).unwrap();

    fs::write(&passfile, "*:*:*:other:wrong\r\n127.0.0.1:*:app:scram:sesame\\: é\\\\@\r\n").unwrap();
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o644)).unwrap();
    expect(run(&url("scram", "")).env("HOME", home.path()), 77, "chmod 600");
    expect(run(&url("app", "")).env("HOME", home.path()), 0, "");
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o600)).unwrap();
    expect(run(&url("scram", "")).env("HOME", home.path()), 0, "");
    expect(run(&url("scram", "")).env("PGPASSFILE", &passfile), 0, "");
    expect(run(&url("md5", "")).env("PGPASSFILE", &passfile), 77, ":app:md5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sslmode_encrypts_and_verifies_as_libpq_does() {
    let (ours, strangers) = (&SECURED.0, Certificates::generate());
    let [good, bad] = [ours, &strangers].map(|files| format!("sslrootcert={}", files.ca.display()));
    for (role, options, code, words) in [
        ("secure", "".into(), 0, ""),
        ("secure", "sslmode=allow".into(), 0, ""),
        ("secure", "sslmode=require".into(), 0, ""),
        ("secure", "sslmode=disable".into(), 77, "pg_hba.conf"),
        ("plain", "sslmode=prefer".into(), 0, ""),
        ("plain", bad.clone(), 0, ""),
        ("plain", "sslmode=require".into(), 77, "pg_hba.conf"),
        ("secure", bad.clone(), 77, "not trusted"),
        ("app", format!("sslmode=require&{bad}"), 77, "sslrootcert=FILE"),
        ("app", format!("sslmode=verify-ca&{bad}"), 77, "not trusted"),
        ("app", format!("sslmode=verify-full&{bad}"), 77, "not trusted"),
        ("secure", format!("sslmode=verify-full&{good}"), 0, ""),
        ("app", "sslmode=verify-ca".into(), 64, "needs sslrootcert"),
        ("app", "sslmode=require&sslrootcert=missing".into(), 64, "cannot read"),
    ] {
        expect(&mut run(&url(role, &options)), code, words);
    }
    expect(run(&url("app", "sslrootcert=system")).env("SSL_CERT_FILE", &ours.ca), 0, "");
    expect(run(&url("app", "sslrootcert=system")).env("SSL_CERT_FILE", &strangers.ca), 77, "not trusted");

    let misnamed = |options: String| {
        run(&url("app", &options).replace("@127.0.0.1", "@other.invalid"))
            .env("PGHOSTADDR", "127.0.0.1")
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(misnamed(format!("sslmode=verify-ca&{good}")), Some(0));
    assert_eq!(misnamed(format!("sslmode=verify-ca&{bad}")), Some(77));
    assert_eq!(misnamed(format!("sslmode=verify-full&{good}")), Some(77));
    expect(&mut run(&Site::shared().direct_url().replace("=disable", "=require")), 77, "has no TLS");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_login_can_be_bound_to_the_channel_or_be_a_certificate() {
    let (files, login) = (&SECURED.0, format!("scram:{ESCAPED}"));
    expect(&mut run(&url(&login, "sslmode=require&channel_binding=require")), 0, "");
    expect(&mut run(&url(&login, "sslmode=disable&channel_binding=require")), 77, "channel binding");
    expect(&mut run(&url("app", "channel_binding=require")), 77, "channel binding");

    let identity = |files: &Certificates| {
        format!(
            "sslmode=require&sslcert={}&sslkey={}",
            files.client_cert.display(),
            files.client_key.display()
        )
    };
    expect(&mut run(&url("client", &identity(files))), 0, "");
    expect(&mut run(&url("client", &identity(&Certificates::generate()))), 77, "sslcert");
    expect(&mut run(&url("client", "sslmode=require")), 77, "certificate");
    let home = scratch_dir();
    fs::create_dir(home.path().join(".postgresql")).unwrap();
    for (from, to) in [
        (&files.ca, "root.crt"),
        (&files.client_cert, "postgresql.crt"),
        (&files.client_key, "postgresql.key"),
    ] {
        fs::copy(from, home.path().join(".postgresql").join(to)).unwrap();
    }
    expect(run(&url("client", "sslmode=verify-full")).env("HOME", home.path()), 0, "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_socket_a_pooler_and_a_list_of_hosts_lead_to_one_queue() {
    let (site, closed) = (Site::shared(), Port::reserve());
    let (directory, server) = (site.server.directory().display().to_string(), site.server.direct_address());
    let _holder = pollster::block_on(site.client().mutex("job").unwrap().lock().into_future()).unwrap();
    let (schema, port) = (site.schema(), server.port());
    let attempt = |url: String| fairlock(&url, &["run", "-n", "job", "true"]);
    for url in [
        format!(
            "postgres://app@{}:{port}/app?sslmode=require&lock_schema={schema}",
            directory.replace('/', "%2F")
        ),
        format!("postgres:///app?user=app&host={directory}&port={port}&lock_schema={schema}"),
        format!(
            "postgres://app@{},{server}/app?target_session_attrs=read-write&lock_schema={schema}",
            closed.address()
        ),
    ] {
        expect(&mut attempt(url), 75, "");
    }
    let variables = [("PGHOST", directory), ("PGPORT", port.to_string()), ("PGUSER", "app".into())];
    expect(attempt(format!("postgres://?lock_schema={schema}")).envs(variables), 75, "");
}
