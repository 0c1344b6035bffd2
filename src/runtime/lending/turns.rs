//! The tasks that are ready, and whose turn it is to run them.
//!
//! One thread at a time has the turn, so tasks never overlap and keep their order. Whenever a task is ready and nobody has
//! the turn, the directory's thread is awake. `tests/threads.rs` checks both with loom, and so this file takes its mutex
//! from the module above.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use super::{Mutex, lock};

pub(super) struct Turns<T>(Mutex<Queue<T>>);

struct Queue<T> {
    ready: VecDeque<T>,
    /// Whether some thread has the [`Turn`].
    is_taken: bool,
    /// The directory's thread, while it has nothing to do.
    sleeper: Option<Waker>,
}

/// The right to run tasks. What is left when it is dropped falls to the directory's thread.
pub(super) struct Turn<'a, T>(&'a Turns<T>);

impl<T> Turns<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Queue { ready: VecDeque::new(), is_taken: false, sleeper: None }))
    }

    pub(super) fn push(&self, task: T) {
        self.update(|queue| queue.ready.push_back(task));
    }

    /// For the directory's thread: the turn, once there is something to run.
    pub(super) fn poll_turn(&self, context: &mut Context<'_>) -> Poll<Turn<'_, T>> {
        let mut queue = lock(&self.0);
        if queue.is_taken || queue.ready.is_empty() {
            queue.sleeper = Some(context.waker().clone());
            return Poll::Pending;
        }
        queue.is_taken = true;
        Poll::Ready(Turn(self))
    }

    /// For a caller, who is not to work through a backlog.
    pub(super) fn turn_if_idle(&self) -> Option<Turn<'_, T>> {
        let mut queue = lock(&self.0);
        if queue.is_taken || !queue.ready.is_empty() {
            return None;
        }
        queue.is_taken = true;
        Some(Turn(self))
    }

    fn update(&self, change: impl FnOnce(&mut Queue<T>)) {
        let mut queue = lock(&self.0);
        change(&mut queue);
        let is_needed = !queue.is_taken && !queue.ready.is_empty();
        let sleeper = queue.sleeper.take_if(|_| is_needed);
        drop(queue);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
    }
}

impl<T> Turn<'_, T> {
    pub(super) fn next_task(&self) -> Option<T> {
        lock(&self.0.0).ready.pop_front()
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.0.update(|queue| queue.is_taken = false);
    }
}
