//! A process that holds a lock while many tasks on the same client wait for it, once each.
//!
//! Its commands are `hold URL`, `join COUNT`, `cpu` (replies with the nanoseconds used), `drain` and `close`.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::try_join_all;
use rustix::time::ClockId;

use super::Result;
use crate::machine::nanoseconds;
use crate::stage::Lock;

pub fn serve(mut commands: impl Iterator<Item = String>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let line = commands.next().ok_or("no command")?;
    let client =
        runtime.block_on(fairlock::Client::connect(line.strip_prefix("hold\t").ok_or("no hold")?))?;
    let mutex = client.mutex(Lock::NAME)?;
    let mut guard = Some(runtime.block_on(mutex.lock().into_future())?);
    let mut tasks = Vec::new();
    println!("ok");
    for command in commands {
        match command.split_once('\t').unwrap_or((&command, "")) {
            ("join", count) => tasks.extend((0..count.parse()?).map(|_| runtime.spawn(wait(mutex.clone())))),
            ("cpu", _) => println!("{}", nanoseconds(ClockId::ProcessCPUTime)),
            ("drain", _) => {
                runtime.block_on(guard.take().ok_or("not held")?.release())?;
                runtime.block_on(try_join_all(tasks.drain(..)))?;
            }
            ("close", _) => runtime.block_on(client.close())?,
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        println!("ok");
    }
    Ok(())
}

async fn wait(mutex: fairlock::Mutex) {
    static LAST_FENCE: AtomicU64 = AtomicU64::new(0);
    let guard = mutex.lock().await.expect("acquire");
    assert!(LAST_FENCE.swap(guard.fence(), Ordering::SeqCst) < guard.fence(), "a grant was out of order");
    guard.release().await.expect("release");
}
