//! Sets `cfg(portable)` where the code that needs Linux is not to be used.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(portable)");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if !is_linux || is_asked_for() {
        println!("cargo::rustc-cfg=portable");
    }
}

/// The feature keeps such a build apart from the usual one. The variable keeps `--all-features` from making it.
fn is_asked_for() -> bool {
    if env::var_os("CARGO_FEATURE_PORTABLE").is_none() {
        return false;
    }
    println!("cargo::rerun-if-env-changed=FAIRLOCK_TEST_PORTABLE");
    env::var_os("FAIRLOCK_TEST_PORTABLE").is_some()
}
