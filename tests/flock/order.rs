//! What flock(1) lacks: order, and a queue that can be seen.

use std::fs::{self, File};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::site::{FAIRLOCK, Site, ended, succeed};
use crate::support::{Port, eventually, signal, spawn_bound};

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[test]
fn waiters_of_every_form_are_served_in_order_of_arrival() {
    let site = Site::new();
    fs::hard_link(&site.file, site.work.join("alias")).unwrap();
    let (held, link) = (site.hold(File::lock), site.links.join("flock"));
    let forms = [
        r#""$FAIRLOCK" flock f -c "echo $0 >> log""#,
        r#"("$FAIRLOCK" flock 9; echo $0 >> log) 9> f"#,
        r#""$1" -F -w 60 alias -c "echo $0 >> log""#,
        r#"url=$FAIRLOCK_URL; unset FAIRLOCK_URL; "$FAIRLOCK" --url "$url" flock -o f -c "echo $0 >> log""#,
    ];
    let start = |(form, number): (&str, String)| {
        site.queue(site.command("sh", &["-c", form, &number, link.to_str().unwrap()]))
    };
    let waiters = Vec::from_iter(forms.into_iter().cycle().zip(numbers(12)).map(start));
    drop(held);
    succeed(waiters);
    assert_eq!(site.log(), numbers(12));
    eventually("no litter", || fs::read_dir(format!("{}/fairlock.d", site.url)).unwrap().count() == 1);
}

#[test]
fn a_writer_goes_before_the_readers_that_come_after_it() {
    let site = Site::new();
    // Not ours, or the commands would count as running under it.
    let mut first = site.flock(&["-s", "f", "cat"]);
    first.stdin(Stdio::piped());
    let mut first = spawn_bound(first);
    eventually("the first reader", || !site.is_free());
    assert_eq!(site.code(&["-sn", "f", "true"]), 0);
    let writer = site.logger(&[], "writer");
    assert_eq!([site.code(&["-sn", "f", "true"]), site.code(&["-s", "-w.05", "f", "true"])], [1, 1]);
    assert_eq!(ended(spawn_bound(site.command("flock", &["-sn", "f", "true"]))), 0, "the system's overtakes");
    // Each waits for the other, so they must hold together.
    let readers = ["echo > pipe", "read -r _ < pipe"].map(|step| {
        let _ = site.command("mkfifo", &["pipe"]).output();
        site.queue(site.flock(&["-s", "f", "-c", &format!("{step}; echo reader >> log")]))
    });
    let last = site.logger(&[], "last");
    drop(first.stdin.take());
    succeed([first, writer, last].into_iter().chain(readers));
    assert_eq!(site.log(), ["writer", "reader", "reader", "last"]);
}

#[test]
fn a_writer_gets_in_under_a_stream_of_readers_that_never_leaves_a_gap() {
    let (site, entries, is_over) = (Site::new(), AtomicUsize::new(0), AtomicBool::new(false));
    let lock = site.lock();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // It lets go only when it has the next, or is refused that.
            let mut held = None;
            while !is_over.load(Ordering::SeqCst) {
                held = lock.try_lock().shared().wait().ok();
                entries.fetch_add(held.iter().count(), Ordering::SeqCst);
            }
            drop(held);
        });
        eventually("the stream to run", || entries.load(Ordering::SeqCst) > 0);
        let system = ended(spawn_bound(site.command("flock", &["-w.2", "f", "true"])));
        let ours = site.code(&["-w30", "f", "true"]);
        is_over.store(true, Ordering::SeqCst);
        assert_eq!((system, ours), (1, 0));
    });
}

#[test]
fn a_waiter_that_is_killed_or_times_out_holds_up_nobody() {
    let site = Site::new();
    let held = site.hold(File::lock);
    let mut waiters = Vec::from_iter(numbers(5).iter().map(|line| site.logger(&[], line)));
    for index in [2, 0] {
        signal(&waiters[index], Signal::KILL);
        assert_eq!(ended(waiters.remove(index)), -1);
    }
    assert_eq!(site.code(&["-w.05", "-E9", "f", "true"]), 9);
    site.wait_for_waiters(3);
    drop(held);
    succeed(waiters);
    assert_eq!(site.log(), ["1", "3", "4"]);
}

fn stop(waiter: &Child) {
    signal(waiter, Signal::STOP);
    let threads = || fs::read_dir(format!("/proc/{}/task", waiter.id())).unwrap().flatten();
    let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).unwrap_or_default();
    eventually("it to stop", || threads().all(|thread| status(thread).contains("(stopped)")));
}

#[test]
fn a_stopped_waiter_keeps_its_place_until_its_turn_and_is_then_passed() {
    let site = Site::new();
    let held = site.hold(File::lock);
    let (stopped, next) = (site.logger(&[], "stopped"), site.logger(&[], "next"));
    stop(&stopped);
    assert_eq!(site.code(&["-w.2", "f", "true"]), 1);
    assert_eq!(site.waiters(), [stopped.id(), next.id()]);
    drop(held);
    succeed([next]);
    signal(&stopped, Signal::CONT);
    succeed([stopped]);
    assert_eq!(site.log(), ["next", "stopped"]);
}

#[test]
fn a_try_passes_a_stopped_waiter_of_either_kind() {
    for kind in ["-x", "--fcntl"] {
        let site = Site::new();
        let mut holder = site.flock(&[kind, "f", "cat"]);
        holder.stdin(Stdio::piped());
        let mut holder = spawn_bound(holder);
        eventually("the holder", || holder.try_wait().unwrap().is_none() && site.locks("ADVISORY") == 1);
        let stopped = site.logger(&[kind], "stopped");
        eventually("it to wait in the kernel", || site.blocked() == 1);
        stop(&stopped);
        drop(holder.stdin.take());
        succeed([holder]);
        assert_eq!(site.code(&[kind, "-n", "f", "-c", "echo try >> log"]), 0);
        signal(&stopped, Signal::CONT);
        succeed([stopped]);
        assert_eq!(site.log(), ["try", "stopped"]);
    }
}

#[test]
fn a_waiter_that_gives_up_leaves_the_lock_that_another_took_for_its_descriptor() {
    for is_first in [true, false] {
        let site = Site::new();
        let (reader, shared) = (site.hold(File::lock_shared), File::open(&site.file).unwrap());
        let ahead = (!is_first).then(|| site.logger(&[], "ahead"));
        let mut command = site.flock(&["-w5", "0"]);
        command.stdin(shared.try_clone().unwrap());
        let waiter = site.queue(command);
        eventually("the first to wait in the kernel", || site.blocked() == 1);
        shared.lock_shared().unwrap();
        assert_eq!(ended(waiter), 1);
        reader.0.unlock().unwrap();
        assert!(!site.is_free() && site.log().is_empty());
        shared.unlock().unwrap();
        succeed(ahead);
    }
}

#[test]
fn nothing_that_befalls_the_queue_ends_a_wait() {
    let site = Site::new();
    let held = site.hold(File::lock);
    let waiters = [site.logger(&[], "a"), site.logger(&[], "b")];
    let (client, [a, b]) = (site.client(), [0, 1].map(|index| waiters[index].id()));
    let name = &client.names().unwrap()[0];
    client.revoke(name, None).unwrap();
    eventually("the first to go to the back", || site.waiters() == [b, a]);
    client.force_revoke(name, None).unwrap();
    eventually("the first to go to the back", || site.waiters() == [a, b]);
    fs::rename(&site.url, site.work.join("moved")).unwrap();
    site.wait_for_waiters(2);
    assert_eq!(site.log(), [""; 0]);
    drop(held);
    succeed(waiters);
    assert_eq!(site.log().len(), 2);
}

#[test]
fn without_a_usable_directory_the_file_is_locked_all_the_same() {
    let site = Site::new();
    let held = site.hold(File::lock);
    let mut command = site.flock(&["--verbose", "f", "true"]);
    command.env("FAIRLOCK_URL", &site.file).stdout(Stdio::null()).stderr(Stdio::piped());
    let waiter = spawn_bound(command);
    eventually("it to wait in the kernel", || site.blocked() == 1);
    drop(held);
    let output = waiter.wait_with_output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("in no order"),
        "{output:?}"
    );
}

#[test]
fn the_address_of_a_service_stands_for_the_default_directory() {
    let (site, port) = (Site::new(), Port::reserve());
    let held = site.hold(File::lock);
    let mut command = site.flock(&["f", "true"]);
    command.env("FAIRLOCK_URL", format!("zk://127.0.0.1:{}/locks", port.number()));
    let (waiter, client) = (spawn_bound(command), fairlock::blocking::Client::local().unwrap());
    let is_ours = |ticket: &fairlock::TicketInfo| ticket.pid() == Some(waiter.id());
    eventually("its ticket", || {
        client.queues(Some("fairlock.flock")).unwrap().values().flatten().any(is_ours)
    });
    drop(held);
    succeed([waiter]);
}

#[test]
fn two_waiters_with_one_descriptor_do_not_wait_for_each_other() {
    let site = Site::new();
    let (held, shared) = (site.hold(File::lock), File::open(&site.file).unwrap());
    let on_shared = || {
        let mut command = site.flock(&["0"]);
        command.stdin(shared.try_clone().unwrap());
        site.queue(command)
    };
    let (first, between, second) = (on_shared(), site.logger(&[], "between"), on_shared());
    drop(held);
    succeed([first, second]);
    assert_eq!(site.log(), [""; 0]);
    shared.unlock().unwrap();
    succeed([between]);
}

#[test]
fn fcntl_locks_are_apart_from_flock_and_have_their_own_order() {
    let site = Site::new();
    let on = |file: &File, args: &[&str]| {
        let mut command = site.flock(&[&["--fcntl"], args, &["0"]].concat());
        command.stdin(file.try_clone().unwrap());
        spawn_bound(command)
    };
    let open = || File::options().read(true).write(true).open(&site.file).unwrap();
    let (_flock, ours, other) = (site.hold(File::lock), open(), open());
    succeed([on(&ours, &["-s"]), on(&other, &["-s"])]);
    let classic = rustix::fs::fcntl_lock(open(), rustix::fs::FlockOperation::NonBlockingLockExclusive);
    assert_eq!(classic, Err(rustix::io::Errno::AGAIN));
    let waiters = Vec::from_iter(numbers(3).iter().map(|line| site.logger(&["--fcntl"], line)));
    // It keeps its shared lock while it waits, so it must not queue behind those who wait for that.
    let upgrade = on(&ours, &["-x"]);
    eventually("it to wait in the kernel", || site.blocked() == 2);
    succeed([on(&other, &["-u"]), upgrade]);
    assert_eq!(site.log(), [""; 0]);
    succeed([on(&ours, &["-u"])].into_iter().chain(waiters));
    assert_eq!(site.log(), numbers(3));
    assert_eq!(ended(on(&File::open(&site.file).unwrap(), &["-x"])), 65);
}

#[test]
fn status_shows_the_waiters_under_the_path_of_the_file() {
    let site = Site::new();
    let odd = site.work.join("a\x1b[2J\n\"b");
    fs::hard_link(&site.file, &odd).unwrap();
    let status = |args: &[&str]| {
        let output = site.command(FAIRLOCK, &[&["status"], args].concat()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let (held, path) = (site.hold(File::lock), site.file.to_str().unwrap());
    let waiters = [site.logger(&[], "a"), site.logger(&["-s"], "b")];
    for args in [&[][..], &["f"], &["./f"], &[path]] {
        assert!(status(args).contains(&format!("{path}: 2 waiting for the file")), "{}", status(args));
        let locks =
            serde_json::from_str::<Value>(&status(&[args, &["--json"]].concat())).unwrap()["locks"].take();
        let fields =
            |ticket: &Value| json!(["state", "mode", "position", "pid", "fence"].map(|key| &ticket[key]));
        let expected = [
            json!(["waiting", "exclusive", 1, waiters[0].id(), null]),
            json!(["waiting", "shared", 2, waiters[1].id(), null]),
        ];
        assert_eq!((locks.as_array().unwrap().len(), &locks[0]["name"]), (1, &json!(path)));
        assert_eq!(Vec::from_iter(locks[0]["tickets"].as_array().unwrap().iter().map(fields)), expected);
    }
    assert!(status(&["../links/flock"]).contains(": 0 waiting for the file"));
    let last = site.queue(site.flock(&[odd.to_str().unwrap(), "true"]));
    for args in [&[][..], &["--json"], &["--prometheus"]] {
        assert!(status(args).contains("[2J") && !status(args).contains('\x1b'), "{}", status(args));
    }
    drop(held);
    succeed(waiters.into_iter().chain([last]));
}
