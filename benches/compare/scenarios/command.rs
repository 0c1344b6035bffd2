//! What the command costs: time when the lock is free, and memory and processor time while it waits.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fairlock::blocking::{Client, FileLock};

use crate::driver::{Program, built_by};
use crate::history::median;
use crate::machine::{memory_kib, process_trees, processor_time};
use crate::report::{Bound, Report, Table, duration, number};
use crate::stage::{Lock, Site, Stage};
use crate::support::{eventually, spawn_bound};

const FAIRLOCK: &str = env!("CARGO_BIN_EXE_fairlock");

pub fn local(stage: &Stage) -> Report {
    let lock = stage.lock(Site::Directory);
    // The file that the linker has just written takes longer to start than an installed copy of it.
    let install = |built: &str, name: &str| {
        let copy = format!("{}/{name}", lock.root());
        std::fs::copy(built, &copy).map(|_| copy).expect("copy the command")
    };
    let (usual, linked) = (install(FAIRLOCK, "usual"), install(&built_by("static.sh", &[]), "static"));
    let mut flock = Command::new("flock");
    flock.args([&lock.path, "true"]);
    let commands = [
        (Program::Flock, "`flock f true`", flock),
        (Program::Fairlock, "`fairlock flock f true`", fairlock_flock(&usual, &lock)),
        (Program::Fairlock, "`fairlock flock f true`, static", fairlock_flock(&linked, &lock)),
        (Program::Fairlock, "`fairlock run x true`", fairlock_run(&usual, &lock)),
        (Program::Fairlock, "`fairlock run x true`, static", fairlock_run(&linked, &lock)),
    ];
    let (mut report, medians) = race(stage, "A local directory; the lock is free", commands);
    let targets = [("`flock`", 1.5), ("`flock`, static", 1.5), ("`run`", 2.0), ("`run`, static", 2.0)];
    for ((what, limit), ours) in targets.into_iter().zip(&medians[1..]) {
        let ratio = ours.zip(medians[0]).map(|(ours, theirs)| ours / theirs);
        report.target(&format!("{what}, against flock(1)"), Bound::AtMost(limit), "x", ratio);
    }
    report
}

pub fn time(stage: &Stage) -> Report {
    let [zookeeper, etcd] =
        [stage.zookeeper(), stage.etcd()].map(|site| fairlock_run(FAIRLOCK, &stage.lock(site)));
    let Site::Server(cluster) = stage.etcd() else { unreachable!("etcd is a server") };
    let mut etcdctl = cluster.etcdctl_command();
    etcdctl.args(["lock", Lock::NAME, "true"]);
    let commands = [
        (Program::Fairlock, "`fairlock run x true`, etcd", etcd),
        (Program::Etcdctl, "`etcdctl lock x true`", etcdctl),
        (Program::Fairlock, "`fairlock run x true`, ZooKeeper", zookeeper),
    ];
    let (mut report, [ours, theirs, _]) = race(stage, "The lock is free", commands);
    let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
    report.target("time, against `etcdctl lock`", Bound::AtMost(0.5), "x", ratio);
    report
}

/// Also gives the median nanoseconds of each command that ran.
fn race<const N: usize>(
    stage: &Stage,
    title: &str,
    mut commands: [(Program, &str, Command); N],
) -> (Report, [Option<f64>; N]) {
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
    (Report::new(super::throughput::caption(stage, title, time), table), medians)
}

pub fn idle(stage: &Stage) -> Report {
    let (count, time) = (stage.options.size(200, 10), stage.options.seconds * stage.options.size(60, 2));
    let lock = stage.lock(Site::Directory);
    let client = Client::connect(&lock.url()).expect("connect");
    let guard = client.mutex(Lock::NAME).and_then(|mutex| mutex.lock().wait()).expect("acquire");
    let file = FileLock::new(&lock.path).queue_at(&lock.url()).lock().wait().expect("lock the file");
    let start = |command: fn(&str, &Lock) -> Command| {
        let start = |_| {
            let mut command = command(FAIRLOCK, &lock);
            // On a terminal each would keep a line up to date.
            command.stderr(Stdio::null());
            spawn_bound(command)
        };
        Vec::from_iter((0..count).map(start))
    };
    let crowds = [start(fairlock_run), start(fairlock_flock)];
    let tickets = || client.queues(None).expect("read the queues").values().flatten().count();
    eventually("every command to queue", || tickets() == 2 * count + 1);
    std::thread::sleep(Duration::from_secs(1));

    let pids = crowds.each_ref().map(|crowd| process_trees(crowd.iter().map(Child::id)));
    let used =
        || pids.each_ref().map(|pids| pids.iter().map(|&pid| processor_time(pid, "")).sum::<Duration>());
    let (before, began) = (used(), Instant::now());
    std::thread::sleep(time);
    let (elapsed, after) = (began.elapsed(), used());
    let shares = [0, 1].map(|index| 100.0 * (after[index] - before[index]).div_duration_f64(elapsed));

    file.release();
    guard.release().and_then(|()| client.close()).expect("release");
    for mut child in crowds.into_iter().flatten() {
        assert!(child.wait().expect("wait for a command").success(), "a command failed");
    }
    let rows = ["`fairlock run`", "`fairlock flock`"].into_iter().zip(shares);
    let mut table = Table::new(&["Command", "Share of a core"]);
    rows.clone().for_each(|(label, share)| table.row([label.into(), number(share) + "%"]));
    let mut report = Report::new(format!("{count} of each wait behind a holder, for {time:?}."), table);
    for (label, share) in rows {
        report.target(&format!("use of a core by {count} {label}"), Bound::AtMost(1.0), "%", Some(share));
    }
    report
}

pub fn memory(stage: &Stage) -> Report {
    let mut table = Table::new(&["Back end", "Processes", "Resident MiB", "Proportional MiB"]);
    let mut most = 0.0;
    for (name, site) in stage.sites() {
        let lock = stage.lock(site);
        let client = Client::connect(&lock.url()).expect("connect");
        let guard = client.mutex(Lock::NAME).and_then(|mutex| mutex.lock().wait()).expect("acquire");
        let mut child = spawn_bound(fairlock_run(FAIRLOCK, &lock));
        eventually("the command to queue", || client.queue(Lock::NAME).expect("read the queue").len() == 2);
        // It has yet to read the queue and start waiting.
        std::thread::sleep(Duration::from_millis(500));
        let tree = process_trees([child.id()]);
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

fn fairlock_run(program: &str, lock: &Lock) -> Command {
    fairlock(program, lock, ["run", Lock::NAME])
}

fn fairlock_flock(program: &str, lock: &Lock) -> Command {
    fairlock(program, lock, ["flock", &lock.path])
}

fn fairlock(program: &str, lock: &Lock, args: [&str; 2]) -> Command {
    let mut command = Command::new(program);
    command.env("FAIRLOCK_URL", lock.url()).args(args).arg("true");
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
