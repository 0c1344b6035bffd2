//! Addresses, passwords and certificates as people really supply them, given to the real binary.

#![cfg(all(feature = "cli", feature = "zookeeper", feature = "etcd"))]

mod addresses;
mod certificates;
mod passwords;

use std::process::{Command, Stdio};

/// A run of `true` under a lock at `url`.
fn run(url: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairlock"));
    command.args(["run", "-n", "--connect-timeout", "60", "--url", url, "job", "true"]);
    command.env_remove("FAIRLOCK_HELD").stdin(Stdio::null());
    command
}

/// Checks the exit code, and that standard error has `words`.
#[track_caller]
fn expect(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && error.contains(words), "{command:?}: {output:?}");
}

#[track_caller]
fn works(url: &str) {
    expect(&mut run(url), 0, "");
}

/// Makes two tests of each function that takes a service.
macro_rules! on_both_services {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            #[ignore = "needs ZooKeeper"]
            fn zookeeper() {
                super::$case(crate::support::Service::ZooKeeper);
            }

            #[test]
            #[ignore = "needs etcd"]
            fn etcd() {
                super::$case(crate::support::Service::Etcd);
            }
        }
    )*};
}
use on_both_services;
