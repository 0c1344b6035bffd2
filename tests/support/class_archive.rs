//! ZooKeeper's classes, saved as the JVM has loaded them. That halves the work of starting a server.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use super::Signal;

use super::{Cluster, Service, servers};

/// Tells a JVM to use the archive, which is kept between runs. One with another class path or version does without.
pub(super) static FLAG: LazyLock<String> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let kept = directory.join(format!("zookeeper-{}.jsa", servers::choice()));
    if !kept.exists() {
        let work = tempfile::tempdir_in(directory).expect("make a directory");
        let made = work.path().join("classes.jsa");
        let save = format!("-XX:ArchiveClassesAtExit={}", made.display());
        // The leader of an ensemble loads the most.
        let cluster = Cluster::builder(Service::ZooKeeper).members(2).quick_jvm(false);
        let cluster = cluster.flag("-XX:+UseSerialGC").flag(save).start();
        cluster.member(cluster.leader()).stop(Signal::TERM);
        fs::rename(made, &kept).expect("keep the archive");
    }
    format!("-XX:SharedArchiveFile={}", kept.display())
});
