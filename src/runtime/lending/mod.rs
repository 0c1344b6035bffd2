//! The runtime of one local directory, whose tasks block when its disk does. It runs nothing else.
//!
//! Waking its thread, and being woken by it, costs more than all the steps of a free lock. A caller that finds
//! it idle therefore runs the next few steps itself. Tokio cannot lend out a runtime in that way: it lets no
//! thread in while its own sleeps, and none that is inside another runtime.

mod turns;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use async_task::Runnable;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::coop::unconstrained;

use self::turns::{Turn, Turns};
use super::thread::{Thread, background};
use super::watched::lock;
use super::{Moment, Runtime, caller, events, os};
use crate::model::error::Result;

/// How many steps the directory's thread takes before it looks at its sockets and timers again.
const OWN_STEPS: usize = 64;
/// Enough to release, to send that, and to let the next ticket in. More is not the caller's business.
const LENT_STEPS: usize = 8;

struct Lending {
    /// Each task keeps it too, so it ends when the directory's last client is gone and has cleaned up.
    thread: Arc<Thread>,
    niceness: i32,
    tasks: Arc<Turns<Runnable>>,
}

async fn serve(tasks: Arc<Turns<Runnable>>) {
    let mut steps = OWN_STEPS;
    loop {
        let turn = poll_fn(|context| {
            let turn = tasks.poll_turn(context);
            if turn.is_pending() {
                steps = OWN_STEPS;
            }
            turn
        });
        let turn = turn.await;
        run(turn, &mut steps, true);
        if steps == 0 {
            steps = OWN_STEPS;
            tokio::task::yield_now().await;
        }
    }
}

/// Runs tasks until there are none or no `steps` left, or with `is_brief` until a caller is to be woken.
/// Returns whether one was.
fn run(turn: Turn<'_, Runnable>, steps: &mut usize, is_brief: bool) -> bool {
    let mut caller = None;
    while *steps > 0 && !(is_brief && caller.is_some()) {
        let Some(task) = turn.next_task() else { break };
        *steps -= 1;
        // A task that panics is dropped, which tells whoever waits for it.
        caller = caller::put_off(caller, || drop(catch_unwind(AssertUnwindSafe(|| task.run()))));
    }
    drop(turn);
    caller.map(|waker| catch_unwind(AssertUnwindSafe(|| waker.wake()))).is_some()
}

impl Runtime for Lending {
    fn now(&self) -> Moment {
        self.thread.now()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let (tasks, thread) = (self.tasks.clone(), self.thread.clone());
        let schedule = move |task| tasks.push(task);
        // Tokio's budget is that of whoever runs the task, and would have it wait for a caller to yield.
        let (first_step, handle) = async_task::spawn(unconstrained(task).map(|()| drop(thread)), schedule);
        handle.detach();
        first_step.schedule();
    }

    /// A thread that is unwinding, ending or easily put aside is in no state to run everyone's tasks.
    fn may_borrow_thread(&self) -> bool {
        !std::thread::panicking()
            && !self.is_inherited()
            && !Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
            && os::thread_niceness() <= self.niceness
    }

    fn lend_thread(&self, wake: &mut dyn FnMut()) -> bool {
        let turn = self.may_borrow_thread().then(|| self.tasks.turn_if_idle()).flatten();
        wake();
        let Some(turn) = turn else { return false };
        let context = (self.thread.tokio.enter(), events::relay());
        let has_woken = run(turn, &mut { LENT_STEPS }, false);
        drop(context);
        if has_woken
            && let Ok(theirs) = Handle::try_current()
            && theirs.runtime_flavor() == RuntimeFlavor::MultiThread
        {
            // A worker keeps the task that it woke last to itself, and our caller may not yield for long.
            theirs.spawn(async {});
        }
        true
    }

    fn timer_runtime(&self) -> Option<Arc<dyn Runtime>> {
        background().ok()
    }

    fn is_inherited(&self) -> bool {
        self.thread.is_inherited()
    }
}

/// The runtime that this process's clients of `directory` share.
pub(crate) fn for_directory(directory: &Path) -> Result<Arc<dyn Runtime>> {
    static ALL: os::PerProcess<Mutex<BTreeMap<PathBuf, Weak<Lending>>>> = os::PerProcess::new();
    let mut all = lock(ALL.get());
    if let Some(runtime) = all.get(directory).and_then(Weak::upgrade) {
        return Ok(runtime);
    }
    let thread = Arc::new(Thread::start("fairlock-dir")?);
    let tasks = Arc::new(Turns::new());
    // As a task of Tokio's, it is woken from that thread without a system call.
    thread.tokio.spawn(serve(tasks.clone()));
    let runtime = Arc::new(Lending { thread, niceness: os::thread_niceness(), tasks });
    all.retain(|_, runtime| runtime.strong_count() > 0);
    all.insert(directory.into(), Arc::downgrade(&runtime));
    Ok(runtime)
}
