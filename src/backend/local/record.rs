//! A lock's record. Each part is a file that is replaced whole, by a flushed draft, under the latch of its queue.
//!
//! A ticket is removed under the same latch, so it cannot go between the check and the rename. Flushes take long,
//! and are done on other threads.

use std::io::ErrorKind::NotFound;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use super::directory::{Directory, keep_for_good, persist};
use super::error::explain;
use super::format::{self, PARTS_SUFFIX, RECORD_SUFFIX};
use super::queue_file::QueueFile;
use crate::model::error::Result;
use crate::model::hash::fnv;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::record;
use crate::model::ticket::Entry;
use crate::runtime::off_thread;
use crate::runtime::os::{self, Access};
use crate::store::{StoredRecord, Version};

/// No part is longer, so whatever follows is damage in any case.
const LONGEST: u64 = 1 << 20;

/// Where a part is: the holds lie in the store, and the rest in a directory for each name.
struct Place {
    store: Arc<Directory>,
    subdirectory: Option<String>,
    file_name: String,
}

impl Place {
    fn of(store: &Arc<Directory>, name: &Name, part: Part) -> Self {
        let (subdirectory, file_name) = match part.label() {
            None => (None, format::locks_file(name, RECORD_SUFFIX)),
            Some(label) => (Some(format::locks_file(name, PARTS_SUFFIX)), label),
        };
        Self { store: store.clone(), subdirectory, file_name }
    }

    fn path(&self) -> PathBuf {
        self.store.path.join(self.subdirectory.as_deref().unwrap_or_default()).join(&self.file_name)
    }

    fn directory(&self, create: bool) -> io::Result<Arc<Directory>> {
        let Some(name) = &self.subdirectory else { return Ok(self.store.clone()) };
        persist(create, || self.store.subdirectory(name), || self.store.make_subdirectory(name)).map(Arc::new)
    }

    fn load(&self) -> io::Result<StoredRecord> {
        match self.directory(false).and_then(|directory| load(&directory, &self.file_name)) {
            Err(error) if error.kind() == NotFound => Ok(StoredRecord::default()),
            data => data.map(|data| StoredRecord { version: Some(fnv(&data)), data }),
        }
    }

    /// Gives the directory that has changed.
    fn replace(&self, draft: Option<&Draft>) -> io::Result<Arc<Directory>> {
        let directory = self.directory(true)?;
        match draft {
            Some(draft) => self.store.folder.rename(&draft.name, &directory.folder, &self.file_name)?,
            None => {
                directory.remove(&self.file_name)?;
                // It goes with its last part.
                let _ = self.subdirectory.as_ref().map(|name| self.store.folder.remove_subfolder(name));
            }
        }
        Ok(directory)
    }
}

fn load(directory: &Directory, file_name: &str) -> io::Result<Vec<u8>> {
    let (file, mut data) = (directory.open_file(file_name, Access::Read)?, Vec::new());
    // The last release did not do this.
    keep_for_good(&file);
    file.take(LONGEST).read_to_end(&mut data).map(|_| data)
}

pub(super) fn read(store: &Arc<Directory>, name: &Name, part: Part) -> Result<StoredRecord> {
    let place = Place::of(store, name, part);
    place.load().map_err(|error| explain(&place.path(), &error))
}

pub(super) async fn names(store: &Directory) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for file_name in store.folder.names()?.collect::<io::Result<Vec<_>>>()? {
        if !file_name.ends_with(RECORD_SUFFIX) {
            continue;
        }
        let said = match load(store, &file_name) {
            Err(error) if error.kind() == NotFound => continue,
            data => data.ok().and_then(|data| record::name_in(&data)),
        };
        let said = said.filter(|name| format::locks_file(name, RECORD_SUFFIX) == file_name);
        match said.or_else(|| format::name_behind(&file_name, RECORD_SUFFIX)) {
            Some(name) => names.push(name),
            None => tracing::warn!(
                "the record {file_name:?} does not say whose it is; it will after its next hold"
            ),
        }
        crate::runtime::yield_now().await;
    }
    Ok(names)
}

pub(super) fn parts(store: &Directory, name: &Name) -> io::Result<Vec<Part>> {
    let labels = match store.subdirectory(&format::locks_file(name, PARTS_SUFFIX)) {
        Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
        directory => directory?.folder.names()?.collect::<io::Result<Vec<_>>>()?,
    };
    Ok(labels.iter().filter_map(|label| Part::from_label(label)).collect())
}

pub(super) async fn write(
    queue: &QueueFile,
    part: Part,
    ticket: Option<&Entry>,
    old: Version,
    data: &[u8],
) -> Result<bool> {
    let place = Place::of(&queue.owner.directory, &queue.name, part);
    let failed = |error| explain(&place.path(), &error);
    let (store, copy) = (place.store.clone(), data.to_vec());
    let draft = match data {
        [] => None,
        _ => Some(off_thread(move || Draft::flushed(store, &copy)).await?.map_err(failed)?),
    };
    let replaced = queue.latched(|| {
        let stands = |ticket| queue.find(ticket).map(|cell| cell.is_some_and(|cell| cell.is_ticket()));
        if !queue.is_at_path() || !ticket.map_or(Ok(true), stands)? || place.load()?.version != old {
            return Ok(None);
        }
        place.replace(draft.as_ref()).map(Some)
    });
    let Some(directory) = replaced.await.map_err(failed)? else { return Ok(false) };
    off_thread(move || directory.flush(old.is_none())).await?.map(|()| true).map_err(failed)
}

struct Draft {
    directory: Arc<Directory>,
    name: String,
}

impl Draft {
    fn flushed(directory: Arc<Directory>, data: &[u8]) -> io::Result<Self> {
        let draft = Self { name: directory.new_draft_name(), directory };
        let file = draft.directory.folder.make_file(&draft.name)?;
        os::write_at(&file, data, 0)?;
        keep_for_good(&file);
        file.sync_all().map(|()| draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.directory.remove(&self.name);
    }
}
