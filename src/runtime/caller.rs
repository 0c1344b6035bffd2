//! How a caller is woken by a task, on any executor.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use tokio::task::coop::unconstrained;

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

/// Runs `step`, and returns `caller`, or else the first caller that it would have woken.
pub(super) fn put_off(caller: Option<Waker>, step: impl FnOnce()) -> Option<Waker> {
    CALLER.set(Caller::WakeLater(caller.map(ManuallyDrop::new)));
    step();
    match CALLER.replace(Caller::WakeNow) {
        Caller::WakeLater(caller) => caller.map(ManuallyDrop::into_inner),
        Caller::WakeNow => None,
    }
}
