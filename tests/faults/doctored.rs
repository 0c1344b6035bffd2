//! The checker finds each flaw when a sound history is doctored to have it, and nothing else.

use std::collections::BTreeSet;
use std::io::Write;

use super::check::{self, Flaw};
use super::history::{Entry, Event, Fault, History, Mode, Recorder, SLOTS, Seconds, Step, Turn};
use super::summary::Summary;

/// One turn of a history.
#[derive(Clone)]
struct Sketch {
    mode: Mode,
    slot: Option<u32>,
    asked: Seconds,
    made: Seconds,
    rejoined: bool,
    sequence: u64,
    fence: u64,
    valid: Vec<Seconds>,
    left: Seconds,
    admitted: Vec<Seconds>,
    lost: Option<Seconds>,
    releasing: Option<Seconds>,
}

struct Draft {
    turns: Vec<Sketch>,
    others: Vec<(Seconds, Event)>,
}

const MUTEX: usize = 0;
const WRITER: usize = 1;
const READERS: [usize; 2] = [2, 3];
const SLOT_HOLDERS: [usize; 3] = [4, 5, 6];

/// Seven tickets that queue at 1 to 7. The first holder is cut off, and the others release.
fn sound() -> Draft {
    let holds = [
        (Mode::Mutex, None, 10.0),
        (Mode::Write, None, 20.0),
        (Mode::Read, None, 31.0),
        (Mode::Read, None, 30.0),
        (Mode::Slot, Some(0), 41.0),
        (Mode::Slot, Some(1), 40.0),
        (Mode::Slot, Some(0), 50.0),
    ];
    let sketch = |(number, (mode, slot, start)): (u32, (Mode, Option<u32>, Seconds))| Sketch {
        mode,
        slot,
        asked: number.into(),
        made: f64::from(number) + 0.5,
        rejoined: false,
        sequence: number.into(),
        fence: (100 + number).into(),
        valid: vec![start, start + 5.0],
        left: 3.0,
        admitted: if mode == Mode::Read { vec![] } else { vec![start + 1.0] },
        lost: None,
        releasing: Some(start + 6.0),
    };
    let mut turns: Vec<_> = (1..).zip(holds).map(sketch).collect();
    (turns[MUTEX].lost, turns[MUTEX].releasing) = (Some(18.5), Some(28.0));
    let others = vec![(12.0, fault(Fault::ClientBlackHoled)), (27.0, Event::Healed), (99.0, left(&[]))];
    Draft { turns, others }
}

fn fault(kind: Fault) -> Event {
    Event::Fault { kind, victim: MUTEX }
}

fn left(tickets: &[&str]) -> Event {
    Event::Left { lock: "lock".into(), tickets: tickets.iter().map(|&id| id.into()).collect() }
}

fn turn(contender: usize) -> Turn {
    Turn { contender, task: 0, number: 1 }
}

impl Draft {
    fn history(self) -> Vec<Entry> {
        let mut events = self.others;
        for (contender, sketch) in self.turns.into_iter().enumerate() {
            let Sketch { mode, slot, sequence, fence, left, .. } = sketch;
            let id = if sketch.rejoined { "second" } else { "first" }.into();
            let mut steps = vec![
                (sketch.asked, Step::Asked { lock: "lock".into(), mode }),
                (sketch.made, Step::Made { id: "first".into() }),
                (sketch.valid.first().map_or(60.0, |&at| at), Step::Granted { id, sequence, fence, slot }),
            ];
            steps.extend(sketch.valid.iter().map(|&at| (at, Step::Valid { left: Some(left) })));
            steps.extend(sketch.admitted.iter().map(|&at| (at, Step::Admitted)));
            steps.extend(sketch.lost.map(|at| (at, Step::Lost { why: String::new() })));
            steps.extend(sketch.releasing.map(|at| (at, Step::Releasing)));
            events.extend(steps.into_iter().map(|(at, step)| (at, Event::Step(turn(contender), step))));
        }
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        events.into_iter().map(|(at, event)| Entry { at, event }).collect()
    }
}

#[track_caller]
fn finds(expected: &[Flaw], doctor: impl FnOnce(&mut Draft)) {
    let mut draft = sound();
    doctor(&mut draft);
    let violations = check::violations(&draft.history());
    let flaws: BTreeSet<_> = violations.iter().map(|(flaw, _)| flaw).collect();
    assert_eq!(flaws, expected.iter().collect(), "{violations:#?}");
}

#[test]
fn a_sound_history_passes() {
    finds(&[], |_| {});
}

#[test]
fn a_grant_that_a_paused_process_never_saw_valid_overlaps_nothing() {
    finds(&[], |draft| (draft.turns[WRITER].valid, draft.turns[WRITER].admitted) = (vec![], vec![]));
}

#[test]
fn conflicting_holders() {
    for (earlier, until) in [(WRITER, 30.5), (READERS[0], 40.5)] {
        finds(&[Flaw::TwoHolders], |draft| draft.turns[earlier].valid.push(until));
    }
    finds(&[Flaw::TwoHolders], |draft| {
        draft.turns[MUTEX].lost = None;
        draft.turns[MUTEX].valid.push(20.5);
    });
}

#[test]
fn slots_shared_or_out_of_range() {
    finds(&[Flaw::SharedSlot], |draft| draft.turns[SLOT_HOLDERS[0]].valid.push(51.0));
    finds(&[], |draft| draft.turns[SLOT_HOLDERS[1]].valid.push(51.0));
    for slot in [None, Some(SLOTS)] {
        finds(&[Flaw::BadSlot], |draft| draft.turns[SLOT_HOLDERS[2]].slot = slot);
    }
}

#[test]
fn a_lease_that_reaches_past_the_next_grant() {
    finds(&[Flaw::LateDeadline], |draft| draft.turns[MUTEX].left = 5.1);
    finds(&[Flaw::LateDeadline], |draft| {
        let killed = &mut draft.turns[MUTEX];
        (killed.left, killed.lost, killed.releasing) = (5.1, None, None);
    });
    finds(&[], |draft| draft.turns[WRITER].left = 15.0);
}

#[test]
fn a_guard_that_comes_back() {
    finds(&[Flaw::ValidAfterLoss], |draft| draft.turns[MUTEX].lost = Some(14.0));
}

#[test]
fn overtaking_by_the_clock_or_by_number() {
    let arrives_first =
        |draft: &mut Draft| (draft.turns[WRITER].asked, draft.turns[WRITER].made) = (0.1, 0.2);
    finds(&[Flaw::Overtaking], arrives_first);
    finds(&[Flaw::Overtaking], |draft| draft.turns[WRITER].sequence = 0);
    finds(&[], |draft| {
        arrives_first(draft);
        draft.turns[WRITER].rejoined = true;
    });
    // The queue had emptied, and its numbers started again.
    finds(&[], |draft| {
        let last = &mut draft.turns[SLOT_HOLDERS[2]];
        (last.asked, last.made, last.sequence) = (48.0, 49.0, 0);
    });
}

#[test]
fn a_fence_that_does_not_rise() {
    finds(&[Flaw::FenceFell], |draft| draft.turns[WRITER].fence = draft.turns[MUTEX].fence);
    finds(&[Flaw::FenceFell, Flaw::StaleWrite], |draft| draft.turns[SLOT_HOLDERS[2]].fence = 1);
}

#[test]
fn a_write_admitted_after_a_later_holders() {
    finds(&[], |draft| draft.turns[MUTEX].admitted.push(20.5));
    finds(&[Flaw::StaleWrite], |draft| draft.turns[MUTEX].admitted.push(21.5));
}

#[test]
fn no_grant_after_a_heal() {
    finds(&[Flaw::Stuck], |draft| draft.others.push((29.0, fault(Fault::LeaderKilled))));
    finds(&[Flaw::Stuck], |draft| draft.others.push((70.0, Event::Healed)));
}

#[test]
fn a_queue_not_seen_empty() {
    finds(&[Flaw::TicketLeft], |draft| draft.others[2].1 = left(&["orphan"]));
    finds(&[Flaw::TicketLeft], |draft| draft.others.truncate(2));
}

#[test]
fn an_unexcused_error() {
    let failed = Event::Step(turn(9), Step::Failed { why: String::new() });
    finds(&[Flaw::Failure], |draft| draft.others.push((5.0, failed)));
}

#[test]
fn margins_count_only_takeovers_and_leave_out_a_stopped_process() {
    let summary = Summary::of(&sound().history());
    assert_eq!((summary.grants, summary.lost_margins, summary.deadline_margins), (7, vec![1.5], vec![2.0]));
    let mut draft = sound();
    draft.others[0].1 = fault(Fault::ClientStopped);
    let summary = Summary::of(&draft.history());
    assert_eq!((summary.lost_margins, summary.deadline_margins), (vec![], vec![2.0]));
}

#[test]
fn histories_merge_by_time_and_survive_a_line_cut_short() {
    let directory = crate::support::scratch_dir();
    Recorder::create(directory.path(), "killed").record_at(2.0, Event::Healed);
    let killed = std::fs::File::options().append(true).open(directory.path().join("killed.history"));
    killed.unwrap().write_all(br#"{"at":4.0,"ev"#).unwrap();
    let other = Recorder::create(directory.path(), "other");
    [1.0, 3.0].into_iter().for_each(|at| other.record_at(at, Event::Healed));
    let times: Vec<_> = History::follow(directory.path()).since(0.0).iter().map(|entry| entry.at).collect();
    assert_eq!(times, [1.0, 2.0, 3.0]);
}
