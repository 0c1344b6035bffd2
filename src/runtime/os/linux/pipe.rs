//! Named pipes. No call blocks.

use std::fs::File;
use std::io;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::files::type_of;
use crate::runtime::os::{Folder, open_at};

pub(crate) fn make(folder: &Folder, name: &str) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(&folder.0, name, Mode::RUSR | Mode::WUSR)?)
}

/// Gives `None` for anything but a pipe.
pub(crate) fn open_to_listen(folder: &Folder, name: &str) -> io::Result<Option<File>> {
    open(folder, name, OFlags::RDWR)
}

fn open(folder: &Folder, name: &str, access: OFlags) -> io::Result<Option<File>> {
    let pipe = open_at(&folder.0, name, access | OFlags::NOFOLLOW)?;
    Ok(type_of(&pipe)?.is_fifo().then_some(pipe))
}

/// Whether it is known to have no reader, or not to be there.
pub(crate) fn is_abandoned(folder: &Folder, name: &str) -> bool {
    let opened = open_at(&folder.0, name, OFlags::WRONLY | OFlags::NOFOLLOW);
    opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENXIO | libc::ENOENT)))
}

/// Gives zero if it is empty.
pub(crate) fn read(pipe: &File, bytes: &mut [u8]) -> io::Result<usize> {
    match rustix::io::read(pipe, bytes) {
        Err(Errno::AGAIN) => Ok(0),
        length => Ok(length?),
    }
}

pub(crate) struct Writer(AsyncFd<File>);

impl Writer {
    /// Gives `None` for anything but a pipe.
    pub(crate) fn open(folder: &Folder, name: &str) -> io::Result<Option<Self>> {
        let Some(pipe) = open(folder, name, OFlags::WRONLY)? else { return Ok(None) };
        // SAFETY: a `File` owns its descriptor and never changes it.
        Ok(Some(Self(unsafe { AsyncFd::register_with_interest(pipe, Interest::ERROR) }?)))
    }

    /// Sleeps until the pipe has no reader.
    pub(crate) async fn hung_up(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }

    /// The pipe may have no reader, whatever the program does with SIGPIPE.
    pub(crate) fn write(&self, bytes: &[u8]) {
        // SAFETY: the sets and the time are plain integers, for which zero is valid, and every pointer is to a live local.
        unsafe {
            let [mut sigpipe, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
            libc::sigemptyset(&mut sigpipe);
            libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
            if rustix::io::write(&self.0, bytes) == Err(Errno::PIPE) {
                // Takes the signal, unless the program has just discarded it.
                libc::sigtimedwait(&sigpipe, std::ptr::null_mut(), &std::mem::zeroed());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        }
    }
}
