//! State that can be awaited from any executor.
//!
//! An update wakes only the futures whose condition now holds, in the order in which they began to wait.
//! That spares a thread switch for every change that the other side does not care about, and keeps a
//! simulation repeatable.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use slab::Slab;
use smallvec::SmallVec;

/// Locks a mutex whose data stays consistent even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Condition<T> = fn(&T) -> bool;

pub(crate) struct Watched<T>(Mutex<Inner<T>>);

struct Inner<T> {
    value: T,
    arrivals: u64,
    waiting: Slab<Waiter<T>>,
}

/// It stays until its future is done or dropped, and has no waker from when it is woken until it is polled.
struct Waiter<T> {
    arrival: u64,
    condition: Condition<T>,
    waker: Option<Waker>,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(Inner { value, arrivals: 0, waiting: Slab::new() }))
    }

    pub(crate) fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&lock(&self.0).value)
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut watched = lock(&self.0);
        let Inner { value, waiting, .. } = &mut *watched;
        let result = change(value);
        if waiting.is_empty() {
            return result;
        }
        let mut due = SmallVec::<[_; 2]>::new();
        for (_, waiter) in waiting.iter_mut() {
            if let Some(waker) = waiter.waker.take_if(|_| (waiter.condition)(value)) {
                due.push((waiter.arrival, waker));
            }
        }
        drop(watched);
        due.sort_unstable_by_key(|&(arrival, _)| arrival);
        for (_, waker) in due {
            waker.wake();
        }
        result
    }

    pub(crate) fn set(&self, value: T) {
        self.update(|old| *old = value);
    }

    /// Resolves once `condition` is seen to hold. Cancel safe.
    pub(crate) fn when(&self, condition: Condition<T>) -> When<'_, T> {
        When { signal: self, condition, key: None }
    }
}

impl<T: Default> Default for Watched<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

pub(crate) struct When<'a, T> {
    signal: &'a Watched<T>,
    condition: Condition<T>,
    key: Option<usize>,
}

impl<T> Future for When<'_, T> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut watched = lock(&self.signal.0);
        if (self.condition)(&watched.value) {
            if let Some(key) = self.key.take() {
                watched.waiting.remove(key);
            }
            return Poll::Ready(());
        }
        let condition = self.condition;
        let key = *self.key.get_or_insert_with(|| {
            watched.arrivals += 1;
            let arrival = watched.arrivals;
            watched.waiting.insert(Waiter { arrival, condition, waker: None })
        });
        match &mut watched.waiting[key].waker {
            Some(waker) => waker.clone_from(context.waker()),
            none => *none = Some(context.waker().clone()),
        }
        Poll::Pending
    }
}

impl<T> Drop for When<'_, T> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            lock(&self.signal.0).waiting.remove(key);
        }
    }
}
