//! The same locks for code without an executor.
//!
//! Each type wraps its namesake at the top of the crate, where the guarantees are documented. A request
//! ends with [`wait`](Acquire::wait) in place of `.await`. Do not call these from an async task: they
//! block its thread.
//!
//! ```
//! # use std::time::Duration;
//! let client = fairlock::blocking::Client::connect("mem://blocking")?;
//! let guard = client.mutex("backup")?.lock().timeout(Duration::from_secs(60)).wait()?;
//! assert!(!guard.is_lost());
//! guard.release()?;
//! # Ok::<(), fairlock::Error>(())
//! ```

mod acquire;
mod builder;
mod client;
mod fence;
mod file_lock;
mod guards;
mod locks;

#[doc(hidden)]
pub use crate::runtime::blocking::block_until;
pub use acquire::{Acquire, Ticket};
pub use builder::ClientBuilder;
pub use client::Client;
pub use fence::FenceGate;
pub use file_lock::{FileAcquire, FileLock};
pub use guards::{Guard, Guards, Leadership};
pub use locks::{Election, Mutex, Observer, Pool, ReentrantMutex, RwLock, Semaphore};

fn block_on<F: IntoFuture>(future: F) -> F::Output {
    block_until(future.into_future(), None).expect("there is no deadline")
}
