//! Opening, reading, writing and locking a file.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::ops::Deref;
use std::os::windows::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
pub(crate) use std::os::windows::io::OwnedHandle as OwnedFd;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use winapi_util::file::information;
use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE, GetVolumeInformationByHandleW, LockFile, UnlockFile,
};

use crate::model::hash::fnv;
use crate::runtime::os::{Access, Identity};

/// The upper half of an offset that lies beyond all data. Nobody else can read or write a byte that is locked.
const ASIDE: u32 = 1 << 30;
/// The pauses for a file that is in use double up to this, and so come to about a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(512);

/// An open file. There is no fork to keep it from.
pub(crate) struct Descriptor(File);

impl Descriptor {
    pub(crate) fn open(open: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        open().map(Self)
    }

    pub(crate) fn is_inherited(&self) -> bool {
        false
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

pub(crate) fn write_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = file.seek_write(bytes, offset)?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        bytes = &bytes[written..];
        offset += written as u64;
    }
    Ok(())
}

pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(bytes, offset)
}

pub(crate) fn open_at_once(path: &Path, access: Access) -> io::Result<File> {
    options_for(access).open(path)
}

/// A link or a directory is itself opened.
pub(crate) fn open_unless_link(path: &Path, access: Access) -> io::Result<File> {
    options_for(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT).open(path)
}

pub(super) fn options_for(access: Access) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(access == Access::ReadAndWrite);
    options
}

/// Opens a file in order to lock it, and makes it if it is missing.
///
/// It cannot be removed while it is open. filelock counts on that: it removes the file once it has unlocked it.
pub(crate) fn open_to_lock(path: &Path, access: Access) -> io::Result<File> {
    let open = |access, create| {
        options_for(access).create(create).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE).open(path)
    };
    if path.is_dir() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "Windows cannot lock a directory; name a file",
        ));
    }
    patiently(|| match open(access, false) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => open(Access::ReadAndWrite, true),
        opened => opened,
    })
}

/// Tries again while another process may have the file open for a moment, as a virus scanner does, or be removing it.
pub(super) fn patiently<T>(step: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let mut pause = Duration::from_millis(1);
    loop {
        match step() {
            Err(error)
                if pause <= LONGEST_PAUSE
                    && (is(&error, ERROR_SHARING_VIOLATION) || is(&error, ERROR_ACCESS_DENIED)) =>
            {
                std::thread::sleep(pause);
                pause *= 2;
            }
            done => return done,
        }
    }
}

fn is(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code.cast_signed())
}

/// A file that is open for reading can take any lock.
pub(crate) fn is_for_lack_of_access(_: &io::Error) -> bool {
    false
}

/// Takes an exclusive lock that leaves others free to read and write the file. Returns false if another has one.
pub(crate) fn try_lock_aside(file: &File) -> io::Result<bool> {
    // SAFETY: the handle is open, and the call takes no pointer.
    if unsafe { LockFile(file.as_raw_handle(), 0, ASIDE, 1, 0) } != 0 {
        return Ok(true);
    }
    match io::Error::last_os_error() {
        error if is(&error, ERROR_LOCK_VIOLATION) => Ok(false),
        error => Err(error),
    }
}

pub(crate) fn unlock_aside(file: &File) {
    // SAFETY: the handle is open, and the call takes no pointer.
    unsafe { UnlockFile(file.as_raw_handle(), 0, ASIDE, 1, 0) };
}

pub(crate) fn flush_directory(path: &Path) -> io::Result<()> {
    options_for(Access::ReadAndWrite).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

/// A beacon is lit while any process has it open for writing. A lock would not do: it goes with the process that took it.
pub(crate) fn light(_beacon: &File) -> io::Result<()> {
    Ok(())
}

/// Fails as `NotFound` if there is no such beacon.
pub(crate) fn is_lit(path: &Path) -> io::Result<bool> {
    match options_for(Access::Read).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE).open(path) {
        Err(error) if is(&error, ERROR_SHARING_VIOLATION) => Ok(true),
        opened => opened.map(|_| false),
    }
}

/// Such as `NTFS`.
pub(super) fn file_system_of(file: &File) -> io::Result<String> {
    let mut name = [0; 64];
    let (handle, room) = (file.as_raw_handle(), name.len() as u32);
    // SAFETY: the handle is open, and the only buffer has the length given.
    let is_known = unsafe {
        GetVolumeInformationByHandleW(
            handle,
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            null_mut(),
            name.as_mut_ptr(),
            room,
        )
    };
    if is_known == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(String::from_utf16_lossy(&name).trim_end_matches('\0').into())
}

pub(crate) fn identity_of(file: &File) -> io::Result<Identity> {
    information(file).map(|file| (file.volume_serial_number(), file.file_index()))
}

/// Of the file at `path`, or of the link.
pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    identify(path, FILE_FLAG_OPEN_REPARSE_POINT)
}

/// Of the file that `path` leads to, through any links.
pub(crate) fn identity_behind(path: &Path) -> io::Result<Identity> {
    identify(path, 0)
}

fn identify(path: &Path, flags: u32) -> io::Result<Identity> {
    identity_of(
        &OpenOptions::new().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS | flags).open(path)?,
    )
}

/// Of a pipe that has been found at `path`. It is not opened.
pub(crate) fn identity_of_pipe(path: &Path, _found: &Metadata) -> Identity {
    (0, fnv(path.as_os_str().as_encoded_bytes()))
}

pub(crate) fn has_a_name(file: &File) -> bool {
    information(file).is_ok_and(|file| file.number_of_links() > 0)
}

/// It differs after a change of the file, unless that has come within the same tick of the clock.
pub(crate) fn stamp(file: &Metadata) -> (i64, i64, u64) {
    (file.last_write_time().cast_signed(), 0, file.file_size())
}

/// As for libpq, the folder's own protection does.
#[cfg(feature = "postgres")]
pub(crate) fn is_open_to_others(_: &Metadata) -> bool {
    false
}
