//! Contenders on a directory that are killed and stopped at random, and a check of the history that they write.
//!
//! `FAIRLOCK_CHAOS_SECONDS` makes the runs long, and `FAIRLOCK_CHAOS_SEED` picks other choices.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use fairlock::blocking::Client;
use fastrand::Rng;

use crate::support::{
    LIMIT, Signal, eventually, rerun, scratch_dir, shared_clock, signal, spawn_bound, this_test,
};

/// Has a contender's seed and directory.
const ORDER: &str = "FAIRLOCK_TEST_CONTENDER";
const SLOTS: u32 = 2;
/// Each contender must be served this often after the faults have ended.
const LAST_GRANTS: u64 = 20;

/// One process's lines of `TIME PID EVENT NAME TICKET KIND`. Under Wine, those who append to one file lose lines.
struct History(File);

impl History {
    fn open(scratch: &Path) -> Self {
        let path = scratch.join("history").join(std::process::id().to_string());
        Self(File::options().append(true).create(true).open(path).unwrap())
    }

    /// Lines have one length that divides a page, so that KILL cannot cut one short.
    fn note(&self, pid: u32, event: &str, name: &str, ticket: u64, kind: &str) {
        let line = format!("{:020} {pid} {event} {name} {ticket} {kind}", shared_clock().as_nanos());
        (&self.0).write_all(format!("{line:127}\n").as_bytes()).unwrap();
    }

    fn files(scratch: &Path) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(scratch.join("history")).unwrap().map(|entry| entry.unwrap().path())
    }

    fn count_lines(scratch: &Path) -> u64 {
        Self::files(scratch).map(|file| file.metadata().unwrap().len() / 128).sum()
    }

    /// Everyone's lines in order, without their times.
    fn merge(scratch: &Path) -> String {
        let texts = Vec::from_iter(Self::files(scratch).map(|file| fs::read_to_string(file).unwrap()));
        let mut lines = Vec::from_iter(
            texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(' ')),
        );
        lines.sort_by_key(|&(time, _)| time);
        lines.iter().map(|(_, line)| format!("{line}\n")).collect()
    }
}

/// Contends until the file `end` appears, and a little longer.
fn work(seed: u64, scratch: &Path) -> fairlock::Result<()> {
    let client = Client::directory(scratch.join("locks"))?;
    let (mut rng, history, pid) = (Rng::with_seed(seed), History::open(scratch), std::process::id());
    history.note(pid, "starts", "-", 0, "-");
    println!("ready");
    let (end, mut last_grants) = (scratch.join("end"), 0);
    while last_grants < LAST_GRANTS {
        // The second name is mostly idle, so its file is being removed while others open it.
        let name = if rng.u8(..3) == 0 { "quiet" } else { "busy" };
        let (request, kind) = match rng.u8(..4) {
            0 => (client.rwlock(name)?.read(), "shared"),
            1 => (client.semaphore(name, SLOTS)?.acquire(), "slot"),
            _ => (client.mutex(name)?.lock(), "exclusive"),
        };
        history.note(pid, "asks", name, 0, kind);
        let mut ticket = request.label("x".repeat(rng.usize(..600))).enqueue()?;
        history.note(pid, "has", name, ticket.sequence(), kind);
        let patience = if rng.u8(..8) == 0 { Duration::from_micros(rng.u64(..2000)) } else { LIMIT };
        let Some(guard) = ticket.wait_for(patience)? else {
            assert!(patience < LIMIT, "the queue is stuck");
            continue;
        };
        assert_eq!(guard.fence(), guard.sequence());
        let kind = guard.slot().map_or(kind.into(), |slot| format!("slot{slot}"));
        history.note(pid, "enters", name, guard.fence(), &kind);
        if rng.bool() {
            std::thread::yield_now();
        }
        history.note(pid, "leaves", name, guard.fence(), &kind);
        guard.release()?;
        last_grants += u64::from(end.exists());
    }
    client.close()
}

#[derive(Default)]
struct Lock<'a> {
    holders: BTreeMap<&'a str, &'a str>,
    /// The highest ticket granted, by kind.
    granted: BTreeMap<&'a str, u64>,
    highest_ticket: u64,
    /// What `highest_ticket` was when each process last asked.
    arrivals: BTreeMap<&'a str, u64>,
}

/// Returns the number of grants, or the first line that breaks a promise.
fn check(history: &str) -> Result<usize, String> {
    let together =
        |a: &str, b: &str| (a, b) == ("shared", "shared") || (a.starts_with("slot") && b.starts_with("slot"));
    let (mut locks, mut doomed, mut grants) = (BTreeMap::<_, Lock>::new(), BTreeSet::new(), 0);
    for (number, line) in history.lines().enumerate() {
        let [pid, event, name, ticket, kind] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(format!("unreadable: {line}"));
        };
        let (lock, ticket) = (locks.entry(name).or_default(), ticket.parse::<u64>().unwrap());
        let broken = |promise: &str| Err(format!("{promise} at line {}: {}", number + 1, line.trim()));
        match event {
            "starts" => _ = doomed.remove(pid),
            "asks" => _ = lock.arrivals.insert(pid, lock.highest_ticket),
            "has" if ticket <= lock.arrivals[pid] => return broken("a later arrival got an earlier number"),
            "has" => lock.highest_ticket = lock.highest_ticket.max(ticket),
            "enters" => {
                if lock
                    .holders
                    .values()
                    .any(|&held| !together(held, kind) || (held == kind && kind != "shared"))
                {
                    return broken("two holders");
                }
                if lock.granted.iter().any(|(&other, &granted)| granted >= ticket && !together(other, kind)) {
                    return broken("overtaken, or the fence fell");
                }
                lock.granted
                    .entry(kind)
                    .and_modify(|granted| *granted = ticket.max(*granted))
                    .or_insert(ticket);
                // A process that is about to be killed may lose its hold at any moment.
                if !doomed.contains(pid) {
                    lock.holders.insert(pid, kind);
                }
                grants += 1;
            }
            "leaves" => _ = lock.holders.remove(pid),
            _ => {
                doomed.insert(pid);
                locks.values_mut().for_each(|lock| _ = lock.holders.remove(pid));
            }
        }
    }
    Ok(grants)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

/// The calling test again, which then [works](work).
fn start_contender(seed: u64, scratch: &Path) -> Child {
    let mut command = rerun(&this_test());
    command.env(ORDER, format!("{seed} {}", scratch.display())).stdout(Stdio::piped());
    let mut child = spawn_bound(command);
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    child
}

/// Runs for the set time, and on a slow machine until enough has happened. `harm` gets one contender, and says whether to
/// kill it.
fn run(contenders: usize, mut harm: impl FnMut(&mut Rng, &Child) -> bool) {
    if let Ok(order) = std::env::var(ORDER) {
        let (seed, scratch) = order.split_once(' ').unwrap();
        return work(seed.parse().unwrap(), scratch.as_ref()).unwrap();
    }
    let (scratch, seed) = (scratch_dir(), setting("FAIRLOCK_CHAOS_SEED").unwrap_or(1));
    let scratch = scratch.path();
    fs::create_dir(scratch.join("history")).unwrap();
    let (history, mut rng) = (History::open(scratch), Rng::with_seed(seed));
    let mut children: Vec<_> = (0..contenders).map(|_| start_contender(rng.u64(..), scratch)).collect();
    let (begun, time) = (Instant::now(), Duration::from_secs(setting("FAIRLOCK_CHAOS_SECONDS").unwrap_or(2)));
    let mut kills = 0;
    while begun.elapsed() < time || (History::count_lines(scratch) < 4000 && begun.elapsed() < LIMIT) {
        std::thread::sleep(Duration::from_micros(rng.u64(..10_000)));
        let victim = &mut children[rng.usize(..contenders)];
        assert_eq!(victim.try_wait().unwrap(), None, "a contender ended by itself");
        if harm(&mut rng, victim) {
            history.note(victim.id(), "dies", "-", 0, "-");
            victim.kill().unwrap();
            victim.wait().unwrap();
            *victim = start_contender(rng.u64(..), scratch);
            kills += 1;
        }
    }
    fs::write(scratch.join("end"), "").unwrap();
    children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    let history = History::merge(scratch);
    let grants = check(&history).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    println!("{grants} grants and {kills} kills");
    wait_until_tidy(&scratch.join("locks"));
}

/// What the dead left is swept by those who come later.
pub fn wait_until_tidy(address: &Path) {
    eventually("only the counter to be left", || {
        Client::directory(address).unwrap().close().unwrap();
        let mut files =
            fs::read_dir(address.join("fairlock.d")).unwrap().map(|entry| entry.unwrap().file_name());
        files.all(|file| file == "counter" || cfg!(portable) && file == "highest")
    });
}

#[test]
fn killing_and_stopping_at_random_breaks_no_promise() {
    run(6, |rng, victim| {
        let (stop, kill) = [(true, false), (true, false), (true, true), (false, true)][rng.usize(..4)];
        if stop {
            signal(victim, Signal::STOP);
            std::thread::sleep(Duration::from_micros(rng.u64(..5000)));
        }
        if stop && !kill {
            signal(victim, Signal::CONT);
        }
        kill
    });
}

#[test]
fn opening_a_lock_races_safely_with_its_removal() {
    run(3, |_, _| false);
}

#[test]
fn the_check_finds_each_broken_promise() {
    for (history, promise) in [
        ("1 enters a 5 exclusive\n2 enters a 6 shared", "two holders"),
        ("1 enters a 5 slot0\n2 enters a 6 slot0", "two holders"),
        ("1 enters a 6 shared\n1 leaves a 6 shared\n2 enters a 5 exclusive", "overtaken"),
        ("1 asks a 0 slot\n1 has a 6 slot\n2 asks a 0 slot\n2 has a 5 slot", "later arrival"),
    ] {
        assert!(check(history).unwrap_err().contains(promise), "{history}");
    }
}
