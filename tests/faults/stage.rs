//! A cluster, its contenders and their history. Every contender reaches each member through a proxy of
//! its own, so that a test can choose its member or silence it alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use fairlock::Client;
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::check;
use super::contender::{self, Order, Part};
use super::history::{Entry, Event, Fault, History, Mode, Recorder, Seconds, Step, Turn, now};
use super::holds::{self, Hold};
use super::summary::Summary;
use crate::support::{self, Builder, Cluster, LIMIT, Member, Proxy};

pub const MEMBERS: [usize; 3] = [0, 1, 2];
pub const ROOT: &str = "/faults";

/// Each stage is a dozen busy processes. More of them at once would end no sooner, and slow down every other test.
static ROOM: Semaphore = Semaphore::const_new(5);

/// How long a test that can repeat itself goes on. Each runs one round at least.
pub fn run_length() -> Duration {
    Duration::from_secs(setting("FAIRLOCK_FAULT_SECONDS").unwrap_or(0))
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

pub fn all_but(member: usize) -> Vec<usize> {
    MEMBERS.into_iter().filter(|&other| other != member).collect()
}

pub struct Stage {
    pub contenders: BTreeMap<usize, Contender>,
    pub cluster: Cluster,
    pub random: fastrand::Rng,
    seed: u64,
    ttl: Option<Duration>,
    spawned: usize,
    locks: BTreeSet<String>,
    recorder: Recorder,
    history: History,
    directory: TempDir,
    _room: SemaphorePermit<'static>,
}

pub struct Contender {
    pub tasks: Vec<(String, Mode)>,
    pub process: Child,
    /// One for each member.
    pub proxies: Vec<Proxy>,
}

/// A guard that its task keeps until ordered otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Lingerer {
    pub turn: Turn,
    asked: Seconds,
}

impl Contender {
    pub fn order(&self, order: Order) {
        let line = serde_json::to_string(&order).unwrap() + "\n";
        self.process.stdin.as_ref().unwrap().write_all(line.as_bytes()).expect("order a contender");
    }

    /// Lets it reach these members, and no others.
    pub fn confine(&self, members: &[usize]) {
        open_only(&self.proxies, members);
    }
}

fn open_only(proxies: &[Proxy], members: &[usize]) {
    for (member, proxy) in proxies.iter().enumerate() {
        if members.contains(&member) { proxy.heal() } else { proxy.refuse() }
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Stage {
    pub fn start(cluster: Builder, ttl: Option<Duration>) -> Stage {
        let room = pollster::block_on(ROOM.acquire()).expect("it is never closed");
        let seed = setting("FAIRLOCK_FAULT_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
        let directory = tempfile::Builder::new().prefix("faults-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
        let directory = directory.expect("create a directory for the histories");
        Stage {
            contenders: BTreeMap::new(),
            cluster: cluster.members(MEMBERS.len()).start(),
            random: fastrand::Rng::with_seed(seed),
            seed,
            ttl,
            spawned: 0,
            locks: BTreeSet::new(),
            recorder: Recorder::create(directory.path(), "test"),
            history: History::follow(directory.path()),
            directory,
            _room: room,
        }
    }

    /// Starts a contender that can reach only `members` for now, and gives its number.
    pub fn spawn(&mut self, tasks: Vec<(String, Mode)>, members: &[usize]) -> usize {
        let contender = self.spawned;
        self.spawned += 1;
        self.locks.extend(tasks.iter().map(|(lock, _)| lock.clone()));
        let proxies: Vec<_> = self.cluster.members().iter().map(Member::proxy).collect();
        open_only(&proxies, members);
        let part = Part {
            contender,
            url: self.cluster.service().url(proxies.iter().map(Proxy::address), ROOT),
            ttl: self.ttl,
            tasks: tasks.clone(),
            directory: self.directory.path().into(),
            seed: self.random.u64(..),
        };
        let log = File::create(self.directory.path().join(format!("contender-{contender}.log")));
        let mut command = support::rerun(contender::ENTRY);
        command.env(contender::PART, serde_json::to_string(&part).unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.expect("create a log"));
        let process = support::spawn_bound(command);
        self.contenders.insert(contender, Contender { tasks, process, proxies });
        contender
    }

    /// A follower, by the seed.
    pub fn follower(&mut self) -> usize {
        all_but(self.cluster.leader())[self.random.usize(..MEMBERS.len() - 1)]
    }

    /// Lets up to `longest` pass, by the seed, so that faults meet heartbeats in every phase.
    pub fn dawdle(&mut self, longest: Duration) {
        std::thread::sleep(longest.mul_f64(self.random.f64()));
    }

    pub fn note_fault(&self, kind: Fault, victim: usize) -> Seconds {
        self.recorder.record(Event::Fault { kind, victim });
        now()
    }

    /// Waits until the history from `since` on gives a value.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, since: Seconds, find: impl Fn(&[Entry]) -> Option<T>) -> T {
        support::wait_for(what, || {
            for (number, contender) in &mut self.contenders {
                let exit = contender.process.try_wait();
                assert!(matches!(exit, Ok(None)), "contender {number} ended: {exit:?}");
            }
            find(self.history.since(since))
        })
    }

    /// Waits for a step of a lingering turn, and gives its time.
    #[track_caller]
    pub fn wait_for_step(
        &mut self,
        what: &str,
        holder: Lingerer,
        wanted: impl Fn(Seconds, &Step) -> bool,
    ) -> Seconds {
        self.wait_for(what, holder.asked, |history| {
            steps(history)
                .find(|&(at, turn, step)| turn == holder.turn && wanted(at, step))
                .map(|step| step.0)
        })
    }

    /// Has a task keep its next guard, and waits until it does.
    #[track_caller]
    pub fn linger(&mut self, contender: usize, task: usize) -> Lingerer {
        let ordered = now();
        self.contenders[&contender].order(Order::Linger(task));
        let turn = self.wait_for("the chosen task to hold its lock", ordered, |history| {
            let mut lingering = steps(history).filter(|(.., step)| **step == Step::Lingering);
            lingering.find(|(_, turn, _)| turn.contender == contender).map(|(_, turn, _)| turn)
        });
        let asked = steps(self.history.since(0.0))
            .rfind(|&(_, other, step)| other == turn && matches!(step, Step::Asked { .. }));
        Lingerer { turn, asked: asked.expect("a turn begins by asking").0 }
    }

    /// Waits until the service has given a lingering holder's lock to someone else.
    #[track_caller]
    pub fn wait_until_passed_on(&mut self, holder: Lingerer) {
        self.wait_for("the lock to pass on", holder.asked, |history| {
            let holds = holds::gather(history);
            let own = holds.iter().find(|hold| hold.turn == holder.turn)?;
            let took_over = |other: &Hold| other.fence > own.fence && other.conflicts_with(own);
            holds.iter().any(|other| other.valid.is_some() && took_over(other)).then_some(())
        });
    }

    /// Ends all lingering, and waits until every task of every contender has held its lock again.
    #[track_caller]
    pub fn demand_progress(&mut self) {
        let since = now();
        self.contenders.values().for_each(|contender| contender.order(Order::Contend));
        let tasks = self
            .contenders
            .iter()
            .flat_map(|(&number, contender)| (0..contender.tasks.len()).map(move |task| (number, task)));
        for (contender, task) in tasks.collect::<Vec<_>>() {
            self.wait_for(&format!("a grant to task {task} of contender {contender}"), since, |history| {
                let own =
                    steps(history).filter(|(_, turn, _)| (turn.contender, turn.task) == (contender, task));
                let mut granted = own.skip_while(|(.., step)| !matches!(step, Step::Granted { .. }));
                granted.find(|(.., step)| matches!(step, Step::Valid { .. })).map(drop)
            });
        }
    }

    /// Undoes every fault of the network, and waits for all members and then all tasks to be served.
    #[track_caller]
    pub fn heal(&mut self) {
        self.cluster.rejoin();
        self.contenders.values().for_each(|contender| contender.confine(&MEMBERS));
        self.cluster.wait_ready();
        self.recorder.record(Event::Healed);
        self.demand_progress();
    }

    /// Lets the contenders finish, checks the whole history, and prints its figures.
    #[track_caller]
    pub fn finish(&mut self, title: &str) -> Summary {
        let since = now();
        self.contenders.values().for_each(|contender| contender.order(Order::Finish));
        for contender in self.contenders.keys().copied().collect::<Vec<_>>() {
            self.wait_for(&format!("contender {contender} to finish"), since, |history| {
                history.iter().find(|entry| entry.event == Event::Finished { contender }).map(drop)
            });
        }
        self.note_tickets_left();
        let history = self.history.since(0.0);
        let (summary, length) = (Summary::of(history), now() - history[0].at);
        println!("{:?}, {title}, seed {}, {length:.0} s:\n{summary}", self.cluster.service(), self.seed);
        let violations = check::violations(history);
        assert!(violations.is_empty(), "{} violations", violations.len());
        summary
    }

    /// Tickets of dead sessions and releases in the background get time to go.
    fn note_tickets_left(&self) {
        let client = Client::builder(&self.cluster.url(ROOT)).connect_timeout(LIMIT).build().unwrap();
        let start = Instant::now();
        for lock in &self.locks {
            let queue = support::wait_for_within(3 * LIMIT, "the queue", || {
                let queue = pollster::block_on(client.queue(lock)).expect("read a queue");
                (queue.is_empty() || start.elapsed() > LIMIT).then_some(queue)
            });
            let tickets = queue.iter().map(|ticket| format!("{ticket:?}")).collect();
            self.recorder.record(Event::Left { lock: lock.clone(), tickets });
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.directory.disable_cleanup(true);
            // Also when a wait gave out: a broken promise may be why. The first of each kind tells most.
            let violations = check::violations(self.history.since(0.0));
            for (flaw, evidence) in violations.into_iter().rev().collect::<BTreeMap<_, _>>() {
                eprintln!("{flaw:?}: {evidence}");
            }
            let path = self.directory.path().display();
            eprintln!("FAIRLOCK_FAULT_SEED={}; the histories and logs are kept in {path}", self.seed);
        }
    }
}

fn steps(history: &[Entry]) -> impl DoubleEndedIterator<Item = (Seconds, Turn, &Step)> {
    history.iter().filter_map(|entry| match &entry.event {
        Event::Step(turn, step) => Some((entry.at, *turn, step)),
        _ => None,
    })
}
