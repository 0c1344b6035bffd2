//! The public primitives. Each is a name and a mode on the one queue.

mod acquire;
mod election;
mod guard;
mod guards;
mod mutex;
mod owner;
mod reentrant;
mod request;
mod rwlock;
mod semaphore;
mod ticket;

pub use acquire::Acquire;
pub use election::{Election, Leadership, Observer};
pub use guard::Guard;
pub use guards::Guards;
pub use mutex::Mutex;
pub use reentrant::ReentrantMutex;
pub(crate) use request::Target;
pub use rwlock::RwLock;
pub use semaphore::Semaphore;
pub use ticket::Ticket;
