//! A directory, by its path. What is made in it inherits its access list, so there are no modes to set.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};

use super::files::{file_system_of, flush_directory, open_unless_link, options_for, patiently};
use crate::runtime::os::Access;

pub(crate) struct Folder(PathBuf);

impl Folder {
    /// Makes what is missing of `path`.
    pub(crate) fn make(path: &Path, _is_private: bool) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::of(path, &path.metadata()?)
    }

    /// Fails as `NotADirectory` for a link too.
    pub(crate) fn open_unless_link(path: &Path) -> io::Result<Self> {
        Self::of(path, &path.symlink_metadata()?)
    }

    /// Fails as `NotADirectory` for a link too.
    pub(crate) fn subfolder(&self, name: &str) -> io::Result<Self> {
        Self::open_unless_link(&self.0.join(name))
    }

    fn of(path: &Path, found: &Metadata) -> io::Result<Self> {
        if found.is_dir() { Ok(Self(path.into())) } else { Err(io::ErrorKind::NotADirectory.into()) }
    }

    /// No other user can put anything in a profile.
    pub(crate) fn why_not_own(&self) -> io::Result<Option<String>> {
        Ok(None)
    }

    /// Only the making of a file can tell.
    pub(crate) fn check_writable(_path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// What it is on, if locks are not safe there.
    pub(crate) fn unsafe_file_system(&self) -> io::Result<Option<String>> {
        // A mapped drive resolves to its share.
        let path = self.0.canonicalize()?;
        if let Some(Component::Prefix(prefix)) = path.components().next()
            && matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..))
        {
            return Ok(Some("a network share".into()));
        }
        // On FAT a new file can take the number of one that is still open. Cloud drives pass for FAT.
        let kind = file_system_of(&open_unless_link(&path, Access::Read)?)?;
        Ok((!["NTFS", "ReFS"].contains(&&*kind))
            .then(|| format!("a drive that is not NTFS or ReFS ({kind})")))
    }

    pub(crate) fn writers(&self) -> io::Result<Writers> {
        Ok(Writers)
    }

    pub(crate) fn admits_just(&self, _: &Writers) -> io::Result<bool> {
        Ok(true)
    }

    pub(crate) fn admit(&self, _: &Writers) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn admit_all(&self) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn keep_from_cleaners(&self) -> bool {
        true
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.join(name).symlink_metadata().is_ok()
    }

    /// Gives `None` for anything but a regular file.
    pub(crate) fn open_file(&self, name: &str, access: Access) -> io::Result<Option<File>> {
        let file = patiently(|| open_unless_link(&self.0.join(name), access))?;
        Ok(file.metadata()?.is_file().then_some(file))
    }

    /// Makes a file, unless the name is taken.
    pub(crate) fn make_file(&self, name: &str) -> io::Result<File> {
        options_for(Access::ReadAndWrite).create_new(true).open(self.0.join(name))
    }

    pub(crate) fn make_subfolder(&self, name: &str) -> io::Result<()> {
        fs::create_dir(self.0.join(name))
    }

    pub(crate) fn link(&self, name: &str, second_name: &str) -> io::Result<()> {
        fs::hard_link(self.0.join(name), self.0.join(second_name))
    }

    /// As on Unix, a file replaces another, and a folder replaces an empty one.
    pub(crate) fn rename(&self, from: &str, other: &Self, to: &str) -> io::Result<()> {
        let from = self.0.join(from);
        let to = other.0.join(to);
        patiently(|| {
            if to.is_dir() {
                let has_given_way = from.is_dir() && fs::remove_dir(&to).is_ok();
                if !has_given_way {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
            }
            fs::rename(&from, &to)
        })
    }

    /// The name may stay taken for as long as any process has the file open.
    pub(crate) fn remove_file(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    /// Fails unless it is empty.
    pub(crate) fn remove_subfolder(&self, name: &str) -> io::Result<()> {
        fs::remove_dir(self.0.join(name))
    }

    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        Ok(fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())))
    }

    /// One that has been removed has nothing to flush.
    pub(crate) fn flush(&self) -> io::Result<()> {
        match flush_directory(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            flushed => flushed,
        }
    }
}

/// Those who can write a folder.
pub(crate) struct Writers;

impl Writers {
    pub(crate) fn can_be_shut_out(&self) -> bool {
        false
    }
}

pub(crate) fn open_to_all(_: &File) -> io::Result<()> {
    Ok(())
}

/// There is no such mark to set.
pub(crate) fn is_marked_for_cleaners(_: &Metadata) -> bool {
    true
}
