//! A local lock that nobody else wants, beside the least that the kernel can do for a lock with a name.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use fairlock::blocking::{Client, FileLock};

use super::throughput::caption;
use crate::history::median;
use crate::report::{Bound, Report, Table, number};
use crate::stage::{Site, Stage};

type Pair<'a> = Box<dyn Fn(usize) + 'a>;

pub fn run(stage: &Stage) -> Report {
    let many = stage.options.size(10_000, 200);
    let [files, queues] = [(); 2].map(|()| stage.lock(Site::Directory));
    let paths = Vec::from_iter((0..many).map(|name| Path::new(files.root()).join(name.to_string())));
    let client = Client::connect(&queues.url()).expect("connect");
    let mutexes = Vec::from_iter((0..many).map(|name| client.mutex(&name.to_string()).expect("a name")));
    let file_locks = Vec::from_iter(paths.iter().map(|path| FileLock::new(path).queue_at(&queues.url())));
    let contestants: [(&str, Pair); 3] = [
        ("open, flock(2) and close", Box::new(|name| open(&paths[name]).lock().expect("lock a file"))),
        (
            "`Mutex`",
            Box::new(|name| mutexes[name].lock().wait().and_then(|guard| guard.release()).expect("lock")),
        ),
        ("`FileLock`", Box::new(|name| file_locks[name].lock().wait().expect("lock").release())),
    ];
    // flock(2) leaves its files, so it need never make one while it is timed.
    paths.iter().for_each(|path| drop(open(path)));

    let mut samples: [[Vec<f64>; 2]; 3] = Default::default();
    for round in 0..usize::from(stage.options.rounds) {
        for (column, names) in [1, many].into_iter().enumerate() {
            for index in (0..3).map(|turn| (turn + round) % 3) {
                samples[index][column].push(rate(&contestants[index].1, names, stage.options.seconds));
            }
        }
    }
    client.close().expect("close");

    let (rates, many) = (samples.map(|row| row.map(median)), number(many as f64));
    let mut table = Table::new(&["Contestant", "Grants/s, one name", &format!("Over {many} names")]);
    for ((label, _), row) in contestants.iter().zip(rates) {
        table.row([(*label).into()].into_iter().chain(row.map(|rate| number(rate.round()))));
    }
    let mut report = Report::new(caption(stage, "One thread, uncontended", stage.options.seconds), table);
    for (column, work, target) in [(0, "one name".into(), 0.5), (1, format!("{many} names"), 0.2)] {
        let ratio = rates[1][column] / rates[0][column];
        report.target(&format!("{work}, against flock(2)"), Bound::AtLeast(target), "x", Some(ratio));
    }
    report
}

fn open(path: &Path) -> File {
    File::options().write(true).create(true).truncate(false).open(path).expect("open a file")
}

/// Takes and releases each of `names` in turn, for at least `time`.
fn rate(pair: &Pair, names: usize, time: Duration) -> f64 {
    let (start, mut pairs) = (Instant::now(), 0);
    while start.elapsed() < time {
        (pairs..pairs + 100).for_each(|count| pair(count % names));
        pairs += 100;
    }
    pairs as f64 / start.elapsed().as_secs_f64()
}
