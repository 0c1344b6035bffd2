//! A simulated process: a runtime whose tasks, the application's among them, all stop and go together.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::ledger::Health;
use super::world::{Millis, World};
use crate::runtime::{Moment, Runtime};

/// Far more than any run needs. Virtual time stands still while a task spins, so time cannot tell.
const MOST_POLLS: u64 = 200_000;
const UPTIME: Millis = 3_600_000;

#[derive(Clone)]
pub(super) struct Process {
    pub(super) world: Arc<World>,
    pub(super) id: usize,
}

impl Process {
    pub(super) fn start(world: &Arc<World>) -> Self {
        let processes = &mut world.ledger().processes;
        processes.push(Health::default());
        Self { world: world.clone(), id: processes.len() - 1 }
    }

    pub(super) fn health<R>(&self, look: impl FnOnce(&mut Health) -> R) -> R {
        look(&mut self.world.ledger().processes[self.id])
    }

    pub(super) fn moment(&self, time: Millis) -> Moment {
        Moment(Duration::from_millis(UPTIME + time))
    }

    pub(super) fn pause(&self, time: Millis) {
        let (this, until) = (self.clone(), self.world.now() + time);
        self.world.log(format_args!("p{} is paused until {until}", self.id));
        self.stop_until(until);
        tokio::spawn(async move {
            this.world.sleep_until(until).await;
            this.health(|health| std::mem::take(&mut health.parked)).into_iter().for_each(Waker::wake);
        });
    }

    /// No destructor runs until the run is over.
    pub(super) fn crash(&self) {
        self.world.log(format_args!("p{} crashes", self.id));
        self.stop_until(Millis::MAX);
    }

    fn stop_until(&self, until: Millis) {
        self.health(|health| {
            health.paused_until = health.paused_until.max(until);
            health.trouble(until);
        });
    }

    pub(super) fn disconnect(&self, time: Millis) {
        let until = self.world.now() + time;
        self.world.log(format_args!("p{} is cut off until {until}", self.id));
        self.health(|health| {
            health.cut_until = health.cut_until.max(until);
            health.trouble(until);
        });
    }

    /// Sleeps for a time that counts as a fault.
    pub(super) async fn suffer(&self, time: Millis) {
        let until = self.world.now() + time;
        self.health(|health| health.trouble(until));
        self.world.sleep(time).await;
    }

    fn may_run(&self, context: &Context<'_>) -> bool {
        let (now, mut ledger) = (self.world.now(), self.world.ledger());
        ledger.polls += 1;
        self.world.require(ledger.polls < MOST_POLLS, "progress", format_args!("p{} spins", self.id));
        let health = &mut ledger.processes[self.id];
        if now < health.paused_until {
            health.parked.push(context.waker().clone());
            return false;
        }
        // Going to the back of the run queue shuffles the tasks that are ready in one instant.
        let defers = self.world.one_in(5);
        if defers {
            context.waker().wake_by_ref();
        }
        !defers
    }
}

impl Runtime for Process {
    fn now(&self) -> Moment {
        self.moment(self.world.now())
    }

    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let (this, counted) = (self.clone(), Counted::new(self, |health| &mut health.tasks));
        tokio::spawn(poll_fn(move |context| {
            let _alive = &counted;
            if !this.may_run(context) {
                return Poll::Pending;
            }
            catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context))).unwrap_or_else(|_| {
                this.world.require(false, "no panic", format_args!("a task of p{} panicked", this.id));
                Poll::Ready(())
            })
        }));
    }

    fn is_inherited(&self) -> bool {
        false
    }
}

/// One of a process's workers, tasks or watches, counted for as long as this lives.
pub(super) struct Counted(Process, fn(&mut Health) -> &mut usize);

impl Counted {
    pub(super) fn new(process: &Process, count: fn(&mut Health) -> &mut usize) -> Self {
        process.health(|health| *count(health) += 1);
        Self(process.clone(), count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.health(|health| *self.1(health) -= 1);
    }
}
