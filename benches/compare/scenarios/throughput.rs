//! Grants a second, mostly with every contender in a tight loop.

use std::time::{Duration, Instant};

use crate::chart;
use crate::contest::{self, Contestant, Lane, Outcome, Party};
use crate::driver::Program::{
    self, AdvisoryLock, Blocking, Curator, EtcdWrites, Fairlock, Flock, GoMutex, Kazoo, PipeRing, Released,
    ReleasedBlocking, ZookeeperClient, ZookeeperWrites,
};
use crate::report::Bound::AtLeast;
use crate::report::{NONE, Report, Table, duration, number};
use crate::stage::{Site, Stage, new_etcd, new_postgres};

const ON_ZOOKEEPER: [Program; 6] = [Fairlock, Released, Curator, Kazoo, ZookeeperClient, ZookeeperWrites];
const ON_ETCD: [Program; 4] = [Fairlock, Released, GoMutex, EtcdWrites];
const BEST_PEER: &str = "grants, against the best peer";

pub fn zookeeper(stage: &Stage, contenders: usize, factor: f64) -> Report {
    let field = field(stage, stage.zookeeper(), &ON_ZOOKEEPER, contenders, contenders);
    let (mut report, outcomes) = race(stage, &format!("ZooKeeper, {}", each(contenders)), field);
    report.target(BEST_PEER, AtLeast(factor), "x", against_best_peer(&outcomes));
    if contenders > 1 {
        let share = ratio(&outcomes, Fairlock.label(), ZookeeperWrites.label());
        report.target("grants, against serial writes", AtLeast(0.5), "x", share);
    }
    report
}

pub fn zookeeper_crowded(stage: &Stage) -> Report {
    let (sessions, contenders) = stage.options.size((100, 2000), (10, 100));
    let programs = [Fairlock, Released, Curator, ZookeeperClient];
    let field = field(stage, stage.zookeeper(), &programs, sessions, contenders);
    let title = format!("ZooKeeper, {} contenders on {sessions} sessions", number(contenders as f64));
    let (mut report, outcomes) = race(stage, &title, field);
    report.target(BEST_PEER, AtLeast(2.5), "x", against_best_peer(&outcomes));
    report
}

pub fn zookeeper_one_client(stage: &Stage) -> Report {
    const MIXED: &str = "fairlock, with 4 outsiders";
    let site = stage.zookeeper();
    let mut field = field(stage, site, &[Fairlock, Released, Curator, Kazoo, ZookeeperClient], 1, 64);
    let mut mixed = Contestant::new(Fairlock, stage.lock(site), 1, 64).labelled(MIXED);
    let outsiders = [Fairlock, ZookeeperClient].map(|program| Party { program, sessions: 2, contenders: 2 });
    mixed.parties.extend(outsiders);
    field.insert(1, mixed);
    let (mut report, outcomes) = race(stage, "ZooKeeper, 64 tasks on one client", field);
    report.target(BEST_PEER, AtLeast(10.0), "x", against_best_peer(&outcomes));
    let in_order = find(&outcomes, MIXED).map(|mixed| 100.0 * mixed.figures.in_order);
    report.target("grants in ticket order, with outsiders", AtLeast(100.0), "%", in_order);
    report
}

pub fn etcd(stage: &Stage, contenders: usize, factor: f64) -> Report {
    let field = field(stage, stage.etcd(), &ON_ETCD, contenders, contenders);
    let (mut report, outcomes) = race(stage, &format!("etcd, {}", each(contenders)), field);
    report.target("grants, against the Go mutex", AtLeast(factor), "x", against_best_peer(&outcomes));
    report
}

/// Two servers, so that "at the start" and "after" can take turns like any other contestants.
pub fn etcd_aged(stage: &Stage) -> Report {
    const NEW: &str = "fairlock, new server";
    const AGED: &str = "fairlock, aged server and lock";
    let (new, aged) = (new_etcd(), new_etcd());
    let (new, aged) = (Site::Server(&new), Site::Server(&aged));
    let (aged_lock, wanted) = (stage.lock(aged), stage.options.size(stage.options.age, 500));

    // One client's tasks get through the grants soonest.
    let mut lane = Lane::open(stage, Contestant::new(Fairlock, aged_lock.clone(), 1, 64));
    let (start, mut grants) = (Instant::now(), 0);
    while grants < wanted {
        let before = std::mem::replace(&mut grants, lane.run(Duration::from_secs(stage.options.size(4, 1))));
        assert!(grants > before, "the queue is stuck after {grants} grants");
        eprintln!("ageing: {grants} of {wanted} grants after {:.0?}", start.elapsed());
    }
    lane.close();

    let field = vec![
        Contestant::new(Fairlock, stage.lock(new), 16, 16).labelled(NEW),
        Contestant::new(Fairlock, aged_lock, 16, 16).labelled(AGED),
        Contestant::new(Fairlock, stage.lock(aged), 16, 16).labelled("fairlock, aged server, new lock"),
        Contestant::new(EtcdWrites, stage.lock(new), 1, 1).labelled("serial writes, new server"),
        Contestant::new(EtcdWrites, stage.lock(aged), 1, 1).labelled("serial writes, aged server"),
    ];
    let title = format!("etcd, 16 contenders, before and after {} grants", number(grants as f64));
    let (mut report, outcomes) = race(stage, &title, field);
    report.target("grants, against a new server", AtLeast(0.95), "x", ratio(&outcomes, AGED, NEW));
    report
}

pub fn local(stage: &Stage) -> Report {
    let contestant = |program| Contestant::new(program, stage.lock(Site::Directory), 16, 16);
    let mut field =
        Vec::from([Blocking, ReleasedBlocking, Fairlock, Released, Flock, PipeRing].map(contestant));
    let mut mixed = contestant(Released).labelled("8 of each, on one lock");
    mixed.parties[8..].iter_mut().for_each(|party| party.program = Blocking);
    field.insert(4, mixed);
    let (mut report, outcomes) = race(stage, "A local directory, 16 processes", field);
    let gain = ratio(&outcomes, Blocking.label(), ReleasedBlocking.label());
    report.target("grants, blocking, against the last release", AtLeast(1.7), "x", gain);
    let share = ratio(&outcomes, Blocking.label(), PipeRing.label());
    report.target("grants, blocking, against the pipe ring", AtLeast(0.1), "x", share);
    report
}

/// Contenders that work while they hold and come back later, as real ones do.
pub fn returning(stage: &Stage) -> Report {
    let [local, zookeeper, etcd] = stage.sites();
    let server = new_postgres();
    let postgres = ("PostgreSQL", Site::Server(&server));
    let entries = [
        (Fairlock, local),
        (Flock, local),
        (Fairlock, postgres),
        (AdvisoryLock, postgres),
        (Fairlock, zookeeper),
        (Curator, zookeeper),
        (Kazoo, zookeeper),
        (ZookeeperClient, zookeeper),
        (Fairlock, etcd),
        (GoMutex, etcd),
    ];
    let field = entries.map(|(program, (name, site))| {
        let contestant = Contestant::new(program, stage.lock(site), 16, 16);
        Contestant { pace: Some((2, 60)), ..contestant.labelled(format!("{}, {name}", program.label())) }
    });
    race(stage, "16 contenders that work for 2 ms and rest for up to 60 ms", field.into()).0
}

/// A contestant for each program. A server's floor is a single writer.
pub fn field<'a>(
    stage: &Stage,
    site: Site<'a>,
    programs: &[Program],
    sessions: usize,
    contenders: usize,
) -> Vec<Contestant<'a>> {
    let contestant = |&program: &Program| {
        let (sessions, contenders) = if program.is_floor() { (1, 1) } else { (sessions, contenders) };
        Contestant::new(program, stage.lock(site), sessions, contenders)
    };
    programs.iter().map(contestant).collect()
}

pub fn caption(stage: &Stage, title: &str, time: Duration) -> String {
    format!("{title}. Median of {} rounds of {time:?}.", stage.options.rounds)
}

/// The report of a contest whose turns had the usual length.
pub fn report(stage: &Stage, title: &str, outcomes: &[Outcome]) -> Report {
    let (released, todays) = outcomes.iter().partition(|outcome| outcome.program.is_last_release());
    let mut report = Report::new(caption(stage, title, stage.options.seconds), table(todays));
    report.last_release = table(released);
    report
}

fn table(outcomes: Vec<&Outcome>) -> Table {
    let mut table = Table::new(&[
        "Contestant",
        "Grants/s",
        "Range",
        "Hand-off p50",
        "p99",
        "Overtakes",
        "Longest wait, in grants",
        "Requests",
        "Notifications",
        "Bytes",
    ]);
    for Outcome { label, figures, traffic, .. } in outcomes {
        let extreme = |pick| number(figures.rates.iter().copied().reduce(pick).unwrap_or(0.0).round());
        let range = format!("{}-{}", extreme(f64::min as fn(f64, f64) -> f64), extreme(f64::max));
        let [p50, p99] = [0.5, 0.99].map(|part| duration(figures.handoffs.value_at_quantile(part) as f64));
        let cells = [label.clone(), number(figures.rate().round()), range, p50, p99];
        let fairness = [figures.overtakes, figures.longest_wait as f64].map(number);
        let load = match traffic {
            Some(each) => [each.requests, each.notifications, each.bytes.round()].map(number),
            None => [NONE; 3].map(String::from),
        };
        table.row(cells.into_iter().chain(fairness).chain(load));
    }
    table.trim();
    table
}

fn race(stage: &Stage, title: &str, field: Vec<Contestant>) -> (Report, Vec<Outcome>) {
    let outcomes = contest::run(stage, field, stage.options.seconds);
    let mut report = report(stage, title, &outcomes);
    if outcomes.iter().any(|outcome| outcome.contenders > 1) {
        report.chart = Some(chart::rates(title, &outcomes));
    }
    if find(&outcomes, Released.label()).is_some() {
        let share = ratio(&outcomes, Fairlock.label(), Released.label());
        report.target("grants, against the last release", AtLeast(0.9), "x", share);
    }
    (report, outcomes)
}

fn each(contenders: usize) -> String {
    if contenders == 1 { "uncontended".into() } else { format!("{contenders} contenders, a session each") }
}

fn find<'a>(outcomes: &'a [Outcome], label: &str) -> Option<&'a Outcome> {
    outcomes.iter().find(|outcome| outcome.label == label)
}

fn ratio(outcomes: &[Outcome], ours: &str, other: &str) -> Option<f64> {
    Some(find(outcomes, ours)?.figures.rate() / find(outcomes, other)?.figures.rate())
}

fn against_best_peer(outcomes: &[Outcome]) -> Option<f64> {
    let peers = outcomes
        .iter()
        .filter(|outcome| ![Fairlock, Released].contains(&outcome.program) && !outcome.program.is_floor());
    peers.filter_map(|peer| ratio(outcomes, Fairlock.label(), &peer.label)).reduce(f64::min)
}
