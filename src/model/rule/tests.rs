//! The rule against a naive model, which knows tickets as sets of members.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, subsequence};

use super::*;
use crate::model::listing::Listing;
use crate::model::pool::Share;
use crate::model::seeded;

fn listed(entry: &Entry) -> BTreeSet<String> {
    entry.list().iter().flat_map(List::members).collect()
}

fn takes(entry: &Entry) -> usize {
    entry.share.as_ref().map_or(1, |share| share.take as usize)
}

fn count(entry: &Entry) -> Option<u32> {
    entry.list()?.count()
}

fn counts_differ(one: &Entry, other: &Entry) -> bool {
    matches!((count(one), count(other)), (Some(a), Some(b)) if a != b)
}

/// The members of the ticket's list that nobody ahead has, in the order of the list.
fn free(queue: &[Entry], position: usize) -> Vec<String> {
    let taken: Vec<_> = queue[..position].iter().flat_map(Entry::members).collect();
    let members = queue[position].list().unwrap().members();
    members.into_iter().filter(|member| !taken.contains(member)).collect()
}

fn should_hold(queue: &[Entry], position: usize) -> bool {
    let (own, mut ahead) = (&queue[position], queue[..position].iter());
    match own.mode {
        Mode::Exclusive => position == 0,
        Mode::Shared => ahead.all(|other| other.mode == Mode::Shared),
        Mode::Slots(_) | Mode::Pool => {
            let is_served =
                |other: &Entry| other.claim().is_some() || listed(other).is_disjoint(&listed(own));
            ahead.all(|other| other.list().is_some() && !counts_differ(other, own) && is_served(other))
                && free(queue, position).len() >= takes(own)
        }
    }
}

fn entry(sequence: u64, mode: Mode, slot: Option<u32>) -> Entry {
    let share =
        if let Mode::Slots(count) = mode { slot.and_then(|slot| Share::of_slot(count, slot)) } else { None };
    Entry { id: sequence.to_string().into(), sequence, mode, share }
}

fn pool(list: List, take: u32) -> Entry {
    Entry { share: Some(Share::new(list, take).unwrap().into()), ..entry(0, Mode::Pool, None) }
}

fn numbered(sequence: u64, ticket: Entry) -> Entry {
    Entry { id: sequence.to_string().into(), sequence, ..ticket }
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
    /// The holders that never leave.
    reserved: BTreeSet<u64>,
}

impl Model {
    fn join(&mut self, ticket: Entry) {
        self.made += 1;
        self.queue.push(numbered(self.made, ticket));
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
            standing.is_none_or(|entry| *until == Until::Claimed && entry.claim().is_some())
        })
    }

    fn look(&mut self, position: usize) {
        let (mut ahead, own) = (self.queue[..position].to_vec(), self.queue[position].clone());
        if !needs_claims(&ahead, own.mode) {
            ahead.iter_mut().for_each(|entry| entry.share = None);
        }
        self.owners[position] = match decide(&ahead, &own) {
            Verdict::Granted => Owner::Holding,
            Verdict::Claim(places) => {
                assert_eq!(places.len(), takes(&own));
                self.queue[position] = own.with_claim(places);
                Owner::Holding
            }
            Verdict::Wait(tickets, until) => {
                Owner::Asleep(tickets.iter().map(|entry| entry.sequence).collect(), until)
            }
            Verdict::Mismatch(other) => {
                assert!(counts_differ(other, &own));
                return self.leave(position);
            }
        };
    }

    fn holding(&self) -> Vec<usize> {
        (0..self.queue.len()).filter(|&position| self.owners[position] == Owner::Holding).collect()
    }

    fn assert_safe(&self) {
        let mut taken = BTreeSet::new();
        for position in self.holding() {
            assert!(should_hold(&self.queue, position), "{position} holds in {:?}", self.queue);
            let holder = &self.queue[position];
            assert_eq!(holder.claim().is_some(), holder.mode.claims());
            assert!(holder.members().into_iter().all(|member| taken.insert(member)), "{:?}", self.queue);
        }
    }

    /// Lets everyone look who has cause to, last first, and demands that all hold who should.
    fn assert_settles(&mut self) {
        for _ in 0..=self.queue.len().pow(2) * 2 {
            let Some(position) = (0..self.queue.len()).rfind(|&position| self.is_due(position)) else {
                let expected: Vec<_> =
                    (0..self.queue.len()).filter(|&at| should_hold(&self.queue, at)).collect();
                assert_eq!(self.holding(), expected, "a wake-up was lost in {:?}", self.queue);
                let shown = Vec::from_iter((0..self.queue.len()).map(|at| expected.contains(&at)));
                return assert_eq!(holding(&self.queue), shown);
            };
            self.look(position);
            self.assert_safe();
        }
        panic!("a waiter spins in {:?}", self.queue);
    }
}

/// Whether two tickets that have claimed what they need cannot hold together.
fn clash(one: &Entry, other: &Entry) -> bool {
    let have_twin = one.members().iter().any(|member| other.members().contains(member));
    !one.mode.claims() || !other.mode.claims() || counts_differ(one, other) || have_twin
}

impl Model {
    fn is_reserved(&self, position: usize) -> bool {
        self.reserved.contains(&self.queue[position].sequence)
    }

    fn take(&mut self, step: Step) {
        let due = Vec::from_iter((0..self.queue.len()).filter(|&position| self.is_due(position)));
        let mortal = Vec::from_iter((0..self.queue.len()).filter(|&position| !self.is_reserved(position)));
        let mut reservable = self.holding();
        reservable.retain(|&position| self.queue[position].mode != Mode::Shared);
        match step {
            Step::Join(ticket) => self.join(ticket),
            Step::Leave(which) if !mortal.is_empty() => self.leave(*which.get(&mortal)),
            Step::Look(which) if !due.is_empty() => self.look(*which.get(&due)),
            Step::Reserve(which) if !reservable.is_empty() => {
                self.reserved.insert(self.queue[*which.get(&reservable)].sequence);
            }
            Step::Settle => self.assert_settles(),
            _ => {}
        }
    }

    fn assert_reservations_hold(&self) {
        let shown = holding(&self.queue);
        for reserved in (0..self.queue.len()).filter(|&position| self.is_reserved(position)) {
            assert!(shown[reserved], "{reserved} is not shown as holding in {:?}", self.queue);
            for holder in self.holding().into_iter().filter(|&holder| holder != reserved) {
                let is_clash = clash(&self.queue[holder], &self.queue[reserved]);
                assert!(!is_clash, "{holder} holds beside {reserved} in {:?}", self.queue);
            }
        }
    }

    fn keep_only_reservations(&mut self) {
        while let Some(position) = (0..self.queue.len()).find(|&position| !self.is_reserved(position)) {
            self.leave(position);
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Join(Entry),
    Leave(Index),
    Look(Index),
    Reserve(Index),
    Settle,
}

fn old_ticket() -> impl Strategy<Value = Entry> + Clone {
    let mode = prop_oneof![Just(Mode::Exclusive), Just(Mode::Shared), (1..=4u32).prop_map(Mode::Slots)];
    mode.prop_map(|mode| entry(0, mode, None))
}

/// "01" is not the slot 1.
fn pool_ticket(slots: u32) -> impl Strategy<Value = Entry> + Clone {
    let named = subsequence(vec!["0", "1", "2", "01", "x", "y"], 1..=4).prop_shuffle();
    let list = prop_oneof![Just(List::Slots(slots)), named.prop_map(|members| List::named(members).unwrap())];
    (list, any::<Index>())
        .prop_map(|(list, take)| pool(list.clone(), 1 + take.index(list.len() as usize) as u32))
}

/// Mostly of one kind, or there would seldom be several holders.
fn tickets_like(usual: Entry, with_pools: bool) -> impl Strategy<Value = Entry> + Clone {
    let slots = count(&usual).unwrap_or(3);
    let pools = if with_pools { 8 } else { 0 };
    prop_oneof![4 => Just(usual), 1 => old_ticket(), pools => pool_ticket(slots)]
}

fn steps(with_reservations: bool) -> impl Strategy<Value = Vec<Step>> {
    (old_ticket(), any::<bool>()).prop_flat_map(move |(usual, with_pools)| {
        let step = prop_oneof![
            4 => tickets_like(usual, with_pools).prop_map(Step::Join),
            3 => any::<Index>().prop_map(Step::Leave),
            5 => any::<Index>().prop_map(Step::Look),
            u32::from(with_reservations) => any::<Index>().prop_map(Step::Reserve),
            1 => Just(Step::Settle),
        ];
        vec(step, 0..60)
    })
}

/// Any claims at all, as outside writes could leave them.
fn queues(longest: usize, share_of_claims: f64) -> impl Strategy<Value = Vec<Entry>> {
    let tickets = (old_ticket(), any::<bool>()).prop_flat_map(move |(usual, with_pools)| {
        vec(
            (tickets_like(usual, with_pools), prop::option::weighted(share_of_claims, 0..5u32), 0..12),
            1..=longest,
        )
    });
    let stored = |(ticket, first, luck): (Entry, Option<u32>, i32)| {
        let places = Vec::from_iter(first.into_iter().flat_map(|first| first..first + takes(&ticket) as u32));
        match places.last() {
            _ if luck == 0 => Entry { share: None, ..ticket },
            Some(&last) if (last as usize) < listed(&ticket).len() => ticket.with_claim(places),
            _ => ticket,
        }
    };
    tickets.prop_map(move |mut tickets| {
        let last = tickets.pop().map(|(ticket, ..)| ticket);
        let queue = tickets.into_iter().map(stored).chain(last);
        (1..).zip(queue).map(|(number, ticket)| numbered(number, ticket)).collect()
    })
}

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn holders_are_those_of_the_model_in_any_interleaving(steps in steps(false)) {
        let mut model = Model::default();
        for step in steps {
            model.take(step);
            model.assert_safe();
        }
        model.assert_settles();
    }

    #[test]
    fn a_reservation_keeps_out_its_rivals_and_is_shown_as_holding(steps in steps(true)) {
        let mut model = Model::default();
        for step in steps {
            model.take(step);
            model.assert_reservations_hold();
        }
        model.assert_settles();
        model.assert_reservations_hold();
    }

    #[test]
    fn what_reservations_leave_over_can_be_taken(
        steps in steps(true),
        newcomers in vec(prop_oneof![old_ticket(), pool_ticket(3)], 8),
    ) {
        let mut model = Model::default();
        steps.into_iter().for_each(|step| model.take(step));
        for newcomer in newcomers {
            model.keep_only_reservations();
            let last = model.queue.len();
            let can_share = model.queue.iter().all(|reserved| !clash(reserved, &newcomer));
            let mut left_over = newcomer.list().map_or(Vec::new(), |list| list.members());
            left_over.retain(|member| model.queue.iter().all(|reserved| !reserved.members().contains(member)));
            let needed = if newcomer.mode.claims() { takes(&newcomer) } else { 0 };
            let expected = left_over.get(..needed).filter(|_| can_share);

            model.join(newcomer);
            model.assert_settles();
            let taken = model.holding().contains(&last).then(|| model.queue[last].members());
            prop_assert_eq!(taken.as_deref(), expected);
        }
    }

    #[test]
    fn every_verdict_is_justified_whatever_the_claims(queue in queues(7, 0.9)) {
        let (own, ahead) = queue.split_last().unwrap();
        let may_hold = should_hold(&queue, ahead.len());
        match (decide(ahead, own), own.mode.claims()) {
            (Verdict::Claim(places), true) => {
                prop_assert!(may_hold);
                prop_assert_eq!(&own.with_claim(places).members(), &free(&queue, ahead.len())[..takes(own)]);
                prop_assert_eq!(has_room(ahead, own), needs_claims(ahead, own.mode));
            }
            (Verdict::Wait(tickets, _), true) => {
                // Two claims of one member can only be an outside write, and count twice.
                let claims: Vec<_> = ahead.iter().flat_map(Entry::members).collect();
                let has_twins = BTreeSet::from_iter(&claims).len() < claims.len();
                prop_assert!(!tickets.is_empty() && (!may_hold || has_twins));
            }
            (Verdict::Mismatch(other), true) => prop_assert!(counts_differ(other, own)),
            (Verdict::Granted, false) => prop_assert!(may_hold),
            (Verdict::Wait(blockers, Until::Gone), false) if blockers.len() == 1 => {
                // A proof that the blocker was cleared must leave nothing else in the way.
                let rest = &queue[blockers[0].sequence as usize..];
                prop_assert!(!may_hold && should_hold(rest, rest.len() - 1));
            }
            (verdict, _) => prop_assert!(false, "{verdict:?} for {own:?}"),
        }
    }

    #[test]
    fn the_few_tickets_that_a_listing_picks_give_the_verdict_of_them_all(
        queue in prop_oneof![queues(7, 0.9), queues(40, 0.1)],
        gone in vec(any::<Index>(), 0..20),
    ) {
        let (own, ahead) = queue.split_last().unwrap();
        let mut listing = Listing::new(queue.iter().map(|entry| Entry { share: None, ..entry.clone() }).collect());
        queue.iter().for_each(|entry| listing.update(entry));
        let mut ahead = ahead.to_vec();
        for index in gone.iter().take(ahead.len()) {
            let entry = ahead.remove(index.index(ahead.len()));
            listing.remove(&entry);
            listing.update(&entry);
        }
        let picked = listing.ahead_of(own, 1).unwrap();
        prop_assert_eq!(decide(&picked, own), decide(&ahead, own));
        prop_assert_eq!(has_room(&picked, own), has_room(&ahead, own));
        prop_assert_eq!(needs_claims(&picked, own.mode), needs_claims(&ahead, own.mode));
    }

    #[test]
    fn there_is_room_exactly_when_a_ticket_would_hold_with_nobody_leaving(
        tickets in vec(prop_oneof![pool_ticket(4), Just(entry(0, Mode::Slots(4), None))], 2..6),
    ) {
        let mut model = Model::default();
        tickets.into_iter().for_each(|ticket| model.join(ticket));
        let (own, ahead) = model.queue.split_last().unwrap();
        let (room, last) = (has_room(ahead, own), ahead.len());
        model.assert_settles();
        prop_assert_eq!(room, model.holding().contains(&last));
    }
}

#[test]
fn only_the_first_waiter_watches_all_slot_holders() {
    let mode = Mode::Slots(2);
    let queue = [entry(1, mode, Some(1)), entry(2, mode, Some(0)), entry(3, mode, None)];
    assert_eq!(decide(&queue[..2], &queue[2]), Verdict::Wait(queue[..2].into(), Until::Gone));
    assert_eq!(decide(&queue, &entry(4, mode, None)), Verdict::Wait(queue[2..].into(), Until::Claimed));
}

#[test]
fn a_downgrade_holds_beside_its_writer() {
    let reader = Entry { id: "reader".into(), ..entry(1, Mode::Shared, None) };
    let queue = [entry(1, Mode::Exclusive, None), reader, entry(2, Mode::Exclusive, None)];
    assert_eq!(holding(&queue), [true, true, false]);
}
