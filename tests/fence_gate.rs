//! The fence gate, with real files and processes.

use std::fs;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use fairlock::ErrorKind;
use fairlock::blocking::FenceGate;

use crate::support::{eventually, rerun, scratch_dir, spawn_bound, this_test};

const DIRECTORY: &str = "FAIRLOCK_TEST_GATES";
const AT_42: &str = "fairlock-gate 1 00000000000000000042 06e8a8e5e750b61b\n";

fn new_gate() -> (tempfile::TempDir, PathBuf, FenceGate) {
    let directory = scratch_dir();
    let path = directory.path().join("gate");
    (directory, path.clone(), FenceGate::new(path))
}

#[track_caller]
fn refusal(gate: &FenceGate, fence: u64) -> (ErrorKind, String) {
    let error = gate.admit(fence).unwrap_err();
    (error.kind(), error.to_string())
}

pub fn is_locked(path: &Path) -> bool {
    let probe = fs::File::open(path).unwrap();
    let is_locked = probe.try_lock().is_err();
    // Closing is not enough: a child that another test is starting has a copy.
    probe.unlock().unwrap();
    is_locked
}

#[test]
fn only_a_lower_fence_is_refused() {
    let (_directory, path, gate) = new_gate();
    assert_eq!(gate.mark().unwrap(), None);
    assert!(!path.exists());
    for fence in [0, 0, 7, 7, u64::MAX] {
        let _admission = gate.admit(fence).unwrap();
        assert_eq!(gate.mark().unwrap(), Some(fence));
    }
    assert_eq!(refusal(&FenceGate::new(&path), u64::MAX - 1).0, ErrorKind::Stale);
    assert_eq!(gate.mark().unwrap(), Some(u64::MAX));
    assert!(!is_locked(&path));
}

#[test]
fn the_format_is_pinned() {
    let (directory, path, gate) = new_gate();
    drop(gate.admit(42).unwrap());
    assert_eq!(fs::read_to_string(&path).unwrap(), AT_42);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    fs::write(&path, "fairlock-gate 1 -------------------- d4b24271218daff1\n").unwrap();
    assert_eq!(gate.mark().unwrap(), None);
    drop(gate.admit(0).unwrap());
    fs::write(&path, "fairlock-gate 2 anything 80bc6e7cf26ed49c\n").unwrap();
    assert!(refusal(&gate, 43).1.contains("version 2; upgrade"));
}

#[test]
fn every_damage_is_an_error_and_is_left_as_it_is() {
    let (_directory, path, gate) = new_gate();
    let sound = AT_42.as_bytes();
    let truncated = (0..sound.len()).map(|length| sound[..length].to_vec());
    let flipped = (0..sound.len() * 8).map(|bit| {
        let mut bytes = sound.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let foreign = [b"42\n".to_vec(), vec![0; sound.len()], sound.repeat(2), vec![b'x'; 10_000]];
    for damaged in truncated.chain(flipped).chain(foreign) {
        fs::write(&path, &damaged).unwrap();
        assert_eq!(refusal(&gate, 99).0, ErrorKind::Io, "{damaged:?}");
        assert_eq!(gate.mark().unwrap_err().kind(), ErrorKind::Io);
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn a_path_that_cannot_be_a_gate_is_an_error() {
    let (directory, pipe, _) = new_gate();
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    symlink("loop", directory.path().join("loop")).unwrap();
    for path in ["gate", ".", "missing/gate", "missing/", "loop"] {
        assert_eq!(refusal(&FenceGate::new(directory.path().join(path)), 1).0, ErrorKind::Io, "{path}");
    }
    assert_eq!(refusal(&FenceGate::new(""), 1).0, ErrorKind::InvalidInput);
}

#[test]
fn links_lead_to_one_gate_even_before_it_exists() {
    let (directory, path, gate) = new_gate();
    let link = directory.path().join("link");
    symlink("gate", &link).unwrap();
    let admission = FenceGate::new(&link).admit(9).unwrap();
    assert!(link.is_symlink() && is_locked(&path));
    drop(admission);
    assert_eq!(refusal(&gate, 8).0, ErrorKind::Stale);
}

#[tokio::test]
async fn a_later_fence_waits_for_the_admitted_write_and_can_be_cancelled() {
    let (_directory, path, _) = new_gate();
    let gate = fairlock::FenceGate::new(path);
    let admission = gate.admit(1).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), gate.admit(3)).await.is_err());
    assert_eq!(gate.mark().await.unwrap(), Some(1));
    let waiting = std::thread::spawn(move || futures_executor::block_on(gate.admit(4)).map(drop));
    drop(admission);
    waiting.join().unwrap().unwrap();
}

#[test]
fn only_the_process_that_was_admitted_unlocks() {
    let (_directory, path, gate) = new_gate();
    let admission = gate.admit(1).unwrap();
    // SAFETY: the child only closes a descriptor and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(admission);
        // SAFETY: `_exit` takes no pointer and does not return.
        unsafe { libc::_exit(0) }
    }
    rustix::process::waitpid(rustix::process::Pid::from_raw(child), rustix::process::WaitOptions::empty())
        .unwrap();
    assert!(is_locked(&path));
    let _inherited = admission.as_fd().try_clone_to_owned().unwrap();
    drop(admission);
    assert!(!is_locked(&path));
}

/// Takes each gate in turn up to a mark of 5, so that kills fall on creation as well as on raising.
fn write_for_ever(directory: &Path) -> ! {
    let mut log = fs::File::options().append(true).open(directory.join("log")).unwrap();
    let pid = std::process::id();
    let mut number = fs::read_dir(directory.join("gates")).unwrap().count().saturating_sub(1);
    loop {
        let gate = FenceGate::new(directory.join(format!("gates/{number}")));
        for fence in 1..=5 {
            match gate.admit(fence) {
                Ok(_admission) => {
                    for step in ["begins", "ends"] {
                        // Each line has a length that divides a page, so KILL cannot cut it short.
                        let line = format!("{number} {fence} {pid} {step}");
                        log.write_all(format!("{line:63}\n").as_bytes()).unwrap();
                        std::thread::yield_now();
                    }
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Stale, "{error}"),
            }
        }
        number += 1;
    }
}

/// In a writer's process, this test is the way in.
#[test]
fn writers_that_are_killed_at_random_never_overlap_or_lower_a_mark() {
    if let Some(directory) = std::env::var_os(DIRECTORY) {
        write_for_ever(directory.as_ref());
    }
    let directory = scratch_dir();
    let (log, gates) = (directory.path().join("log"), directory.path().join("gates"));
    fs::create_dir(&gates).unwrap();
    fs::write(&log, "").unwrap();
    let start = || {
        let mut command = rerun(&this_test());
        command.env(DIRECTORY, directory.path());
        command.stdout(Stdio::null());
        spawn_bound(command)
    };
    let kill = |mut writer: Child| {
        assert_eq!(writer.try_wait().unwrap(), None, "a writer failed");
        writer.kill().unwrap();
        writer.wait().unwrap();
    };
    let (mut writers, mut rng) = (vec![start(), start(), start()], fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        let written = || fs::metadata(&log).unwrap().len();
        let before = written();
        eventually("another write", || written() > before);
        std::thread::sleep(Duration::from_micros(rng.u64(..10_000)));
        kill(writers.swap_remove(rng.usize(..3)));
        writers.push(start());
    }
    writers.into_iter().for_each(kill);

    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<Vec<_>> = log.lines().map(|line| line.split_whitespace().collect()).collect();
    for gate in fs::read_dir(gates).unwrap().flatten() {
        let writes: Vec<_> = lines.iter().filter(|line| gate.file_name() == line[0]).collect();
        for pair in writes.windows(2) {
            assert!(pair[0][1] <= pair[1][1], "a stale write: {pair:?}");
            assert!(pair[1][3] == "begins" || pair[0][..3] == pair[1][..3], "an overlap: {pair:?}");
        }
        let last = writes.last().map(|line| line[1].parse().unwrap());
        assert!(FenceGate::new(gate.path()).mark().unwrap() >= last);
    }
}
