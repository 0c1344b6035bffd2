//! The runtime of a real process: one queue of tasks, and one thread that is always there to run them.
//!
//! So a busy application cannot starve a heartbeat. But waking that thread, and being woken by it, costs more
//! than most steps of a lock. A caller that finds it idle therefore runs the next few steps itself. Whoever
//! runs tasks has the queue to itself, so they never overlap and keep their order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use async_task::Runnable;
use futures_util::future::BoxFuture;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::coop::unconstrained;

use super::{Moment, Runtime};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::os;
use crate::runtime::watched::lock;

/// How many steps the background thread takes before it looks at its sockets and timers again.
const OWN_STEPS: usize = 64;
/// Enough to release, to send that, and to let the next ticket in. More is not the caller's business.
const LENT_STEPS: usize = 8;

struct Background {
    pid: u32,
    niceness: i32,
    runtime: Handle,
    tasks: Arc<Tasks>,
}

#[derive(Default)]
struct Tasks(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    ready: VecDeque<Runnable>,
    /// Whether some thread has the [`Turn`].
    is_taken: bool,
    /// The background thread, while it has nothing to do.
    sleeper: Option<Waker>,
}

/// The right to run tasks. What is left when it is dropped falls to the background thread.
struct Turn<'a>(&'a Tasks);

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller::WakeNow) };
}

/// What this thread does about a caller that is to be woken. It has no destructor, so it works while the
/// thread ends too.
enum Caller {
    WakeNow,
    /// The thread is running tasks, and ends its turn before it wakes this one.
    WakeLater(Option<ManuallyDrop<Waker>>),
}

struct CallersWaker {
    waker: Waker,
    is_urgent: bool,
}

impl Wake for CallersWaker {
    fn wake(self: Arc<Self>) {
        let caller = CALLER.replace(Caller::WakeNow);
        let is_put_off = matches!(caller, Caller::WakeLater(None));
        CALLER.set(if is_put_off {
            Caller::WakeLater(Some(ManuallyDrop::new(self.waker.clone())))
        } else {
            caller
        });
        if self.is_urgent || !is_put_off {
            self.waker.wake_by_ref();
        }
    }
}

/// How a caller awaits a task's answer. Woken in the middle of a turn, it would find the queue taken, and often
/// by the very thread that it has just displaced.
pub(crate) async fn after_turn<T>(answer: impl Future<Output = T>) -> T {
    await_task(answer, false).await
}

/// How a caller awaits news that must come before the task's next move, such as deleting its ticket.
pub(crate) async fn at_once<T>(news: impl Future<Output = T>) -> T {
    await_task(news, true).await
}

/// Tokio's budget may be that of a task which another executor is blocking, and then never comes back.
async fn await_task<T>(answer: impl Future<Output = T>, is_urgent: bool) -> T {
    let mut answer = std::pin::pin!(unconstrained(answer));
    poll_fn(|context| {
        let waker = Waker::from(Arc::new(CallersWaker { waker: context.waker().clone(), is_urgent }));
        answer.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}

impl Tasks {
    fn update(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.0);
        change(&mut queue);
        let is_needed = !queue.is_taken && !queue.ready.is_empty();
        let sleeper = queue.sleeper.take_if(|_| is_needed);
        drop(queue);
        sleeper.into_iter().for_each(Waker::wake);
    }

    async fn serve(&self) {
        let mut steps = OWN_STEPS;
        loop {
            let turn = poll_fn(|context| {
                let mut queue = lock(&self.0);
                if queue.is_taken || queue.ready.is_empty() {
                    (queue.sleeper, steps) = (Some(context.waker().clone()), OWN_STEPS);
                    return Poll::Pending;
                }
                queue.is_taken = true;
                Poll::Ready(Turn(self))
            });
            let turn = turn.await;
            turn.run(&mut steps, true);
            if steps == 0 {
                steps = OWN_STEPS;
                tokio::task::yield_now().await;
            }
        }
    }

    fn turn_if_idle(&self) -> Option<Turn<'_>> {
        let mut queue = lock(&self.0);
        (!queue.is_taken && queue.ready.is_empty()).then(|| {
            queue.is_taken = true;
            Turn(self)
        })
    }
}

impl Turn<'_> {
    /// Runs tasks until there are none or no `steps` left, or with `is_brief` until a caller is to be woken.
    /// Returns whether one was.
    fn run(self, steps: &mut usize, is_brief: bool) -> bool {
        let mut caller = None;
        while *steps > 0 && !(is_brief && caller.is_some()) {
            let Some(task) = lock(&self.0.0).ready.pop_front() else { break };
            *steps -= 1;
            CALLER.set(Caller::WakeLater(caller));
            // A task that panics is dropped, which tells whoever waits for it.
            let _ = catch_unwind(AssertUnwindSafe(|| task.run()));
            caller = match CALLER.replace(Caller::WakeNow) {
                Caller::WakeLater(caller) => caller,
                Caller::WakeNow => None,
            };
        }
        drop(self);
        caller
            .map(|waker| catch_unwind(AssertUnwindSafe(|| ManuallyDrop::into_inner(waker).wake())))
            .is_some()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.update(|queue| queue.is_taken = false);
    }
}

impl Runtime for Background {
    fn now(&self) -> Moment {
        Moment(os::time_since_boot())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let tasks = self.tasks.clone();
        let schedule = move |task| tasks.update(|queue| queue.ready.push_back(task));
        // Tokio's budget is that of whoever runs the task, and would have it wait for a caller to yield.
        let (first_step, handle) = async_task::spawn(unconstrained(task), schedule);
        handle.detach();
        first_step.schedule();
    }

    fn lend_thread(&self, wake: &mut dyn FnMut()) {
        let theirs = Handle::try_current();
        // A thread that is unwinding, ending or easily put aside is in no state to run everyone's tasks.
        let is_fit = !std::thread::panicking()
            && !self.is_inherited()
            && !theirs.as_ref().is_err_and(|error| error.is_thread_local_destroyed())
            && os::thread_niceness() <= self.niceness;
        let turn = is_fit.then(|| self.tasks.turn_if_idle()).flatten();
        wake();
        let Some(turn) = turn else { return };
        let context = self.runtime.enter();
        let has_woken = turn.run(&mut { LENT_STEPS }, false);
        drop(context);
        if has_woken
            && let Ok(theirs) = theirs
            && theirs.runtime_flavor() == RuntimeFlavor::MultiThread
        {
            // A worker keeps the task that it woke last to itself, and our caller may not yield for long.
            theirs.spawn(async {});
        }
    }

    fn is_inherited(&self) -> bool {
        self.pid != os::pid()
    }
}

static BACKGROUND: os::PerProcess<Mutex<Option<Arc<dyn Runtime>>>> = os::PerProcess::new();

/// This process's runtime, started on first use.
pub(crate) fn background() -> Result<Arc<dyn Runtime>> {
    let mut slot = lock(BACKGROUND.get());
    if let Some(runtime) = &*slot {
        return Ok(runtime.clone());
    }
    Ok(slot.insert(start()?).clone())
}

fn start() -> Result<Arc<dyn Runtime>> {
    let failed = |error| Error::new(ErrorKind::Io, format!("cannot start fairlock's thread: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let tasks = Arc::new(Tasks::default());
    let background = Background {
        pid: os::pid(),
        niceness: os::thread_niceness(),
        runtime: runtime.handle().clone(),
        tasks: tasks.clone(),
    };
    // As a task of the runtime, it is woken from that thread without a system call.
    let serve = move || runtime.block_on(async { tokio::spawn(async move { tasks.serve().await }).await });
    std::thread::Builder::new().name("fairlock".into()).spawn(serve).map_err(failed)?;
    Ok(Arc::new(background))
}
