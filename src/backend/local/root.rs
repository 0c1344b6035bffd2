//! An address: a directory that may be removed and made again.
//!
//! All files are in one subdirectory of it, the store. That admits exactly the classes of user that can write the address
//! and is never sticky, so the files in it can be open to all and anyone who shares the locks can clear up after anyone
//! else. No link below the address is ever followed.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::directory::{Directory, persist};
use super::error::{damage, explain};
use super::format::{COUNTER, STORE};
use super::layout;
use crate::backend::url_file;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::os::{self, Folder, Writers};

pub(super) struct Root {
    pub(super) path: PathBuf,
    is_default: bool,
}

fn default_path() -> Result<PathBuf> {
    os::default_directory()
        .map_err(|error| Error::new(ErrorKind::Io, format!("{error}; give a directory as the address")))
}

/// Refuses a process whose default directory is not the one that the rest of the machine has at that path.
pub(crate) fn check_default(directory: Option<PathBuf>) -> Result<()> {
    let path = directory.map_or_else(default_path, Ok)?;
    if !os::is_private_mount(&path) {
        return Ok(());
    }
    let message = format!(
        "this process has a private {}, as with systemd's PrivateTmp, so locks in {} would exclude nobody \
         outside it; name a directory that both can see, with --url, FAIRLOCK_URL or {}",
        path.parent().unwrap_or(&path).display(),
        path.display(),
        url_file::shown()
    );
    Err(Error::new(ErrorKind::Denied, message))
}

impl Root {
    pub(super) fn resolve(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self { path: default_path()?, is_default: true });
        };
        if !path.is_absolute()
            && matches!(path.components().next(), Some(Component::Prefix(_) | Component::RootDir))
        {
            let message = format!(
                r"{path:?} is another directory for each current drive; write it in full, as in C:\locks"
            );
            return Err(Error::invalid(message));
        }
        Ok(Self { path: resolve(&path).map_err(|error| explain(&path, &error))?, is_default: false })
    }

    /// Opens the store with no right to change it.
    pub(super) fn open_to_read(&self) -> io::Result<Directory> {
        let root = self.open_root(false)?;
        refuse_unsafe(&root)?;
        Ok(Directory::new(self.path.join(STORE), open_store(&root)?, false))
    }

    /// Opens the store as a new owner. With `create`, makes what is missing of the way to it.
    pub(super) fn open(&self, create: bool) -> io::Result<Directory> {
        let root = self.open_root(create)?;
        refuse_unsafe(&root)?;
        Folder::check_writable(&self.path)?;
        let writers = root.writers()?;
        let store = persist(create, || open_store(&root), || make_store(&root, &writers));
        let store = store.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory => damage(format!("has a {STORE} that is no directory; remove it")),
            _ => error,
        })?;
        if !store.admits_just(&writers)? && store.has(COUNTER) {
            // The address has changed hands or modes. Only the store's owner can follow, so this may fail.
            // Without a counter it could be some other directory of ours, moved here to be opened up.
            let _ = store.admit(&writers);
        }
        let directory = Directory::new(self.path.join(STORE), store, !writers.can_be_shut_out());
        directory.keep_from_cleaners();
        Ok(directory)
    }

    fn open_root(&self, create: bool) -> io::Result<Folder> {
        if !self.is_default {
            // With a wider mode it would be refused when it is next used as the default.
            let is_private = || default_path().is_ok_and(|default| default == self.path);
            return persist(create, || Folder::open(&self.path), || Folder::make(&self.path, is_private()));
        }
        // Anyone can put something at this path first.
        let refuse = |what: &str| {
            io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("{what}; remove it, or give another directory as the address"),
            )
        };
        let root =
            persist(create, || Folder::open_unless_link(&self.path), || Folder::make(&self.path, true));
        let root = root.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory => refuse("is a link or a file, not a directory"),
            _ => error,
        })?;
        match root.why_not_own()? {
            Some(why) => Err(refuse(&why)),
            None => Ok(root),
        }
    }
}

fn refuse_unsafe(root: &Folder) -> io::Result<()> {
    let Some(kind) = root.unsafe_file_system()? else { return Ok(()) };
    let what = format!(
        "is on {kind}, where these locks are not safe; use a local directory, or zk:// or \
         etcd:// between machines"
    );
    Err(io::Error::new(io::ErrorKind::InvalidInput, what))
}

/// The path without links that `path` has, or will have once it is made.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (dunce::canonicalize(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound && path != Path::new(".") => {
            let mut path_so_far = resolve(if parent == Path::new("") { Path::new(".") } else { parent })?;
            match path.file_name() {
                Some(name) => path_so_far.push(name),
                None => drop(path_so_far.pop()),
            }
            Ok(dunce::canonicalize(&path_so_far).unwrap_or(path_so_far))
        }
        (resolved, _) => resolved,
    }
}

fn open_store(root: &Folder) -> io::Result<Folder> {
    let store = root.subfolder(STORE)?;
    layout::check(&store)?;
    Ok(store)
}

/// The store appears with its final mode and layout, so a crash cannot leave one that shuts other users out.
fn make_store(root: &Folder, writers: &Writers) -> io::Result<()> {
    let draft = format!("{STORE}.{}", uuid::Uuid::new_v4().simple());
    root.make_subfolder(&draft)?;
    let publish = || {
        let store = root.subfolder(&draft)?;
        store.admit(writers)?;
        layout::declare(&store)?;
        // Only an empty store gives way, which nobody is using yet.
        root.rename(&draft, root, STORE)
    };
    publish().or_else(|error| {
        let _ = root.subfolder(&draft).and_then(|store| store.remove_file(COUNTER));
        let _ = root.remove_subfolder(&draft);
        if root.has(STORE) { Ok(()) } else { Err(error) }
    })
}
