//! The parts of the library's surface that need no particular back end.

use std::error::Error as _;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fairlock::blocking::{Client, FenceGate};
use fairlock::{ConnectionState, ErrorKind, testing};

use crate::support::{LIMIT, alone};

#[test]
fn a_client_that_is_cut_off_loses_its_guards_and_keeps_its_places() {
    let [ours, rival] = [(); 2].map(|()| Client::connect("mem://cut-off").unwrap());
    let (old, held) =
        (ours.mutex("a").unwrap().lock().wait().unwrap(), rival.mutex("b").unwrap().lock().wait().unwrap());
    let mut waiter = ours.mutex("b").unwrap().enqueue().unwrap();
    let told = std::thread::spawn(move || (old.lost_within(LIMIT).unwrap().kind(), old));
    testing::cut_off(ours.as_ref()).unwrap();
    let (why, old) = told.join().unwrap();
    assert_eq!((why, ours.connection_state()), (ErrorKind::Lost, ConnectionState::Reconnecting));
    let unanswered = ours.mutex("c").unwrap().lock().timeout(Duration::from_millis(10)).wait();
    assert_eq!(unanswered.unwrap_err().kind(), ErrorKind::Unreachable);
    held.release().unwrap();
    assert!(waiter.wait_for(Duration::from_millis(50)).unwrap().is_none());

    testing::reconnect(ours.as_ref()).unwrap();
    assert_eq!(waiter.id(), waiter.wait_for(LIMIT).unwrap().unwrap().id());
    assert!(old.is_lost());
    old.regain(LIMIT).unwrap().release().unwrap();
}

#[test]
fn a_client_that_expires_loses_its_tickets_and_goes_on() {
    let [ours, rival] = [(); 2].map(|()| Client::connect("mem://expire").unwrap());
    let old = ours.mutex("a").unwrap().lock().wait().unwrap();
    let [rejoins, next] = [&ours, &rival].map(|client| client.mutex("a").unwrap().enqueue().unwrap());
    testing::expire(ours.as_ref()).unwrap();
    assert!(old.is_lost() && old.regain(LIMIT).is_err());
    let fence = next.wait().unwrap().fence();
    assert!(rejoins.wait().unwrap().fence() > fence);
}

#[test]
fn a_directory_is_given_as_any_path_and_cannot_be_cut_off() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join(OsStr::from_bytes(b"not \xff text"));
    let mut guards = Client::directory(&path).unwrap().lock_all(["b", "a"]).wait().unwrap().into_guards();
    let other = Client::directory(&path).unwrap();
    assert_eq!(other.names().unwrap(), ["a", "b"]);
    guards.remove(0).release().unwrap();
    assert_eq!(other.names().unwrap(), ["b"]);
    assert_eq!(testing::cut_off(other.as_ref()).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn an_error_of_the_system_is_the_source() {
    let parent = tempfile::tempdir().unwrap();
    let error = FenceGate::new(parent.path().join("missing/gate")).admit(1).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(source.kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn the_limit_of_a_re_entry_goes_with_its_guard() {
    let owner = Client::connect("mem://re-entry").unwrap().reentrant_mutex("a").unwrap();
    let outer = owner.lock().wait().unwrap();
    drop(owner.lock().max_hold(Duration::from_millis(500)).wait().unwrap());
    assert!(outer.lost_within(Duration::from_millis(700)).is_none());
}

struct Lines(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn events_have_fields_and_a_subscriber_that_blocks_holds_up_no_task() {
    alone(|| {
        let written = Arc::new(Mutex::new(Vec::new()));
        let (kept, client) = (written.clone(), Client::connect("mem://events").unwrap());
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::DEBUG);
        subscriber.with_writer(move || Lines(kept.clone())).init();
        let guard = client.mutex("traced").unwrap().lock().wait().unwrap();
        let ticket = format!("ticket={:?}", guard.id());
        let blocked = written.lock().unwrap();
        guard.release().unwrap();
        client.mutex("traced").unwrap().enqueue().unwrap().position().unwrap();
        drop(blocked);
        let has_line = |field: &str| {
            let text = String::from_utf8(written.lock().unwrap().clone()).unwrap();
            text.lines()
                .any(|line| [r#"name="traced""#, &ticket, field].iter().all(|part| line.contains(part)))
        };
        let began = std::time::Instant::now();
        while !has_line("wait=") || !has_line("hold=") {
            assert!(began.elapsed() < LIMIT, "{}", String::from_utf8_lossy(&written.lock().unwrap()));
            std::thread::sleep(Duration::from_millis(10));
        }
    });
}

#[tokio::test]
async fn a_client_that_is_built_closed_checks_and_makes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("locks");
    let client = fairlock::ClientBuilder::directory(&path).build_closed().unwrap();
    assert_eq!(client.address(), path.to_str().unwrap());
    assert_eq!(client.mutex("a//b").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(client.mutex("a").unwrap().lock().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(client.queue("a").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(client.connection_state(), ConnectionState::Closed);
    assert!(!path.exists());
}

#[tokio::test]
async fn the_same_settings_share_a_client_until_it_is_closed() {
    let builder = fairlock::Client::builder("mem://shared-client");
    let guard = builder.shared().unwrap().mutex("a").unwrap().lock().await.unwrap();
    builder.clone().ttl(Duration::from_secs(60)).shared().unwrap().close().await.unwrap();
    assert!(!guard.is_lost());
    builder.shared().unwrap().close().await.unwrap();
    assert!(guard.is_lost());
    builder.shared().unwrap().mutex("a").unwrap().lock().await.unwrap().release().await.unwrap();
}
