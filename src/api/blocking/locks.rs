//! Blocking primitives.

use super::{Acquire, Guard, Leadership, Ticket, block_on};
use crate::api::info::TicketInfo;
use crate::model::error::Result;

/// A primitive whose methods each start a request, as those of its async namesake do.
macro_rules! primitive {
    ($(#[$attribute:meta])* $lock:ident: $($request:ident),*) => {
        $(#[$attribute])*
        #[doc = concat!("See [`crate::", stringify!($lock), "`].")]
        #[derive(Debug)]
        pub struct $lock(pub(super) crate::$lock);

        impl $lock {
            /// The lock's name, without a slash at either end.
            pub fn name(&self) -> &str {
                self.0.name()
            }

            $(
                #[doc = concat!("See [`crate::", stringify!($lock), "::", stringify!($request), "`].")]
                pub fn $request(&self) -> Acquire {
                    Acquire::new(self.0.$request())
                }
            )*
        }
    };
}

primitive! {
    /// A lock with one holder at a time.
    #[derive(Clone)]
    Mutex: lock, try_lock
}

primitive! {
    /// A lock that this handle can take again while holding it.
    ReentrantMutex: lock, try_lock
}

primitive! {
    /// A lock for many readers or one writer.
    #[derive(Clone)]
    RwLock: read, try_read, write, try_write
}

primitive! {
    /// A lock with numbered slots.
    #[derive(Clone)]
    Semaphore: acquire, try_acquire
}

primitive! {
    /// A lock with named members.
    #[derive(Clone)]
    Pool: acquire, try_acquire
}

primitive! {
    /// One leader at a time among candidates.
    #[derive(Clone)]
    Election:
}

impl Mutex {
    /// Takes a place in the queue, to be waited for later.
    pub fn enqueue(&self) -> Result<Ticket> {
        self.lock().enqueue()
    }
}

impl Semaphore {
    /// See [`crate::Semaphore::acquire_many`].
    pub fn acquire_many(&self, count: u32) -> Acquire {
        Acquire::new(self.0.acquire_many(count))
    }
}

impl Pool {
    /// See [`crate::Pool::acquire_many`].
    pub fn acquire_many(&self, count: u32) -> Acquire {
        Acquire::new(self.0.acquire_many(count))
    }
}

impl Election {
    /// See [`crate::Election::campaign`].
    pub fn campaign(&self, value: impl Into<String>) -> Acquire<Leadership> {
        Acquire::wrap(self.0.campaign(value), |mut guards| Leadership(Guard(guards.swap_remove(0))))
    }

    /// See [`crate::Election::try_campaign`].
    pub fn try_campaign(&self, value: impl Into<String>) -> Acquire<Leadership> {
        self.campaign(value).timeout(std::time::Duration::ZERO)
    }

    /// See [`crate::Election::leader`].
    pub fn leader(&self) -> Result<Option<TicketInfo>> {
        block_on(self.0.leader())
    }

    /// Follows the leader: first the present one, then each change.
    pub fn observe(&self) -> Observer {
        Observer(self.0.observe())
    }
}

/// The changes of an [`Election`]'s leader, as an iterator that blocks. See [`crate::Observer`].
#[derive(Debug)]
pub struct Observer(crate::Observer);

impl Iterator for Observer {
    type Item = Result<Option<TicketInfo>>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.0.next())
    }
}
