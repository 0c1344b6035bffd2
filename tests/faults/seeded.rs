//! Every primitive under every fault, in an order and at moments that a seed picks.
//!
//! Each fault is aimed at a holder, which keeps its guard meanwhile. The other locks go on being handed
//! over, so the same fault meets them at any point of the protocol.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::contender::BUSY;
use super::history::{Event, Fault, Mode, Step, now};
use super::stage::{Lingerer, MEMBERS, Stage, run_length};
use crate::support::{Cluster, Member, Service, eventually, signal};

pub const TTL: Duration = Duration::from_secs(3);

const FAULTS: [Fault; 7] = [
    Fault::LeaderKilled,
    Fault::ClusterRestarted,
    Fault::FollowerCutOff,
    Fault::LeaderCutOff,
    Fault::ClientBlackHoled,
    Fault::ClientStopped,
    Fault::ClientKilled,
];

/// The tasks of each process. Every gate has writers in two processes, so a stale one meets a higher mark.
const CAST: [&[(&str, Mode)]; 8] = [
    &[("mutex", Mode::Mutex)],
    &[("mutex", Mode::Mutex), ("mutex", Mode::Mutex), ("mutex", Mode::Mutex), ("pool", Mode::Slot)],
    &[("table", Mode::Write), ("table", Mode::Read), ("pool", Mode::Slot), ("pool", Mode::Slot)],
    &[("table", Mode::Read), ("table", Mode::Read), ("mutex", Mode::Mutex), ("pool", Mode::Mutex)],
    &[("table", Mode::Write), ("pool", Mode::Slot), ("pool", Mode::Mutex)],
    // Enough tasks for batches, and lone ones that come back to their watches.
    &[(BUSY, Mode::Mutex); 6],
    &[(BUSY, Mode::Mutex)],
    &[(BUSY, Mode::Mutex)],
];

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_keeps_its_promises() {
    run(Service::ZooKeeper);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_keeps_its_promises() {
    run(Service::Etcd);
}

fn run(service: Service) {
    // A ZooKeeper member that is cut off goes on answering for 4 s, which is longer than the TTL.
    let cluster = Cluster::builder(service).peer_proxies().config("syncLimit=20");
    let mut stage = Stage::start(cluster, Some(TTL));
    play(&mut stage, &FAULTS);

    if service == Service::ZooKeeper {
        let contenders = stage.contenders.values().filter(|contender| contender.tasks[0].0 == BUSY);
        for proxies in contenders.map(|contender| &contender.proxies) {
            let has_bulk_watches = || proxies.iter().any(|proxy| proxy.counters().bulk_watches > 0);
            eventually("each busy process to have taken its fast path", has_bulk_watches);
        }
    }
    let summary = stage.finish("seeded faults");
    assert!(summary.faults.keys().eq(&FAULTS), "a fault is missing");
    assert!(summary.grants >= 100 && summary.admitted >= 50, "too little happened");
    // The first round takes a lock from five holders. Four live to be refused, and three of those run on.
    assert!(summary.deadline_margins.len() >= 5 && summary.lost_margins.len() >= 3, "too few takeovers");
    assert!(summary.losses >= 4 && summary.refused >= 4, "too few losses");
}

/// Each fault once, and then any of them for the length of the run.
pub fn play(stage: &mut Stage, faults: &[Fault]) {
    for tasks in CAST {
        stage.spawn(tasks.iter().map(|&(lock, mode)| (lock.into(), mode)).collect(), &MEMBERS);
    }
    stage.demand_progress();
    let (start, mut first_round) = (Instant::now(), faults.to_vec());
    stage.random.shuffle(&mut first_round);
    for fault in first_round {
        Blow::aim(stage, fault, true).strike();
    }
    while start.elapsed() < run_length() {
        let fault = faults[stage.random.usize(..faults.len())];
        Blow::aim(stage, fault, false).strike();
    }
    assert!((0..3).any(|_| regains_after_a_restart(stage)), "no hold was regained");
}

/// Keeps every member down until a holder is lost. A member that is slow to come back can still cost the session.
fn regains_after_a_restart(stage: &mut Stage) -> bool {
    let (&victim, _) =
        stage.contenders.iter().find(|(_, contender)| contender.tasks[0].0 == "mutex").unwrap();
    let holder = stage.linger(victim, 0);
    stage.note_fault(Fault::ClusterRestarted, victim);
    stage.cluster.members().iter().for_each(Member::kill);
    stage.wait_for_step("the holder to be lost", holder, |_, step| matches!(step, Step::Lost { .. }));
    stage.cluster.members().iter().for_each(Member::restart);
    let ended =
        stage.wait_for_step("an outcome", holder, |_, step| matches!(step, Step::Regained | Step::Refused));
    let outcome =
        stage.wait_for("that step", ended, |history| history.iter().find(|entry| entry.at == ended).cloned());
    stage.heal();
    outcome.event == Event::Step(holder.turn, Step::Regained)
}

struct Blow<'a> {
    stage: &'a mut Stage,
    fault: Fault,
    /// The member that is hit, if one is.
    member: usize,
    holder: Lingerer,
    writes: bool,
    /// How long the fault lasts. If none, until the holder's lock has passed on.
    length: Option<Duration>,
    /// Whether the holder may move to another member.
    may_move: bool,
}

impl<'a> Blow<'a> {
    /// A `decisive` blow is at a holder that writes, and lasts. Others may end around the lease deadline.
    fn aim(stage: &'a mut Stage, fault: Fault, decisive: bool) -> Self {
        let tasks = stage.contenders.iter().flat_map(|(&number, contender)| {
            contender
                .tasks
                .iter()
                .enumerate()
                .map(move |(task, (_, mode))| (number, task, *mode != Mode::Read))
        });
        let tasks: Vec<_> = tasks.filter(|&(.., writes)| writes || !decisive).collect();
        let (victim, task, writes) = tasks[stage.random.usize(..tasks.len())];
        let brief = !decisive && stage.random.bool();
        let length = brief.then(|| TTL.mul_f64(0.2 + 1.3 * stage.random.f64()));
        let may_move = brief && stage.random.bool();
        let member = if fault == Fault::FollowerCutOff { stage.follower() } else { stage.cluster.leader() };
        if matches!(fault, Fault::LeaderKilled | Fault::FollowerCutOff | Fault::LeaderCutOff) {
            stage.contenders[&victim].confine(&[member]);
        }
        let holder = stage.linger(victim, task);
        stage.dawdle(TTL / 4);
        Blow { stage, fault, member, holder, writes, length, may_move }
    }

    fn strike(mut self) {
        let victim = self.holder.turn.contender;
        let struck = self.stage.note_fault(self.fault, victim);
        match self.fault {
            Fault::LeaderKilled => {
                self.stage.contenders[&victim].confine(&MEMBERS);
                self.stage.cluster.member(self.member).kill();
                self.stage.cluster.leader();
                self.stage.cluster.member(self.member).restart();
            }
            Fault::ClusterRestarted => {
                self.stage.cluster.members().iter().for_each(Member::kill);
                std::thread::sleep(self.length.unwrap_or_default());
                self.stage.cluster.members().iter().for_each(Member::restart);
            }
            Fault::FollowerCutOff | Fault::LeaderCutOff => {
                self.stage.cluster.isolate(self.member);
                if self.may_move {
                    self.stage.contenders[&victim].confine(&MEMBERS);
                }
                self.last();
                self.await_refusal();
            }
            Fault::ClientBlackHoled => {
                self.stage.contenders[&victim].proxies.iter().for_each(|proxy| proxy.swallow());
                self.last();
                self.await_refusal();
            }
            Fault::ClientStopped => {
                signal(&self.stage.contenders[&victim].process, Signal::STOP);
                self.last();
                signal(&self.stage.contenders[&victim].process, Signal::CONT);
                self.await_refusal();
            }
            Fault::ClientKilled => {
                let tasks = self.stage.contenders.remove(&victim).unwrap().tasks.clone();
                self.stage.spawn(tasks, &MEMBERS);
                self.stage.wait_until_passed_on(self.holder);
            }
            #[cfg(feature = "postgres")]
            fault if self.stage.cluster.service() == Service::Postgres => {
                crate::faults::postgres::strike(self.stage, fault, self.member, victim);
            }
            other => unreachable!("{other:?} is not drawn"),
        }
        self.stage.heal();
        println!("{struck:.3}: {:?}, and all were served again {:.1} s later", self.fault, now() - struck);
    }

    fn last(&mut self) {
        match self.length {
            Some(length) => std::thread::sleep(length),
            None => self.stage.wait_until_passed_on(self.holder),
        }
    }

    fn await_refusal(&mut self) {
        if self.writes && self.length.is_none() {
            let refused = |_, step: &Step| *step == Step::Refused;
            self.stage.wait_for_step("the gate to refuse the old holder", self.holder, refused);
        }
    }
}
