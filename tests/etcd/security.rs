//! TLS, client certificates, and users whose role covers only our prefix.

use std::time::{Duration, Instant};

use fairlock::{Error, ErrorKind};

use super::*;
use crate::support::{Certificates, Cluster, LIMIT, Service, eventually, scratch_dir};

const PASSWORD: &str = "open-sesame";

/// The error that taking a lock meets, which must come long before the connect timeout.
#[track_caller]
fn denial(url: &str, reason: &str) -> Error {
    let started = Instant::now();
    let client = try_connect(fairlock::Client::builder(url).connect_timeout(LIMIT));
    let error = client.and_then(|client| client.mutex("a")?.lock().wait()).unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains(reason), "{error:?}");
    assert!(started.elapsed() < LIMIT / 2);
    error
}

fn hand_over(url: &str) {
    let holder = hold(&connect(url), "a");
    let mut waiter = enqueue(&connect(url), "a");
    assert_waiting(&mut waiter);
    holder.release().unwrap();
    granted(waiter).release().unwrap();
}

fn tls_url(cluster: &Cluster, trusted: &Certificates, identity: Option<&Certificates>) -> String {
    let identity = identity.map_or(String::new(), |files| {
        format!("&cert={}&key={}", files.client_cert.display(), files.client_key.display())
    });
    format!("etcds://{}/r?ca={}{identity}", cluster.endpoints(), trusted.ca.display())
}

/// Turns authentication on, with a user `client` that may use only the keys under `/r/`.
fn add_users(cluster: &Cluster, flags: &[&str]) {
    let steps = [
        "user add root:root".into(),
        // `auth enable` would grant it. But once another user is added, etcd 3.5.16 can read an older root, without it.
        "user grant-role root root".into(),
        format!("user add client:{PASSWORD}"),
        "role add locks".into(),
        "role grant-permission locks --prefix readwrite /r/".into(),
        "user grant-role client locks".into(),
        "auth enable".into(),
    ];
    for step in steps {
        cluster.etcdctl(&[flags, &step.split(' ').collect::<Vec<_>>()].concat());
    }
}

fn start_with_users(flag: &str) -> Cluster {
    let cluster = Cluster::builder(Service::Etcd).flag("--bcrypt-cost=4").flag(flag).start();
    add_users(&cluster, &[]);
    cluster
}

fn user_url(cluster: &Cluster, password: &str, root: &str) -> String {
    format!("etcd://client:{password}@{}{root}", cluster.endpoints())
}

#[test]
#[ignore = "needs etcd"]
fn tls_needs_a_trusted_authority() {
    let files = Certificates::generate();
    let cluster = Cluster::builder(Service::Etcd).tls(&files, None).start();
    hand_over(&tls_url(&cluster, &files, None));
    denial(&tls_url(&cluster, &Certificates::generate(), None), "is not trusted");

    let mistaken = fairlock::Client::builder(&tls_url(shared(), &files, None));
    let error = try_connect(mistaken.connect_timeout(Duration::from_secs(1))).unwrap_err();
    assert!(error.to_string().contains("TLS"), "{error:?}");
    let plain = fairlock::Client::builder(&cluster.url("/r")).connect_timeout(Duration::from_secs(1));
    let error = try_connect(plain).unwrap_err();
    assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains("etcds://"), "{error:?}");
}

#[test]
#[ignore = "needs etcd"]
#[cfg(feature = "cli")]
fn without_a_given_authority_the_systems_roots_decide() {
    let files = Certificates::generate();
    let cluster = Cluster::builder(Service::Etcd).tls(&files, None).start();
    let status = |roots: &Certificates| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_fairlock"));
        command.args(["status", "--url", &format!("etcds://{}", cluster.endpoints())]);
        command.env("SSL_CERT_FILE", &roots.ca).output().unwrap().status.code()
    };
    assert_eq!((status(&files), status(&Certificates::generate())), (Some(0), Some(77)));
}

#[test]
#[ignore = "needs etcd"]
fn a_client_certificate_is_checked_and_names_the_user() {
    let files = Certificates::generate();
    let cluster = Cluster::builder(Service::Etcd).tls(&files, Some(&files.ca)).start();
    let flags = [("cacert", &files.ca), ("cert", &files.client_cert), ("key", &files.client_key)];
    let flags = flags.map(|(flag, path)| format!("--{flag}={}", path.display()));
    add_users(&cluster, &flags.each_ref().map(String::as_str));

    let url = tls_url(&cluster, &files, Some(&files));
    hand_over(&url);
    denial(&url.replace("/r?", "/other?"), "denied permission");
    denial(&tls_url(&cluster, &files, None), "refused our TLS handshake");
    denial(&tls_url(&cluster, &files, Some(&Certificates::generate())), "refused our TLS handshake");
}

#[test]
#[ignore = "needs etcd"]
fn a_client_reads_its_certificates_again() {
    let (files, stale) = (Certificates::generate(), Certificates::generate());
    let cluster = Cluster::builder(Service::Etcd).tls(&files, Some(&files.ca)).start();
    let client = Client::builder(&tls_url(&cluster, &files, Some(&stale))).build().unwrap();
    assert_eq!(client.names().unwrap_err().kind(), ErrorKind::Denied);
    std::fs::copy(&files.client_cert, &stale.client_cert).unwrap();
    std::fs::copy(&files.client_key, &stale.client_key).unwrap();
    hold(&client, "a").release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn wrong_credentials_are_refused_by_name_and_never_shown() {
    let cluster = start_with_users("--auth-token=simple");
    hand_over(&user_url(&cluster, PASSWORD, "/r"));
    let errors = [
        denial(&user_url(&cluster, "wrong-sesame", "/r"), "the password"),
        denial(&user_url(&cluster, PASSWORD, "/other"), "\"/other/\""),
        denial(&cluster.url("/r"), "needs a user"),
    ];
    assert!(!format!("{errors:?}").contains("sesame"), "{errors:?}");

    let client = connect(&user_url(&cluster, PASSWORD, "/r"));
    let _guard = hold(&client, "a");
    let stored = cluster.etcdctl(&["--user=root:root", "get", "--prefix", "/r/a/"]);
    assert!(stored.contains("since_ms") && !format!("{stored} {client:?}").contains("sesame"));
}

#[test]
#[ignore = "needs etcd"]
fn a_password_does_no_harm_where_there_are_no_users() {
    hand_over(&user_url(shared(), PASSWORD, &support::unique_root()));
}

#[test]
#[ignore = "needs etcd"]
fn everything_works_while_tokens_expire() {
    // Unlike a simple token, a JWT expires although it is in use.
    let key = scratch_dir();
    let key = key.path().join("jwt.key");
    std::fs::write(&key, "a key for one test").unwrap();
    let cluster =
        start_with_users(&format!("--auth-token=jwt,priv-key={},sign-method=HS256,ttl=2s", key.display()));
    let logins = || cluster.member(0).metric_where("grpc_server_started_total", "\"Authenticate\"");
    let [one, two] =
        [(); 2].map(|()| connect_with_ttl(&user_url(&cluster, PASSWORD, "/r"), Duration::from_secs(6)));
    let (holder, waiter) = (hold(&one, "a"), enqueue(&two, "a"));
    await_watches(&cluster, 3);

    let before = logins();
    eventually("both sessions to log in again, twice", || logins() >= before + 4.0);
    // These watches go onto streams whose tokens are dead.
    let (permit, mut last) = (two.semaphore("b", 2).unwrap().acquire().wait().unwrap(), enqueue(&one, "a"));
    await_watches(&cluster, 6);
    assert_eq!(one.names().unwrap(), ["a", "b"]);
    one.revoke("b", None).unwrap();
    eventually("the revocation", || permit.is_revoked());
    one.force_revoke("b", None).unwrap();
    assert!(permit.lost_within(LIMIT).is_some());

    holder.release().unwrap();
    let guard = granted(waiter);
    assert_waiting(&mut last);
    guard.release().unwrap();
    granted(last).release().unwrap();
    one.close().unwrap();
    two.close().unwrap();
    assert_eq!(cluster.etcdctl(&["--user=root:root", "get", "--prefix", "/r/"]), "");
}

#[test]
#[ignore = "needs etcd"]
fn a_changed_password_is_read_from_its_file_or_else_ends_the_wait() {
    let (cluster, directory) = (start_with_users("--auth-token=simple"), scratch_dir());
    let file = directory.path().join("password");
    std::fs::write(&file, PASSWORD).unwrap();
    let rotating =
        connect(&format!("etcd://client@{}/r?password_file={}", cluster.endpoints(), file.display()));
    let holder = hold(&rotating, "a");
    let mut waiter = enqueue(&connect(&user_url(&cluster, PASSWORD, "/r")), "a");

    std::fs::write(&file, "changed\n").unwrap();
    let mut change = cluster.etcdctl_command();
    change.args(["--user=root:root", "user", "passwd", "client", "--interactive=false"]);
    assert!(change.stdin(std::fs::File::open(&file).unwrap()).output().unwrap().status.success());
    assert_eq!(waiter.wait_for(LIMIT).unwrap_err().kind(), ErrorKind::Denied);
    holder.release().unwrap();
}

/// Runs an `etcdctl` command as root.
fn administer(cluster: &Cluster, command: &str) -> String {
    cluster.etcdctl(&["--user=root:root"].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
}

/// Whether this etcd renews a lease only for a user who may write all its keys.
fn checks_keep_alives() -> bool {
    match crate::support::servers::etcd_version() {
        [3, 4, patch] => patch >= 42,
        [3, 5, patch] => patch >= 28,
        later => later >= [3, 6, 9],
    }
}

/// Replaces the permission for the whole prefix with one for each of `names`.
fn allow_only(cluster: &Cluster, names: &[&str]) {
    for prefix in names.iter().flat_map(|name| [format!("/r/{name}/"), format!("/r/{name}./")]) {
        administer(cluster, &format!("role grant-permission locks --prefix readwrite {prefix}"));
    }
    administer(cluster, "role revoke-permission locks --prefix /r/");
}

#[test]
#[ignore = "needs etcd"]
fn a_lock_that_is_closed_to_us_harms_no_other_unless_etcd_refuses_the_lease() {
    let cluster = start_with_users("--auth-token=simple");
    let url = user_url(&cluster, PASSWORD, "/r");
    let (client, proxy) = (connect(&url), cluster.member(0).proxy());
    let busy = hold(&client, "busy");
    let client = connect_with_ttl(&format!("etcd://client:{PASSWORD}@{}/r", proxy.address()), 10 * LIMIT);
    let (kept, refused, mut waiter) = (hold(&client, "a"), hold(&client, "b"), enqueue(&client, "busy"));
    await_watches(&cluster, 5);
    allow_only(&cluster, &[".", "a"]);

    // A new stream reads every watched key.
    proxy.cut();
    assert_eq!(waiter.wait_for(LIMIT).unwrap_err().kind(), ErrorKind::Denied);
    if checks_keep_alives() {
        assert!(kept.lost_within(LIMIT).is_some() && refused.is_lost());
        return;
    }
    assert_eq!(refused.release().unwrap_err().kind(), ErrorKind::Denied);
    assert!(kept.lost_within(Duration::from_secs(1)).is_none());

    administer(&cluster, "role grant-permission locks --prefix readwrite /r/");
    hold(&client, "b").release().unwrap();
    busy.release().unwrap();
    hold(&client, "busy").release().unwrap();
    kept.release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_ticket_that_we_may_not_delete_goes_with_its_session() {
    let cluster = start_with_users("--auth-token=simple");
    let client = connect_with_ttl(&user_url(&cluster, PASSWORD, "/r"), Duration::from_secs(4));
    let guard = hold(&client, "b");
    allow_only(&cluster, &[".", "a"]);
    assert_eq!(guard.release().unwrap_err().kind(), ErrorKind::Denied);
    eventually("the ticket to go", || administer(&cluster, "get --prefix /r/b/").is_empty());
    hold(&client, "a").release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_session_that_fails_leaves_its_holders_tickets_until_the_lease_runs_out() {
    let cluster = start_with_users("--auth-token=simple");
    let client = connect_with_ttl(&user_url(&cluster, PASSWORD, "/r"), Duration::from_secs(10));
    let guard = hold(&client, "a");
    let mut next = enqueue(&connect(&format!("etcd://root:root@{}/r", cluster.endpoints())), "a");
    // The ticket may still be deleted, but the heartbeat's read is refused.
    allow_only(&cluster, &["a"]);
    assert!(guard.lost_within(LIMIT).is_some());
    drop((guard, client));
    assert_waiting(&mut next);
    granted(next).release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_user_that_may_only_read_sees_all() {
    let cluster = start_with_users("--auth-token=simple");
    for step in [
        "user add reader:look",
        "role add eyes",
        "role grant-permission eyes --prefix read /r/",
        "user grant-role reader eyes",
    ] {
        administer(&cluster, step);
    }
    let reader = format!("etcd://reader:look@{}/r", cluster.endpoints());
    crate::reading::assert_reads_and_cannot_write(&user_url(&cluster, PASSWORD, "/r"), &reader);
}
