//! The Python package's suite, on servers of this one. `scripts/python.sh` installs the package.
//!
//! It is the longest test. Tests start in the order of their names, so this one comes first.
#![cfg(all(feature = "zookeeper", feature = "etcd", feature = "postgres"))]

use std::process::Command;

use crate::support::{Cluster, Service, spawn_bound, unique_root};

#[test]
#[ignore = "needs the Python package, and every service"]
fn pytest_passes() {
    let mut pytest = Command::new("target/python-dev/bin/python");
    pytest.args(["-B", "-m", "pytest", "--quiet"]).args(std::env::var("FAIRLOCK_PYTEST_ONLY"));
    for (variable, service) in
        [("ZOOKEEPER", Service::ZooKeeper), ("ETCD", Service::Etcd), ("POSTGRES", Service::Postgres)]
    {
        pytest.env(format!("FAIRLOCK_TEST_{variable}"), Cluster::shared(service).url(&unique_root()));
    }
    assert!(spawn_bound(pytest).wait().unwrap().success());
}
