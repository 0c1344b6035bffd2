//! A lock's record: a file that is replaced whole, by a flushed draft, under the latch of its queue.
//!
//! A ticket is removed under the same latch, so it cannot go between the check and the rename. Flushes take long,
//! and are done on other threads.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use rustix::fs::OFlags;

use super::directory::{Directory, open_to_all};
use super::error::explain;
use super::format::{self, DRAFT_SUFFIX, RECORD_SUFFIX};
use super::queue_file::QueueFile;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::runtime::{off_thread, os};
use crate::store::{StoredRecord, Version, checked_line};

/// No record is longer, so whatever follows is damage in any case.
const LONGEST: u64 = 1 << 20;

pub(super) fn read(directory: &Directory, name: &Name) -> Result<StoredRecord> {
    let file_name = format::locks_file(name, RECORD_SUFFIX);
    load(directory, &file_name).map_err(|error| explain(&directory.path.join(file_name), &error))
}

fn load(directory: &Directory, file_name: &str) -> io::Result<StoredRecord> {
    let mut data = Vec::new();
    match directory.open_file(file_name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(StoredRecord::default()),
        file => file?.take(LONGEST).read_to_end(&mut data)?,
    };
    Ok(StoredRecord { version: Some(checked_line::checksum(&data)), data })
}

pub(super) async fn write(
    queue: &QueueFile,
    ticket: Option<&Entry>,
    old: Version,
    data: &[u8],
) -> Result<bool> {
    let (directory, file_name) = (&queue.owner.directory, &*format::locks_file(&queue.name, RECORD_SUFFIX));
    let failed = |error| explain(&directory.path.join(file_name), &error);
    let (kept, copy) = (directory.clone(), data.to_vec());
    let draft = match data {
        [] => None,
        _ => Some(off_thread(move || Draft::flushed(kept, &copy)).await?.map_err(failed)?),
    };
    let replaced = queue.latched(|| {
        let stands = |ticket| queue.find(ticket).map(|cell| cell.is_some_and(|cell| cell.is_ticket()));
        if !queue.is_at_path()
            || !ticket.map_or(Ok(true), stands)?
            || load(directory, file_name)?.version != old
        {
            return Ok(false);
        }
        draft
            .as_ref()
            .map_or_else(|| directory.remove(file_name), |draft| directory.rename(&draft.name, file_name))?;
        Ok(true)
    });
    if !replaced.await.map_err(failed)? {
        return Ok(false);
    }
    let directory = directory.clone();
    off_thread(move || flush(&directory, old.is_none())).await?.map(|()| true).map_err(failed)
}

/// The store and the directories above it may be as new as a first record.
fn flush(directory: &Directory, is_first: bool) -> io::Result<()> {
    directory.open(".", OFlags::DIRECTORY)?.sync_all()?;
    for above in directory.path.ancestors().skip(1).filter(|_| is_first) {
        // One that we may not read or flush was not made by us.
        let _ = File::open(above).and_then(|above| above.sync_all());
    }
    Ok(())
}

struct Draft {
    directory: Arc<Directory>,
    name: String,
}

impl Draft {
    fn flushed(directory: Arc<Directory>, data: &[u8]) -> io::Result<Self> {
        let name = format::owners_file(
            directory.owner,
            &format!(".{}{DRAFT_SUFFIX}", uuid::Uuid::new_v4().simple()),
        );
        let file = directory.open(&name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let draft = Self { directory, name };
        open_to_all(&file)?;
        os::write_at(&file, data, 0)?;
        file.sync_all().map(|()| draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.directory.remove(&self.name);
    }
}
