//! Where other clients are found. `scripts/setup.sh` puts them there; a missing one is a failure.

use std::path::{Path, PathBuf};
use std::process::Command;

const ZOOKEEPER_JARS: [&str; 6] =
    ["zookeeper", "zookeeper-jute", "slf4j-api", "slf4j-nop", "metrics-core", "snappy-java"];
const CURATOR_JARS: [&str; 4] = ["curator-client", "curator-framework", "curator-recipes", "guava"];

/// A Python that has kazoo: `FAIRLOCK_TEST_PYTHON`, or the one in `target/peers/venv`.
pub fn python() -> PathBuf {
    match std::env::var_os("FAIRLOCK_TEST_PYTHON") {
        Some(interpreter) => interpreter.into(),
        None => installed(directory().join("venv/bin/python")),
    }
}

/// `target/peers`, which is also the place for peers that a test compiles.
pub fn directory() -> PathBuf {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers");
    std::fs::create_dir_all(&directory).expect("create target/peers");
    directory
}

/// The path of one of Debian's jars, named without `.jar`.
pub fn jar(name: &str) -> String {
    installed(format!("/usr/share/java/{name}.jar").into()).display().to_string()
}

/// What a ZooKeeper server needs for TLS.
pub fn netty_classpath() -> String {
    let parts = ["buffer", "codec", "common", "handler", "resolver", "transport"];
    let native = ["transport-native-epoll", "transport-native-unix-common"];
    parts.iter().chain(&native).map(|part| jar(&format!("netty-{part}"))).collect::<Vec<_>>().join(":")
}

/// The class path of a program that uses Curator's recipes.
pub fn curator_classpath() -> String {
    format!("{}:{}", CURATOR_JARS.map(jar).join(":"), ZOOKEEPER_JARS.map(jar).join(":"))
}

/// The `go` command, set to build against Debian's etcd sources.
pub fn go() -> Command {
    let mut command = Command::new("go");
    command.env("GO111MODULE", "off").env("GOPATH", installed("/usr/share/gocode".into()));
    command.env("GOCACHE", directory().join("go-cache"));
    command
}

pub(super) fn installed(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "{} is missing: run scripts/setup.sh", path.display());
    path
}
