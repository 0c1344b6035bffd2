//! A process that holds a lock while many tasks on the same client wait for it, once each.
//!
//! Its commands are `hold URL KIND`, `join COUNT`, `cpu` (replies with the nanoseconds used), `drain`, `cancel` and
//! `close`. Each replies when its work is done in the store.

use std::sync::atomic::{AtomicU64, Ordering};

use fairlock::{Acquire, Client, Guard, Mode};
use futures_util::future::{join_all, try_join_all};
use rustix::time::ClockId;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Result;
use crate::machine::nanoseconds;
use crate::stage::Lock;

struct Crowd {
    client: Client,
    kind: String,
    holder: Option<Guard>,
    tasks: Vec<JoinHandle<()>>,
}

pub fn serve(mut commands: impl Iterator<Item = String>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let line = commands.next().ok_or("no command")?;
    let ["hold", url, kind] = line.split('\t').collect::<Vec<_>>()[..] else {
        return Err(format!("expected hold, not {line:?}").into());
    };
    let client = runtime.block_on(Client::connect(url))?;
    let holder = runtime.block_on(client.mutex(Lock::NAME)?.lock().into_future())?;
    let mut crowd = Crowd { client, kind: kind.into(), holder: Some(holder), tasks: Vec::new() };
    println!("ok");
    for command in commands {
        match command.split_once('\t').unwrap_or((&command, "")) {
            ("join", count) => runtime.block_on(crowd.join(count.parse()?))?,
            ("cpu", _) => println!("{}", nanoseconds(ClockId::ProcessCPUTime)),
            ("drain", _) => runtime.block_on(crowd.drain())?,
            ("cancel", _) => runtime.block_on(crowd.cancel())?,
            ("close", _) => runtime.block_on(crowd.client.close())?,
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        println!("ok");
    }
    Ok(())
}

impl Crowd {
    /// The request with this number, and its mode. Every fourth of a read-write lock is a writer.
    fn request(&self, number: usize) -> Result<(Acquire, Mode)> {
        let client = &self.client;
        Ok(match &*self.kind {
            "mutex" => (client.mutex(Lock::NAME)?.lock(), Mode::Exclusive),
            "read-write lock" if number.is_multiple_of(4) => {
                (client.rwlock(Lock::NAME)?.write(), Mode::Exclusive)
            }
            "read-write lock" => (client.rwlock(Lock::NAME)?.read(), Mode::Shared),
            "semaphore" => (client.semaphore(Lock::NAME, 4)?.acquire(), Mode::Slots(4)),
            "pool" => (client.pool(Lock::NAME, ["a", "b", "c", "d"])?.acquire(), Mode::Pool),
            other => return Err(format!("unknown kind {other:?}").into()),
        })
    }

    async fn join(&mut self, count: usize) -> Result<()> {
        let (joining, mut all_joined) = mpsc::channel(1);
        for number in 0..count {
            let (request, mode) = self.request(number)?;
            self.tasks.push(tokio::spawn(wait(request, mode, joining.clone())));
        }
        drop(joining);
        all_joined.recv().await;
        Ok(())
    }

    async fn drain(&mut self) -> Result<()> {
        self.holder.take().ok_or("not held")?.release().await?;
        try_join_all(self.tasks.drain(..)).await?;
        self.hold_again().await
    }

    async fn cancel(&mut self) -> Result<()> {
        self.tasks.iter().for_each(JoinHandle::abort);
        join_all(self.tasks.drain(..)).await;
        self.holder.take().ok_or("not held")?.release().await?;
        self.hold_again().await
    }

    /// It is granted only when every other ticket has gone.
    async fn hold_again(&mut self) -> Result<()> {
        self.holder = Some(self.client.mutex(Lock::NAME)?.lock().await?);
        Ok(())
    }
}

async fn wait(request: Acquire, mode: Mode, joining: mpsc::Sender<()>) {
    static LAST_EXCLUSIVE: AtomicU64 = AtomicU64::new(0);
    let ticket = Box::pin(request.enqueue()).await.expect("join");
    drop(joining);
    let guard = ticket.await.expect("acquire");
    assert!(LAST_EXCLUSIVE.load(Ordering::SeqCst) < guard.fence(), "a grant was out of order");
    if mode == Mode::Exclusive {
        LAST_EXCLUSIVE.store(guard.fence(), Ordering::SeqCst);
    }
    guard.release().await.expect("release");
}
