//! An open directory, and who may use it. No link in it is ever followed.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::path::Arg;
use rustix::process::geteuid;

use super::files::flags_for;
use crate::runtime::os::{self, Access, SPARED_BY_CLEANERS};

pub(crate) struct Folder(pub(in crate::runtime::os) File);

impl Folder {
    /// Makes what is missing of `path`.
    pub(crate) fn make(path: &Path, is_private: bool) -> io::Result<()> {
        DirBuilder::new().mode(if is_private { 0o700 } else { 0o777 }).recursive(true).create(path)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        open_at(CWD, path, OFlags::DIRECTORY).map(Self)
    }

    /// Fails as `NotADirectory` for a link too.
    pub(crate) fn open_unless_link(path: &Path) -> io::Result<Self> {
        Self::open_in(CWD, path)
    }

    /// Fails as `NotADirectory` for a link too.
    pub(crate) fn subfolder(&self, name: &str) -> io::Result<Self> {
        Self::open_in(&self.0, name)
    }

    fn open_in(parent: impl AsFd, name: impl Arg) -> io::Result<Self> {
        match open_at(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW) {
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
                Err(io::Error::from_raw_os_error(libc::ENOTDIR))
            }
            opened => opened.map(Self),
        }
    }

    /// Why it is not this user's alone.
    pub(crate) fn why_not_own(&self) -> io::Result<Option<String>> {
        Ok(match self.0.metadata()? {
            found if found.uid() != geteuid().as_raw() => Some(format!("belongs to user {}", found.uid())),
            found if found.mode() & 0o022 != 0 => Some("can be written by other users".into()),
            _ => None,
        })
    }

    pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
        let access = rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK;
        Ok(rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS)?)
    }

    /// What it is on, if locks are not safe there.
    pub(crate) fn unsafe_file_system(&self) -> io::Result<Option<String>> {
        os::unsafe_file_system(&self.0)
    }

    pub(crate) fn writers(&self) -> io::Result<Writers> {
        let found = self.0.metadata()?;
        let classes =
            [0o070, 0o007].into_iter().filter(|class| found.mode() & class & 0o333 == class & 0o333);
        let mode = classes.fold(0o700, |mode, class| mode | class);
        Ok(Writers { mode, user: found.uid(), group: found.gid() })
    }

    pub(crate) fn admits_just(&self, writers: &Writers) -> io::Result<bool> {
        let found = self.0.metadata()?;
        Ok((found.mode() & 0o777, found.uid(), found.gid()) == (writers.mode, writers.user, writers.group))
    }

    pub(crate) fn admit(&self, &Writers { mode, user, group }: &Writers) -> io::Result<()> {
        let has_group =
            fchown(&self.0, Some(user), Some(group)).or_else(|_| fchown(&self.0, None, Some(group)));
        // Some other group gets what everyone does.
        let mode = if has_group.is_ok() { mode } else { mode & 0o707 | (mode & 7) << 3 };
        self.0.set_permissions(Permissions::from_mode(mode))
    }

    pub(crate) fn admit_all(&self) -> io::Result<()> {
        self.0.set_permissions(Permissions::from_mode(0o777))
    }

    /// `systemd-tmpfiles` ages nothing in a directory that it cannot lock. Returns false if it is at work here just now.
    pub(crate) fn keep_from_cleaners(&self) -> bool {
        self.0.try_lock_shared().is_ok()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Gives `None` for anything but a regular file.
    pub(crate) fn open_file(&self, name: &str, access: Access) -> io::Result<Option<File>> {
        match open_at(&self.0, name, flags_for(access) | OFlags::NOFOLLOW) {
            Ok(file) => Ok(os::is_regular(&file)?.then_some(file)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ELOOP | libc::EISDIR | libc::ENXIO)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Makes a file that everyone who gets into this folder can open, unless the name is taken.
    pub(crate) fn make_file(&self, name: &str) -> io::Result<File> {
        let file = open_at(&self.0, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW)?;
        open_to_all(&file)?;
        Ok(file)
    }

    /// It admits this user alone.
    pub(crate) fn make_subfolder(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(&self.0, name, Mode::RWXU)?)
    }

    pub(crate) fn link(&self, name: &str, second_name: &str) -> io::Result<()> {
        Ok(rustix::fs::linkat(&self.0, name, &self.0, second_name, AtFlags::empty())?)
    }

    /// A file replaces another. A folder replaces at most an empty one.
    pub(crate) fn rename(&self, from: &str, other: &Self, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &other.0, to)?)
    }

    pub(crate) fn remove_file(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    /// Fails unless it is empty.
    pub(crate) fn remove_subfolder(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        Ok(Dir::read_from(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())))
    }

    pub(crate) fn flush(&self) -> io::Result<()> {
        self.0.sync_all()
    }
}

/// The classes of user that can write a folder.
pub(crate) struct Writers {
    mode: u32,
    user: u32,
    group: u32,
}

impl Writers {
    /// Whether one of them could come across a new file before it has been opened to them.
    pub(crate) fn can_be_shut_out(&self) -> bool {
        self.mode != 0o700 || self.user != geteuid().as_raw()
    }
}

pub(crate) fn open_at(directory: impl AsFd, name: impl Arg, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::openat(directory, name, flags, Mode::from_raw_mode(0o600))?.into())
}

/// Only its owner can mark a file for the cleaners, and it may be another user who comes to need that.
pub(crate) fn open_to_all(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(SPARED_BY_CLEANERS | 0o666))
}

pub(crate) fn is_marked_for_cleaners(file: &Metadata) -> bool {
    file.mode() | SPARED_BY_CLEANERS == file.mode()
}
