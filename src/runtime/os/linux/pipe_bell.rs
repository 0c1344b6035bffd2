//! A pipe that wakes one thread: the directory's, or else a caller that is blocked anyway.
//!
//! Tokio does not watch the pipe itself, but a *relay*: an epoll instance with only the pipe in it. A caller mutes the
//! relay for as long as it listens, which is one system call and wakes nobody.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use crate::runtime::Runtime;
use crate::runtime::blocking::Bell;
use crate::runtime::os::Descriptor;

const RELAYED: EventFlags = EventFlags::IN.union(EventFlags::ET);
const NO_DATA: EventData = EventData::new_u64(0);

pub(crate) struct PipeBell {
    relay: AsyncFd<OwnedFd>,
    pub(crate) pipe: Descriptor,
    runtime: Arc<dyn Runtime>,
    is_taken: AtomicBool,
    /// Made for the first caller that listens.
    interrupts: OnceLock<OwnedFd>,
    /// Whether the caller that has it has heard it ring.
    has_rung: AtomicBool,
    answered: Notify,
}

impl PipeBell {
    /// Call it from a task of `runtime`.
    pub(crate) fn new(pipe: Descriptor, runtime: Arc<dyn Runtime>) -> io::Result<Self> {
        let relay = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&relay, &*pipe, NO_DATA, RELAYED)?;
        Ok(Self {
            // SAFETY: an `OwnedFd` owns its descriptor and never changes it.
            relay: unsafe { AsyncFd::register_with_interest(relay, Interest::READABLE) }?,
            pipe,
            runtime,
            is_taken: false.into(),
            interrupts: OnceLock::new(),
            has_rung: false.into(),
            answered: Notify::new(),
        })
    }

    /// Sleeps until there may be more in the pipe. Read all of it before the next call.
    pub(crate) async fn rung(&self) -> io::Result<()> {
        tokio::select! {
            biased;
            () = self.answered.notified() => {}
            ready = std::future::poll_fn(|context| self.relay.poll_read_ready(context)) => {
                ready?.clear_ready();
                let mut events = [Event { flags: EventFlags::empty(), data: NO_DATA }];
                epoll::wait(&self.relay, &mut events, Some(&Timespec::default()))?;
            }
        }
        Ok(())
    }

    fn mute(&self) -> io::Result<()> {
        if self.interrupts.get().is_none() {
            let interrupts = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            self.interrupts.get_or_init(|| interrupts);
        }
        Ok(epoll::modify(&self.relay, &*self.pipe, NO_DATA, EventFlags::empty())?)
    }
}

impl Bell for PipeBell {
    fn take(&self) -> bool {
        if !self.runtime.may_borrow_thread() || self.is_taken.swap(true, Ordering::Acquire) {
            return false;
        }
        let is_muted = self.mute().is_ok();
        self.is_taken.store(is_muted, Ordering::Release);
        is_muted
    }

    fn listen(&self, limit: Option<Duration>) -> bool {
        let Some(interrupts) = self.interrupts.get() else { return false };
        let mut watched =
            [self.pipe.as_fd(), interrupts.as_fd()].map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        if let Err(error) = poll(&mut watched, limit.as_ref()) {
            return error == Errno::INTR;
        }
        let [ring, interrupt] = watched.map(|file| file.revents());
        if !interrupt.is_empty() {
            let _ = rustix::io::read(interrupts, &mut [0; 8]);
        }
        self.has_rung.store(!ring.is_empty(), Ordering::Relaxed);
        PollFlags::IN.contains(ring | interrupt)
    }

    fn interrupt(&self) {
        if let Some(interrupts) = self.interrupts.get() {
            let _ = rustix::io::write(interrupts, &1_u64.to_ne_bytes());
        }
    }

    fn answer(&self) -> bool {
        !self.has_rung.swap(false, Ordering::Relaxed)
            || self.runtime.lend_thread(&mut || self.answered.notify_one())
    }

    fn give_back(&self) {
        // This needs no memory, so it fails only if the program has closed our descriptors.
        let _ = epoll::modify(&self.relay, &*self.pipe, NO_DATA, RELAYED);
        self.is_taken.store(false, Ordering::Release);
    }
}
