//! The files of one store, as one owner has opened it. Once it is removed, nothing more can be made in it.

use std::cell::Cell;
use std::fs::{File, FileTimes, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::error::damage;
use super::format::{self, DRAFT_SUFFIX, OWNERS};
use crate::runtime::os::{self, Access, Folder, Identity};

pub(super) struct Directory {
    pub(super) path: PathBuf,
    pub(super) owner: u64,
    /// Set while there may be an idle queue file that we failed to remove.
    pub(super) is_untidy: AtomicBool,
    is_spared: AtomicBool,
    pub(super) folder: Folder,
    /// Whether no other user can come across a file before its mode is set.
    is_private: bool,
}

/// Opens something that others may be making and removing at the same time. With `create`, so do we.
pub(super) fn persist<T>(
    create: bool,
    open: impl Fn() -> io::Result<T>,
    make: impl Fn() -> io::Result<()>,
) -> io::Result<T> {
    use io::ErrorKind::{AlreadyExists, NotFound};
    for _ in 0..100 {
        match open() {
            Err(error) if create && error.kind() == NotFound => match make() {
                Err(error) if !matches!(error.kind(), AlreadyExists | NotFound) => return Err(error),
                _ => {}
            },
            opened => return opened,
        }
    }
    open()
}

impl Directory {
    pub(super) fn new(path: PathBuf, folder: Folder, is_private: bool) -> Self {
        let owner = uuid::Uuid::new_v4().as_u64_pair().1 % OWNERS;
        Self { path, owner, is_untidy: false.into(), is_spared: false.into(), folder, is_private }
    }

    pub(super) fn subdirectory(&self, name: &str) -> io::Result<Self> {
        Ok(Self::new(self.path.join(name), self.folder.subfolder(name)?, self.is_private))
    }

    /// Makes one that every user of the store can write. Only one process at a time may make this name.
    pub(super) fn make_subdirectory(&self, name: &str) -> io::Result<()> {
        let draft = format!("{name}.new");
        let _ = self.folder.remove_subfolder(&draft);
        self.folder.make_subfolder(&draft)?;
        self.folder.subfolder(&draft)?.admit_all()?;
        self.rename(&draft, name)
    }

    /// With `is_new`, the directories above it are flushed too.
    pub(super) fn flush(&self, is_new: bool) -> io::Result<()> {
        self.folder.flush()?;
        for above in self.path.ancestors().skip(1).filter(|_| is_new) {
            // One that we may not read or flush was not made by us.
            let _ = os::flush_directory(above);
        }
        Ok(())
    }

    pub(super) fn keep_from_cleaners(&self) {
        if !self.is_spared.load(Ordering::Relaxed) {
            self.is_spared.store(self.folder.keep_from_cleaners(), Ordering::Relaxed);
        }
    }

    /// Opens a regular file.
    pub(super) fn open_file(&self, name: &str, access: Access) -> io::Result<File> {
        let file = self.folder.open_file(name, access)?;
        file.ok_or_else(|| damage("is a link or otherwise not a regular file; remove it"))
    }

    /// [`open_file`](Self::open_file) to read and write, which with `create` makes it if it is missing.
    pub(super) fn open_or_create(&self, name: &str, create: bool) -> io::Result<File> {
        let made = Cell::new(None);
        let open = || made.take().map_or_else(|| self.open_file(name, Access::ReadAndWrite), Ok);
        persist(create, open, || self.create_file(name).map(|file| made.set(Some(file))))
    }

    /// Makes an empty file that every user of the store can open, unless the name is taken.
    fn create_file(&self, name: &str) -> io::Result<File> {
        if self.is_private {
            return self.folder.make_file(name);
        }
        let draft = &format::owners_file(self.owner, DRAFT_SUFFIX);
        let linked =
            self.folder.make_file(draft).and_then(|file| self.folder.link(draft, name).map(|()| file));
        let _ = self.remove(draft);
        linked
    }

    /// A name that nothing else has. A file that keeps it is swept once we have gone.
    pub(super) fn new_draft_name(&self) -> String {
        format::owners_file(self.owner, &format!(".{}{DRAFT_SUFFIX}", uuid::Uuid::new_v4().simple()))
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.folder.rename(from, &self.folder, to)
    }

    /// The name is free at once, even on a system where that of an open file is not.
    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        if !cfg!(windows) || name.ends_with(DRAFT_SUFFIX) {
            return self.folder.remove_file(name);
        }
        let draft = self.new_draft_name();
        self.rename(name, &draft)?;
        let _ = self.folder.remove_file(&draft);
        Ok(())
    }
}

/// Keeps a file from the cleaners of temporary files, if it is ours to mark. Those that do not heed the sticky bit go
/// by its times.
pub(super) fn keep_for_good(file: &File) {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    let is_ahead = |found: &Metadata| found.modified().is_ok_and(|time| time > SystemTime::now() + DAY);
    if file.metadata().is_ok_and(|found| os::is_marked_for_cleaners(&found) && is_ahead(&found)) {
        return;
    }
    let far_off = SystemTime::now() + 100 * 365 * DAY;
    // A read leaves the time of access alone while that is the later one.
    let _ = file.set_times(FileTimes::new().set_modified(far_off).set_accessed(far_off + DAY));
    let _ = os::open_to_all(file);
}

/// Whether newcomers who follow `path` still find this open file.
pub(super) fn is_still_at(path: &Path, file: &File, known: Identity) -> bool {
    match os::identity_at(path) {
        Ok(found) => found == known,
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => false,
        // We cannot look, which is not a removal.
        Err(_) => os::has_a_name(file),
    }
}
