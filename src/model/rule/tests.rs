//! The rule against a naive model: a ticket holds if it and all ahead of it are of one kind and fit.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::model::seeded;

fn should_hold(queue: &[Entry], position: usize) -> bool {
    let mode = queue[position].mode;
    let fits = match mode {
        Mode::Exclusive => position == 0,
        Mode::Shared => true,
        Mode::Slots(limit) => position < limit as usize,
    };
    fits && queue[..position].iter().all(|ahead| ahead.mode == mode)
}

fn entry(sequence: u64, mode: Mode, slot: Option<u32>) -> Entry {
    Entry { id: sequence.to_string().into(), sequence, mode, slot }
}

#[derive(Clone, Debug, PartialEq)]
enum Owner {
    Awake,
    Asleep(Vec<u64>, Until),
    Holding,
}

/// A queue whose owners ask the rule only when what they wait on has happened.
#[derive(Default)]
struct Model {
    made: u64,
    queue: Vec<Entry>,
    owners: Vec<Owner>,
}

impl Model {
    fn join(&mut self, mode: Mode) {
        self.made += 1;
        self.queue.push(entry(self.made, mode, None));
        self.owners.push(Owner::Awake);
    }

    fn leave(&mut self, position: usize) {
        self.queue.remove(position);
        self.owners.remove(position);
    }

    fn is_due(&self, position: usize) -> bool {
        let Owner::Asleep(tickets, until) = &self.owners[position] else {
            return self.owners[position] == Owner::Awake;
        };
        tickets.iter().any(|&ticket| {
            let standing = self.queue.iter().find(|entry| entry.sequence == ticket);
            standing.is_none_or(|entry| *until == Until::Claimed && entry.slot.is_some())
        })
    }

    fn look(&mut self, position: usize) {
        let (mut ahead, mode) = (self.queue[..position].to_vec(), self.queue[position].mode);
        if !needs_claims(&ahead, mode) {
            ahead.iter_mut().for_each(|entry| entry.slot = None);
        }
        self.owners[position] = match decide(&ahead, mode) {
            Verdict::Granted => Owner::Holding,
            Verdict::Claim(slot) => {
                self.queue[position].slot = Some(slot);
                Owner::Holding
            }
            Verdict::Wait(tickets, until) => {
                Owner::Asleep(tickets.iter().map(|entry| entry.sequence).collect(), until)
            }
            Verdict::Mismatch(other) => {
                assert!(matches!((other.mode, mode), (Mode::Slots(a), Mode::Slots(b)) if a != b));
                return self.leave(position);
            }
        };
    }

    fn holding(&self) -> Vec<usize> {
        (0..self.queue.len()).filter(|&position| self.owners[position] == Owner::Holding).collect()
    }

    fn assert_safe(&self) {
        let mut slots = BTreeSet::new();
        for position in self.holding() {
            assert!(should_hold(&self.queue, position), "{position} holds in {:?}", self.queue);
            if let Entry { mode: Mode::Slots(limit), slot, .. } = self.queue[position] {
                assert!(slot.is_some_and(|slot| slot < limit && slots.insert(slot)), "{:?}", self.queue);
            }
        }
    }

    /// Lets everyone look who has cause to, last first, and demands that all hold who should.
    fn assert_settles(&mut self) {
        for _ in 0..=self.queue.len().pow(2) * 2 {
            let Some(position) = (0..self.queue.len()).rfind(|&position| self.is_due(position)) else {
                let expected: Vec<_> =
                    (0..self.queue.len()).filter(|&at| should_hold(&self.queue, at)).collect();
                assert_eq!(self.holding(), expected, "a wake-up was lost in {:?}", self.queue);
                return assert_eq!(holders(&self.queue), expected.len());
            };
            self.look(position);
            self.assert_safe();
        }
        panic!("a waiter spins in {:?}", self.queue);
    }
}

#[derive(Clone, Debug)]
enum Step {
    Join(Mode),
    Leave(Index),
    Look(Index),
    Settle,
}

fn mode() -> impl Strategy<Value = Mode> + Clone {
    prop_oneof![Just(Mode::Exclusive), Just(Mode::Shared), (1..=4u32).prop_map(Mode::Slots)]
}

/// Mostly one mode, or there would seldom be several holders.
fn modes_like(usual: Mode) -> impl Strategy<Value = Mode> + Clone {
    prop_oneof![4 => Just(usual), 1 => mode()]
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    mode().prop_flat_map(|usual| {
        let step = prop_oneof![
            4 => modes_like(usual).prop_map(Step::Join),
            3 => any::<Index>().prop_map(Step::Leave),
            5 => any::<Index>().prop_map(Step::Look),
            1 => Just(Step::Settle),
        ];
        vec(step, 0..60)
    })
}

/// Any claims at all, as outside writes could leave them.
fn queues() -> impl Strategy<Value = Vec<Entry>> {
    let tickets =
        mode().prop_flat_map(|usual| vec((modes_like(usual), prop::option::weighted(0.9, 0..5u32)), 1..8));
    tickets.prop_map(|tickets| {
        (1..).zip(tickets).map(|(number, (mode, slot))| entry(number, mode, slot)).collect()
    })
}

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn holders_are_those_of_the_model_in_any_interleaving(steps in steps()) {
        let mut model = Model::default();
        for step in steps {
            let due: Vec<_> = (0..model.queue.len()).filter(|&position| model.is_due(position)).collect();
            match step {
                Step::Join(mode) => model.join(mode),
                Step::Leave(which) if !model.queue.is_empty() => model.leave(which.index(model.queue.len())),
                Step::Look(which) if !due.is_empty() => model.look(*which.get(&due)),
                Step::Settle => model.assert_settles(),
                _ => {}
            }
            model.assert_safe();
        }
        model.assert_settles();
    }

    #[test]
    fn every_verdict_is_justified_whatever_the_claims(queue in queues()) {
        let (own, ahead) = queue.split_last().unwrap();
        let may_hold = should_hold(&queue, ahead.len());
        match (decide(ahead, own.mode), own.mode) {
            (Verdict::Claim(slot), Mode::Slots(limit)) => {
                let claims: Vec<_> = ahead.iter().filter_map(|entry| entry.slot.filter(|&slot| slot < limit)).collect();
                prop_assert!(may_hold && claims.len() == ahead.len());
                prop_assert_eq!(Some(slot), (0..limit).find(|slot| !claims.contains(slot)));
            }
            (Verdict::Wait(tickets, _), Mode::Slots(limit)) => {
                let is_unread = |entry: &Entry| entry.slot.is_none_or(|slot| slot >= limit);
                prop_assert!(!tickets.is_empty() && (!may_hold || tickets.iter().all(is_unread)));
            }
            (Verdict::Mismatch(other), Mode::Slots(_)) => prop_assert_ne!(other.mode, own.mode),
            (Verdict::Granted, Mode::Exclusive | Mode::Shared) => prop_assert!(may_hold),
            (Verdict::Wait([blocker], Until::Gone), Mode::Exclusive | Mode::Shared) => {
                // A proof that the blocker was cleared must leave nothing else in the way.
                let rest = &queue[blocker.sequence as usize..];
                prop_assert!(!may_hold && should_hold(rest, rest.len() - 1));
            }
            (verdict, mode) => prop_assert!(false, "{verdict:?} for {mode:?}"),
        }
        prop_assert_eq!(has_room(ahead, own.mode), may_hold && !ahead.is_empty() && own.mode != Mode::Shared);
    }
}

#[test]
fn only_the_first_waiter_watches_all_slot_holders() {
    let mode = Mode::Slots(2);
    let queue = [entry(1, mode, Some(1)), entry(2, mode, Some(0)), entry(3, mode, None)];
    assert_eq!(decide(&queue[..2], mode), Verdict::Wait(&queue[..2], Until::Gone));
    assert_eq!(decide(&queue, mode), Verdict::Wait(&queue[2..], Until::Claimed));
}

#[test]
fn a_downgrade_holds_beside_its_writer() {
    let reader = Entry { id: "reader".into(), ..entry(1, Mode::Shared, None) };
    assert_eq!(holders(&[entry(1, Mode::Exclusive, None), reader, entry(2, Mode::Exclusive, None)]), 2);
}
