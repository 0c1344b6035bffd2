//! Sockets and files on Linux and macOS.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
pub use std::os::unix::net::UnixStream as Socket;
use std::path::{Path, PathBuf};

use fairlock::{FileGuard, FileLock};

pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair()
}

pub fn number_of(socket: &Socket) -> i64 {
    socket.as_raw_fd().into()
}

pub fn descriptor_of(guard: &FileGuard) -> Option<i32> {
    Some(guard.as_raw_fd())
}

pub fn file_lock(path: PathBuf, mode: Option<u32>) -> FileLock {
    FileLock::new(path).open_with(move |path| open(path, mode))
}

/// What filelock would refuse is refused here: a link, a directory, and a file that we may not write.
fn open(path: &Path, mode: Option<u32>) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
    loop {
        match options.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => return opened,
        }
        let file = match options.clone().create_new(true).mode(mode.unwrap_or(0o666)).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            made => made?,
        };
        if let Some(mode) = mode {
            // This undoes the umask. Some file systems have no modes.
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
        return Ok(file);
    }
}
