//! Contestants take turns, so that a change in the machine's speed falls on all of them.
//!
//! Each has a lock of its own. Between its turns its holder holds on, so a turn starts with a full queue,
//! and neither connecting, filling nor draining is ever timed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::driver::{Driver, Program};
use crate::history::{Figures, History, Window};
use crate::machine::{compile_time, cores, now};
use crate::stage::{Lock, Site, Stage, TTL};
use crate::support::LIMIT;
use crate::traffic::Traffic;

const WARM_UP_STEP: Duration = Duration::from_secs(1);

/// The contenders in one process.
#[derive(Clone, Copy)]
pub struct Party {
    pub program: Program,
    pub sessions: usize,
    pub contenders: usize,
}

pub struct Contestant<'a> {
    pub label: String,
    pub lock: Lock<'a>,
    pub parties: Vec<Party>,
    /// The milliseconds of each hold, and of the longest rest after it. Without, there is neither.
    pub pace: Option<(u64, u64)>,
}

impl<'a> Contestant<'a> {
    pub fn new(program: Program, lock: Lock<'a>, sessions: usize, contenders: usize) -> Self {
        let processes = match (lock.site, program) {
            (Site::Directory, _) => contenders,
            // One interpreter could use only one core.
            (_, Program::Kazoo) => cores().min(sessions),
            _ => 1,
        };
        let share = |total: usize, index: usize| (total + index) / processes;
        let party = |i| Party { program, sessions: share(sessions, i), contenders: share(contenders, i) };
        Contestant {
            label: program.label().into(),
            lock,
            parties: (0..processes).map(party).collect(),
            pace: None,
        }
    }

    pub fn labelled(self, label: impl Into<String>) -> Self {
        Contestant { label: label.into(), ..self }
    }

    fn program(&self) -> Program {
        self.parties[0].program
    }
}

pub struct Outcome {
    pub label: String,
    pub program: Program,
    pub contenders: usize,
    pub figures: Figures,
    /// For each grant. A directory has none.
    pub traffic: Option<Traffic>,
}

/// Gives each wanted contestant a turn of `time` in every round.
pub fn run(stage: &Stage, contestants: Vec<Contestant>, time: Duration) -> Vec<Outcome> {
    let wanted = contestants.into_iter().filter(|contestant| stage.options.wants(contestant.program()));
    let mut lanes: Vec<_> = wanted.map(|contestant| Lane::open(stage, contestant)).collect();
    lanes.iter_mut().for_each(Lane::warm_up);
    let count = lanes.len();
    for round in 0..usize::from(stage.options.rounds) {
        eprint!("round {}:", round + 1);
        // Nobody always goes first.
        for index in (0..count).map(|turn| (turn + round) % count) {
            let rate = lanes[index].turn(time);
            eprint!("  {} {rate:.0}/s", lanes[index].contestant.label);
        }
        eprintln!();
    }
    lanes.into_iter().map(Lane::outcome).collect()
}

/// A contestant whose contenders are running or queued.
pub struct Lane<'a> {
    stage: &'a Stage,
    contestant: Contestant<'a>,
    contenders: usize,
    drivers: Vec<Driver>,
    history: History,
    windows: Vec<Window>,
    traffic: Traffic,
    /// The grants that made the traffic.
    counted: usize,
}

impl<'a> Lane<'a> {
    /// Starts the contenders, and runs them unmeasured for a lap of the queue.
    pub fn open(stage: &'a Stage, contestant: Contestant<'a>) -> Self {
        let (mut drivers, mut contenders) = (Vec::new(), 0);
        for party in &contestant.parties {
            let address = match (contestant.lock.site, party.program) {
                (Site::Directory, _) => String::new(),
                (Site::Server(cluster), Program::Fairlock) => cluster.url(""),
                (Site::Server(cluster), Program::Released) => {
                    cluster.url("").replace("lock_schema=", "schema=")
                }
                (Site::Server(cluster), _) => cluster.endpoints(),
            };
            let (path, ttl) = (&contestant.lock.path, TTL.as_secs());
            let counts = format!("{}\t{}\t{contenders}", party.sessions, party.contenders);
            let mut driver = stage.hire(party.program);
            driver.ask(&format!("open\t{address}\t{path}\t{counts}\t{ttl}"));
            contestant.pace.inspect(|(work, rest)| _ = driver.ask(&format!("pace\t{work}\t{rest}")));
            drivers.push(driver);
            contenders += party.contenders;
        }
        eprintln!("starting {}: {contenders} contending", contestant.label);
        let (windows, traffic, counted) = Default::default();
        let history = History::new(contenders);
        let mut lane = Lane { stage, contestant, contenders, drivers, history, windows, traffic, counted };
        // An unfair lock may never serve them all, and a herd takes too long.
        let hopeless =
            matches!(lane.contestant.program(), Program::Flock | Program::Race | Program::WatchParent);
        let limit = Instant::now() + if hopeless { lane.for_each_contender(10_000) } else { 2 * LIMIT };
        while !lane.history.served_all() {
            lane.run(Duration::from_millis(400).max(lane.for_each_contender(1000)));
            if Instant::now() > limit {
                assert!(hopeless, "{}: not every contender was served", lane.contestant.label);
                break;
            }
        }
        lane
    }

    /// Runs unmeasured until the JVMs, the server's and the contestant's, have all but stopped compiling. On a
    /// small machine that takes a core from whoever's turn it is.
    pub fn warm_up(&mut self) {
        let Site::Server(cluster) = self.contestant.lock.site else { return };
        let pids: Vec<_> = self.drivers.iter().map(Driver::pid).chain(cluster.member(0).pid()).collect();
        let compiled = || pids.iter().map(|&pid| compile_time(pid)).sum::<Duration>();
        let limit = Instant::now() + self.stage.options.size(self.stage.options.warm_up, Duration::ZERO);
        let mut before = compiled();
        while !before.is_zero() && Instant::now() < limit {
            self.run(WARM_UP_STEP);
            let after = compiled();
            if after.saturating_sub(std::mem::replace(&mut before, after)) < WARM_UP_STEP / 50 {
                break;
            }
        }
    }

    /// Runs unmeasured, and gives the number of grants so far.
    pub fn run(&mut self, time: Duration) -> usize {
        self.tell("go");
        sleep(time);
        self.pause();
        self.history.len()
    }

    /// Drains the queue and ends the sessions.
    pub fn close(&mut self) {
        ["finish", "go", "close"].into_iter().for_each(|command| self.tell(command));
        self.history.check(&self.contestant.label);
        self.drivers.drain(..).for_each(|driver| self.stage.dismiss(driver));
    }

    fn turn(&mut self, time: Duration) -> f64 {
        let (before, grants) = (self.server_traffic(), self.history.len());
        self.tell("go");
        // The first grants after a pause are too easy: nobody is joining the queue yet.
        sleep(Duration::from_millis(100) + self.for_each_contender(500));
        let start = now();
        sleep(time);
        let window = start..now();
        self.pause();
        if let (Some(before), Some(after)) = (before, self.server_traffic()) {
            self.traffic.add_difference(before, after);
            self.counted += self.history.len() - grants;
        }
        self.windows.push(window.clone());
        self.history.rate(&window)
    }

    fn outcome(mut self) -> Outcome {
        self.close();
        Outcome {
            program: self.contestant.program(),
            label: self.contestant.label,
            contenders: self.contenders,
            figures: self.history.figures(&self.windows),
            traffic: (self.counted > 0).then(|| self.traffic.per(self.counted)),
        }
    }

    fn pause(&mut self) {
        self.tell("pause");
        // Requests in flight belong to this turn, not to the next contestant's.
        sleep(Duration::from_millis(20) + self.for_each_contender(200));
        self.history.check(&self.contestant.label);
    }

    fn tell(&mut self, command: &str) {
        self.drivers.iter_mut().for_each(|driver| driver.send(command));
        self.drivers.iter().for_each(|driver| self.history.record(&driver.reply()));
    }

    fn server_traffic(&self) -> Option<Traffic> {
        match self.contestant.lock.site {
            Site::Directory => None,
            Site::Server(cluster) => Traffic::so_far(cluster),
        }
    }

    fn for_each_contender(&self, microseconds: u64) -> Duration {
        Duration::from_micros(microseconds * self.contenders as u64)
    }
}
