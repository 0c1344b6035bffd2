//! What `--once` costs on a lock that has one key, and on one that has very many.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use fairlock::blocking::Client;
use serde_json::{Map, Value, json};
use zookeeper_client::{Acls, CreateMode};

use crate::history::median;
use crate::report::{Bound, Report, Table, duration};
use crate::stage::{Lock, Site, Stage};
use crate::support::{Cluster, Service, spawn_bound};

/// Of each kind, in each round.
const RUNS: u16 = 20;

pub fn run(stage: &Stage) -> Report {
    let count = stage.options.size(100_000, 1000);
    let postgres = Cluster::builder(Service::Postgres).fsync(true).start();
    let sites = stage.sites().into_iter().chain([("PostgreSQL", Site::Server(&postgres))]);
    let mut table = Table::new(&["Store", "The job", "1 key", &format!("{count} keys")]);
    let mut worst = 0.0_f64;
    for (store, site) in sites {
        let lock = stage.lock(site);
        fill(stage, &lock, count);
        let [new_among_few, done_among_few, new_among_many, done_among_many] = race(stage, &lock.url());
        for (job, few, many) in
            [("runs", new_among_few, new_among_many), ("is skipped", done_among_few, done_among_many)]
        {
            table.row([store.into(), job.into(), duration(few), duration(many)]);
            worst = worst.max(many / few);
        }
    }
    let rounds = stage.options.rounds;
    let caption =
        format!("`fairlock run --once KEY x true`, start to exit. Median of {rounds} rounds of {RUNS} runs.");
    let mut report = Report::new(caption, table);
    report.target("time with many keys, against one, at worst", Bound::AtMost(1.5), "x", Some(worst));
    report
}

/// The median nanoseconds for a new key and for one that is done, on a lock with one key and then on the full one.
fn race(stage: &Stage, url: &str) -> [f64; 4] {
    let mut samples = [const { Vec::new() }; 4];
    for run in 0..stage.options.rounds * RUNS {
        let (small, new) = (&format!("small{run}"), &format!("new{run}"));
        time(url, small, "v0");
        samples[1].push(time(url, small, "v0"));
        samples[0].push(time(url, small, new));
        samples[3].push(time(url, Lock::NAME, &format!("v{run}")));
        samples[2].push(time(url, Lock::NAME, new));
    }
    samples.map(median)
}

fn time(url: &str, name: &str, key: &str) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairlock"));
    command.env("FAIRLOCK_URL", url).env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stderr(Stdio::null());
    command.args(["run", "--once", key, name, "true"]);
    let start = Instant::now();
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?}");
    start.elapsed().as_nanos() as f64
}

/// Gives the lock the keys `v0` and up, and a full list of holds. So many holds would take an hour, so the buckets
/// are written as docs/internals/format.md describes them.
fn fill(stage: &Stage, lock: &Lock, count: usize) {
    let client = Client::connect(&lock.url()).expect("connect");
    let mutex = client.mutex(Lock::NAME).expect("a name");
    let hold = |key: usize| mutex.lock().once(format!("held{key}")).wait().and_then(|guard| guard.release());
    mutex
        .lock()
        .supersede_by(1)
        .wait()
        .and_then(|guard| guard.release())
        .expect("make a home for the buckets");
    store(stage, lock, &buckets(count));
    (0..100).try_for_each(hold).expect("fill the record");
    for key in [0, count / 2, count - 1] {
        assert!(client.is_done(Lock::NAME, &format!("v{key}")).expect("look up a key"));
    }
}

/// By label.
fn buckets(count: usize) -> BTreeMap<String, String> {
    let step = |sum: u64, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let mut buckets = BTreeMap::<_, Map<_, _>>::new();
    for key in (0..count).map(|number| format!("v{number}")) {
        let hash = key.bytes().fold(0xcbf2_9ce4_8422_2325, step);
        buckets.entry(format!("{:03x}", (hash ^ hash >> 32) % 4096)).or_default().insert(key, Value::Null);
    }
    let encode = |(label, keys)| (label, json!({"fairlock": 1, "writes": 1, "keys": keys}).to_string());
    buckets.into_iter().map(encode).collect()
}

fn store(stage: &Stage, lock: &Lock, buckets: &BTreeMap<String, String>) {
    let (root, name) = (lock.root(), Lock::NAME);
    let Site::Server(cluster) = lock.site else { return store_in_directory(root, buckets) };
    match cluster.service() {
        Service::ZooKeeper => stage.runtime.block_on(async {
            let client = zookeeper_client::Client::connect(&cluster.endpoints()).await.expect("connect");
            let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
            for (label, data) in buckets {
                let path = format!("{root}/fairlock.records/%parts/{name}/{label}");
                client.create(&path, data.as_bytes(), &options).await.expect("write a bucket");
            }
        }),
        Service::Etcd => {
            let put = |(label, data)| format!("put {root}/./parts/{name}//{label} {data:?}\n");
            for puts in Vec::from_iter(buckets.iter().map(put)).chunks(100) {
                let mut command = cluster.etcdctl_command();
                command.arg("txn").stdin(Stdio::piped()).stdout(Stdio::null());
                let mut etcdctl = spawn_bound(command);
                write!(etcdctl.stdin.take().expect("its input"), "\n{}\n\n", puts.concat())
                    .expect("write buckets");
                assert!(etcdctl.wait().is_ok_and(|status| status.success()));
            }
        }
        Service::Postgres => {
            let row = |(label, data)| format!("('{name}//{label}', 1, '{data}')");
            for rows in Vec::from_iter(buckets.iter().map(row)).chunks(100) {
                cluster.member(0).sql(&format!(
                    "INSERT INTO {}.records VALUES {}",
                    &root[1..],
                    rows.join(",")
                ));
            }
        }
    }
}

fn store_in_directory(root: &str, buckets: &BTreeMap<String, String>) {
    let mut files = std::fs::read_dir(format!("{root}/fairlock.d")).expect("read the store").flatten();
    let parts = files.find(|file| file.path().is_dir()).expect("the directory of the parts").path();
    for (label, data) in buckets {
        std::fs::write(parts.join(label), data).expect("write a bucket");
    }
    // The first flush that is timed would otherwise pay for all of these.
    rustix::fs::sync();
}
