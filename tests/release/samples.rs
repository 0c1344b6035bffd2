//! What earlier releases have stored still opens. `samples/COMMIT` has files as that commit's binary left them.
//!
//! Each queue was copied while two runs stood in it: a holder of one of two slots, and a reader that waited. The
//! directory's counter was far ahead of the clock, so a fence that follows from it cannot be the clock's.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::site::Version::Today;
use super::site::{Site, assert_extends};
use crate::local::site::{AREA, lock_bytes, open};

const QUEUE: &str = "fairlock.d/job-a68d4c91f68b5822836dbc796f0cf96c.queue";
const OWNERS: [i64; 2] = [0x6f_9fc9_af4f, 0xc5_95e8_ea3f];

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release/samples/f52dda7").join(name)
}

fn directory_with(files: &[&str]) -> Site {
    let site = Site::local();
    fs::create_dir(site.path("fairlock.d")).unwrap();
    for file in files {
        fs::copy(sample(file), site.path(file)).unwrap();
    }
    site
}

fn next_fence(site: &Site) -> String {
    site.expect(Today, 0, &["run", "-w", "60", "job", "printenv", "FAIRLOCK_FENCE"])
}

fn assert_both_tickets_stand(site: &Site) {
    let [holder, waiter] = &site.tickets(Today)[..] else { panic!("two tickets should stand") };
    let owner = json!({"host": "build-3", "user": "root"});
    assert_extends(&owner, holder);
    assert_extends(&owner, waiter);
    assert_extends(&json!({"state": "holding", "mode": "slot", "slot": 0, "label": "naïve \"v42\""}), holder);
    assert_extends(&json!({"state": "waiting", "mode": "shared", "label": "report"}), waiter);
    assert!(holder["since"].as_str().unwrap().starts_with("2026-12-31T23:22:"), "{holder}");
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
    site.expect(Today, 78, &["run", "-n", "--slots=3", "job", "true"]);
}

#[test]
fn fences_go_on_from_a_directorys_counter() {
    let site = directory_with(&["fairlock.d/counter"]);
    assert_eq!(next_fence(&site), "9000000000000004\n");
}

#[test]
fn a_directorys_tickets_stand_while_their_owners_live_and_are_then_passed() {
    let site = directory_with(&["fairlock.d/counter", QUEUE]);
    let presence = open(&site.path(QUEUE));
    for owner in OWNERS {
        lock_bytes(&presence, libc::F_RDLCK, AREA + owner, 1);
    }
    assert_both_tickets_stand(&site);
    lock_bytes(&presence, libc::F_UNLCK, AREA, AREA);
    let fence: u64 = next_fence(&site).trim().parse().unwrap();
    assert!(fence > 9_000_000_000_000_005, "{fence}");
}

#[test]
fn a_gate_has_its_mark() {
    let site = directory_with(&["gate"]);
    site.expect(Today, 76, &["fence", "gate", "41", "true"]);
    site.expect(Today, 0, &["fence", "gate", "42", "true"]);
}

/// A service's sample has a line for each key and one for its value, in order of creation, under the root `/r`.
#[cfg(any(feature = "zookeeper", feature = "etcd"))]
fn entries(name: &str, site: &Site) -> Vec<(String, String)> {
    let text = fs::read_to_string(sample(name)).unwrap().replace("/r/", &format!("{}/", site.root));
    let lines = Vec::from_iter(text.lines());
    lines.chunks(2).map(|entry| (entry[0].into(), entry[1].into())).collect()
}

#[test]
#[cfg(feature = "etcd")]
#[ignore = "needs etcd"]
fn etcds_tickets_stand() {
    use crate::support::{Cluster, Service};

    let site = Site::on(Service::Etcd);
    for (key, value) in entries("etcd", &site) {
        Cluster::shared(Service::Etcd).etcdctl(&["put", &key, &value]);
    }
    assert_both_tickets_stand(&site);
}

#[tokio::test]
#[cfg(feature = "zookeeper")]
#[ignore = "needs ZooKeeper"]
async fn zookeepers_tickets_stand() {
    use zookeeper_client::{Acls, CreateMode};

    use crate::support::{Cluster, Service};
    use crate::zookeeper::site::plain_connector;

    let site = Site::on(Service::ZooKeeper);
    let owner = plain_connector().connect(&Cluster::shared(Service::ZooKeeper).endpoints()).await.unwrap();
    let lock = format!("{}/job", site.root);
    owner.mkdir(&lock, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
    for (path, data) in entries("zookeeper", &site) {
        // The server adds the number.
        let stem = path.trim_end_matches(|c: char| c.is_ascii_digit());
        let mode = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        owner.create(stem, data.as_bytes(), &mode).await.unwrap();
    }
    assert_both_tickets_stand(&site);
}
