//! A wait for the kernel's lock on a file that can be called off, which the system call itself cannot.
//!
//! A thread waits on a descriptor of its own. To call it off, that descriptor is made to mean another file, and
//! then the thread is interrupted. So it makes no difference whether the call had begun.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::unconstrained;

use super::file_lock;
use crate::model::error::Result;
use crate::runtime::crashed;
use crate::runtime::os::{self, Descriptor, LockKind};
use crate::runtime::thread::no_thread;
use crate::runtime::watched::lock;

/// Only a file system that hangs keeps an interrupted thread for this long.
const PATIENCE: Duration = Duration::from_millis(400);

struct Call {
    file: Descriptor,
    /// Set while the thread may be in the call. It cannot end while this is locked.
    thread: Mutex<Option<i32>>,
}

struct CallOff {
    call: Arc<Call>,
    blank: Descriptor,
    ended: mpsc::Receiver<()>,
}

/// Waits for the lock until `time_is_up`, on any executor, and returns whether the file got it. The outer error is
/// for want of a thread or a descriptor. Once this is dropped the file gets no lock, though it may just have.
pub(crate) async fn wait_for_lock(
    file: BorrowedFd<'_>,
    kind: LockKind,
    time_is_up: impl Future,
) -> Result<io::Result<bool>> {
    let blank = Descriptor::open(file_lock::open_blank).map_err(no_thread)?;
    let call =
        Arc::new(Call { file: Descriptor::duplicate(file).map_err(no_thread)?, thread: Mutex::new(None) });
    let (theirs, (answer, mut answered), (end, ended)) = (call.clone(), oneshot::channel(), mpsc::channel());
    let call_off = CallOff { call, blank, ended };
    let wait = move || {
        *lock(&theirs.thread) = Some(file_lock::accept_nudges());
        let taken = file_lock::take(theirs.file.as_fd(), kind);
        *lock(&theirs.thread) = None;
        drop(theirs);
        let _ = answer.send(taken);
        drop(end);
    };
    os::spawn_thread("fairlock-file", wait).map_err(no_thread)?;
    tokio::select! {
        biased;
        taken = unconstrained(&mut answered) => Ok(taken.map_err(|_| crashed())?.map(|()| true)),
        _ = time_is_up => {
            drop(call_off);
            Ok(Ok(matches!(answered.try_recv(), Ok(Ok(())))))
        }
    }
}

impl Drop for CallOff {
    fn drop(&mut self) {
        file_lock::point_at(self.call.file.as_fd(), self.blank.as_fd());
        lock(&self.call.thread).iter().copied().for_each(file_lock::nudge);
        let _ = self.ended.recv_timeout(PATIENCE);
    }
}
