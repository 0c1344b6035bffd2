//! Waiting for a condition. Every wait has a limit, and names what it waited for when it fails.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// The outer limit of a wait, which is there to end a hang. Beside the other tests a thread may get a thirtieth of a
/// core. It stays below the TTL of 300 s that tests take so that no expiry tidies up for them.
pub const LIMIT: Duration = Duration::from_secs(180);

/// How often to make a request with a short timeout. It ends as unreachable if the server takes 0.4 s too long, as one
/// that other tests share now and then does. The last outcome counts, whatever it is.
pub const TRIES: usize = 5;

/// Waits until `check` is true.
#[track_caller]
pub fn eventually(what: &str, check: impl FnMut() -> bool) {
    eventually_within(LIMIT, what, check);
}

/// Waits until `check` is true, for at most `limit`.
#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut check: impl FnMut() -> bool) {
    wait_for_within(limit, what, || check().then_some(()));
}

/// Waits until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    wait_for_within(LIMIT, what, check)
}

/// Waits until `check` gives a value, for at most `limit`.
#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain for: {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
