//! The two places where the library passes work between threads by itself, in every interleaving that loom can find.
//!
//! The library's own files are compiled here with loom's locks. A lost wake-up shows as a deadlock.

#[path = "../src/runtime/blocking/sleeper.rs"]
mod sleeper;
#[path = "../src/runtime/lending/turns.rs"]
mod turns;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering};
use loom::sync::{Condvar, Mutex, MutexGuard};
use loom::thread::spawn;

use self::sleeper::{Bell, Sleeper};
use self::turns::{Turn, Turns};
use crate::support::alone;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// Loom installs handlers for signals and panics, so it gets a process of its own.
fn check(model: fn()) {
    alone(|| {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(model);
    });
}

/// A directory's runtime, whose tasks are numbers.
struct Directory {
    turns: Turns<u32>,
    /// Loom fails the test if two threads touch this without the one having finished first.
    done: UnsafeCell<Vec<u32>>,
    all_done: AtomicBool,
}

// SAFETY: only whoever has the turn touches `done`, which is what is being checked.
unsafe impl Sync for Directory {}

impl Directory {
    /// The task 1 starts the task 2.
    const TASKS: [u32; 3] = [1, 2, 3];

    fn run_one(&self, turn: &Turn<'_, u32>, own_thread: &Waker) {
        let Some(task) = turn.next_task() else { return };
        if task == 1 {
            self.turns.push(2);
        }
        let count = self.done.with_mut(|done| {
            // SAFETY: as above.
            let done = unsafe { &mut *done };
            done.push(task);
            done.len()
        });
        if count == Self::TASKS.len() {
            self.all_done.store(true, Ordering::SeqCst);
            own_thread.wake_by_ref();
        }
    }

    /// It takes one step at most, and leaves the rest.
    fn call(&self, task: u32, own_thread: &Waker) {
        let turn = self.turns.turn_if_idle();
        self.turns.push(task);
        if let Some(turn) = turn {
            self.run_one(&turn, own_thread);
        }
    }
}

#[test]
fn each_task_runs_once_and_alone_whichever_thread_has_the_turn() {
    check(|| {
        let directory = Arc::new(Directory {
            turns: Turns::new(),
            done: UnsafeCell::new(Vec::new()),
            all_done: AtomicBool::new(false),
        });
        let sleeper = Arc::new(Sleeper::new());
        let waker = Waker::from(sleeper.clone());
        let callers = [1, 3].map(|task| {
            let directory = directory.clone();
            let waker = waker.clone();
            spawn(move || directory.call(task, &waker))
        });
        while !directory.all_done.load(Ordering::SeqCst) {
            match directory.turns.poll_turn(&mut Context::from_waker(&waker)) {
                Poll::Ready(turn) => directory.run_one(&turn, &waker),
                Poll::Pending => sleep(&sleeper, None),
            }
        }
        for caller in callers {
            caller.join().unwrap();
        }
        // SAFETY: the other threads have ended.
        let mut done = directory.done.with(|done| unsafe { (*done).clone() });
        done.sort_unstable();
        assert_eq!(done, Directory::TASKS);
    });
}

/// As `block_until` does between two polls.
fn sleep(sleeper: &Sleeper, mut bell: Option<&Arc<dyn Bell>>) {
    while !sleeper.take_wake() {
        match bell {
            Some(some) if sleeper.listen(some, None) => {}
            Some(_) => bell = None,
            None => sleeper.park(None),
        }
    }
}

/// A pipe, its relay and its interrupts, as the kernel keeps them. A ring is for the caller of `waker`.
struct Pipe {
    state: Mutex<PipeState>,
    changed: Condvar,
    waker: Waker,
    /// Whether the caller finds the runtime idle.
    can_answer: bool,
}

#[derive(Default)]
struct PipeState {
    is_taken: bool,
    has_ring: bool,
    has_interrupt: bool,
}

impl Pipe {
    fn update(&self, change: impl FnOnce(&mut PipeState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let is_relayed = !state.is_taken && std::mem::take(&mut state.has_ring);
        drop(state);
        self.changed.notify_all();
        if is_relayed {
            self.waker.wake_by_ref();
        }
    }
}

impl Bell for Pipe {
    fn take(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).is_taken, true)
    }

    fn listen(&self, _: Option<Duration>) -> bool {
        let mut state = lock(&self.state);
        while !state.has_ring && !state.has_interrupt {
            state = self.changed.wait(state).unwrap();
        }
        state.has_interrupt = false;
        true
    }

    fn interrupt(&self) {
        self.update(|state| state.has_interrupt = true);
    }

    fn answer(&self) -> bool {
        if self.can_answer && std::mem::take(&mut lock(&self.state).has_ring) {
            self.waker.wake_by_ref();
        }
        self.can_answer
    }

    fn give_back(&self) {
        self.update(|state| state.is_taken = false);
    }
}

/// One piece of news comes by the bell, and one from another thread.
fn hear_both(can_answer: bool) {
    let sleeper = Arc::new(Sleeper::new());
    let waker = Waker::from(sleeper.clone());
    let pipe = Arc::new(Pipe { state: Mutex::default(), changed: Condvar::new(), waker, can_answer });
    let news = Arc::new(Mutex::new(0));
    let senders = [true, false].map(|rings| {
        let pipe = pipe.clone();
        let news = news.clone();
        spawn(move || {
            *lock(&news) += 1;
            if rings { pipe.update(|state| state.has_ring = true) } else { pipe.waker.wake_by_ref() }
        })
    });
    let bell: Arc<dyn Bell> = pipe.clone();
    while *lock(&news) < 2 {
        sleep(&sleeper, Some(&bell));
    }
    assert!(!lock(&pipe.state).is_taken, "the library's thread would hear nothing more");
    for sender in senders {
        sender.join().unwrap();
    }
}

#[test]
fn a_caller_that_listens_misses_no_wake_up() {
    check(|| hear_both(true));
}

#[test]
fn nor_does_one_that_has_to_leave_its_ring_to_the_librarys_thread() {
    check(|| hear_both(false));
}
