//! What the command costs: time when the lock is free, and memory while it waits.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fairlock::blocking::Client;

use crate::driver::Program;
use crate::history::median;
use crate::machine::{memory_kib, process_tree};
use crate::report::{Bound, Report, Table, duration, number};
use crate::stage::{Lock, Site, Stage};
use crate::support::{eventually, spawn_bound};

pub fn time(stage: &Stage) -> Report {
    let [local, zookeeper, etcd] = stage.sites().map(|(_, site)| fairlock_run(&stage.lock(site)));
    let mut flock = Command::new("flock");
    flock.args([&stage.lock(Site::Directory).path, "true"]);
    let Site::Server(cluster) = stage.etcd() else { unreachable!("etcd is a server") };
    let mut etcdctl = cluster.etcdctl_command();
    etcdctl.args(["lock", Lock::NAME, "true"]);
    let mut commands = [
        (Program::Fairlock, "`fairlock run x true`, local", local),
        (Program::Flock, "`flock x true`", flock),
        (Program::Fairlock, "`fairlock run x true`, etcd", etcd),
        (Program::Etcdctl, "`etcdctl lock x true`", etcdctl),
        (Program::Fairlock, "`fairlock run x true`, ZooKeeper", zookeeper),
    ];

    let time = stage.options.seconds;
    let mut samples = commands.each_ref().map(|_| Vec::new());
    for round in 1..=stage.options.rounds {
        eprint!("round {round}:");
        for ((program, _, command), samples) in commands.iter_mut().zip(&mut samples) {
            if stage.options.wants(*program) {
                let typical = repeat(command, time);
                eprint!("  {} {}", program.label(), duration(typical));
                samples.push(typical);
            }
        }
        eprintln!();
    }

    let medians = samples.map(|samples| (!samples.is_empty()).then(|| median(samples)));
    let mut table = Table::new(&["Command", "Start to exit"]);
    for ((_, label, _), typical) in commands.iter().zip(medians) {
        table.rows.extend(typical.map(|typical| vec![(*label).into(), duration(typical)]));
    }
    let mut report = Report::new(super::throughput::caption(stage, "The lock is free", time), table);
    let ratio = |ours: usize, theirs: usize| Some(medians[ours]? / medians[theirs]?);
    report.target("time, against `flock`", Bound::AtMost(2.0), "x", ratio(0, 1));
    report.target("time, against `etcdctl lock`", Bound::AtMost(0.5), "x", ratio(2, 3));
    report
}

pub fn memory(stage: &Stage) -> Report {
    let mut table = Table::new(&["Back end", "Processes", "Resident MiB", "Proportional MiB"]);
    let mut most = 0.0;
    for (name, site) in stage.sites() {
        let lock = stage.lock(site);
        let client = Client::connect(&lock.url()).expect("connect");
        let guard = client.mutex(Lock::NAME).and_then(|mutex| mutex.lock().wait()).expect("acquire");
        let mut child = spawn_bound(fairlock_run(&lock));
        eventually("the command to queue", || client.queue(Lock::NAME).expect("read the queue").len() == 2);
        // It has yet to read the queue and start waiting.
        std::thread::sleep(Duration::from_millis(500));
        let tree = process_tree(child.id());
        let mib = |kind| tree.iter().map(|&pid| memory_kib(pid, kind)).sum::<f64>() / 1024.0;
        let (resident, proportional) = (mib("Rss"), mib("Pss"));
        guard.release().and_then(|()| client.close()).expect("release");
        assert!(child.wait().expect("wait for the command").success(), "the command failed on {name}");
        table.row([name.into(), tree.len().to_string(), number(resident), number(proportional)]);
        most = resident.max(most);
    }
    let mut report = Report::new("One `fairlock run` that waits behind a holder.".into(), table);
    report.target("resident memory, on the worst back end", Bound::Under(15.0), " MiB", Some(most));
    report
}

fn fairlock_run(lock: &Lock) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairlock"));
    command.env("FAIRLOCK_URL", lock.url()).args(["run", Lock::NAME, "true"]);
    command
}

/// The median nanoseconds of as many runs as fit in `time`.
fn repeat(command: &mut Command, time: Duration) -> f64 {
    // Cargo's library path would slow the start of every dynamically linked program.
    command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stdout(Stdio::null());
    let (end, mut times) = (Instant::now() + time, Vec::new());
    while times.is_empty() || Instant::now() < end {
        let start = Instant::now();
        let status = command.status();
        times.push(start.elapsed().as_nanos() as f64);
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
    }
    median(times)
}
