//! Removing what nobody uses: idle queue files, and the bells and drafts of the dead.
//!
//! A queue file is removed only under its latch, with nobody present and no reservation, and after the counter has its last
//! number. Whoever has opened it meanwhile finds under the latch that it has left its path.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidData, NotFound, PermissionDenied};
use std::sync::atomic::Ordering;

use super::directory::{self, Directory};
use super::format::{self, BELL_SUFFIX, DRAFT_SUFFIX, QUEUE_SUFFIX};
use super::latch::Latch;
use super::table::{self, read_header};
use super::{counter, doorbell, marks};
use crate::model::name::Name;
use crate::runtime::os::{self, Access, Descriptor};

/// How many files a look for dead bells takes in, so that starting in a large store stays quick.
const SAMPLE: usize = 64;
/// How many files are dealt with before other tasks get a turn.
const BATCH: usize = 32;

/// Whether another owner is present, or the file has a reservation or may have had one.
fn is_needed(directory: &Directory, file: &File) -> io::Result<bool> {
    if marks::is_anyone_present(&directory.path, file)? {
        return Ok(true);
    }
    let is_reserved = !matches!(table::with_reservation(file), Ok(None));
    if is_reserved {
        // Those who have waited behind it have set its times back.
        directory::keep_for_good(file);
    }
    Ok(is_reserved)
}

/// Removes a queue file unless it is needed. Returns false if a latch was in the way.
pub(super) fn retire(directory: &Directory, file: &File, file_name: &str) -> io::Result<bool> {
    let Some(_latch) = Latch::try_take(file)? else { return Ok(false) };
    let (path, identity) = (directory.path.join(file_name), os::identity_of(file)?);
    if is_needed(directory, file)? || !directory::is_still_at(&path, file, identity) {
        return Ok(true);
    }
    match read_header(file) {
        Ok((header, _)) if !counter::raise(directory, header.last)? => return Ok(false),
        Err(error) if !format::is_damage(&error) => return Err(error),
        _ => {}
    }
    directory.remove(file_name).map(|()| true)
}

/// Whoever dies with a ticket leaves a bell, so a store without a dead one needs no sweep. Each round
/// samples other bells, and the first reads only the start of the directory.
pub(super) fn is_due(directory: &Directory, round: usize) -> bool {
    let Ok(files) = directory.folder.names() else { return false };
    let files = files.map_while(Result::ok).take(if round == 0 { SAMPLE } else { usize::MAX });
    let mut bells: Vec<_> =
        files.filter(|file| file.ends_with(BELL_SUFFIX) || file.ends_with(DRAFT_SUFFIX)).collect();
    let start = round * SAMPLE % bells.len().max(1);
    bells.rotate_left(start);
    directory.is_untidy.load(Ordering::Relaxed)
        || bells.iter().take(SAMPLE).any(|file| is_litter(directory, file))
}

fn is_litter(directory: &Directory, file_name: &str) -> bool {
    let owner = file_name.strip_suffix(BELL_SUFFIX).or_else(|| file_name.strip_suffix(DRAFT_SUFFIX));
    let owner = owner.and_then(|owner| u64::from_str_radix(owner.split('.').next()?, 16).ok());
    owner.is_some_and(|owner| owner != directory.owner && doorbell::is_dead(directory, owner))
}

/// Sweeps the whole store, and returns the names that are in use.
pub(super) async fn sweep(directory: &Directory) -> io::Result<Vec<Name>> {
    let mut files = directory.folder.names()?.collect::<io::Result<Vec<_>>>()?;
    // A short-lived process may not get to the end, so each starts somewhere else.
    let start = directory.owner as usize % files.len().max(1);
    files.rotate_left(start);
    // The dead are found first and removed last, so that a sweep cut short is begun again.
    let litter: Vec<_> = files.iter().filter(|file| is_litter(directory, file)).collect();
    let (mut names, mut tidy) = (Vec::new(), true);
    for (done, file_name) in files.iter().filter(|file| file.ends_with(QUEUE_SUFFIX)).enumerate() {
        if done % BATCH == BATCH - 1 {
            crate::runtime::yield_now().await;
        }
        let file = match Descriptor::open(|| directory.open_file(file_name, Access::ReadAndWrite)) {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | InvalidData) => continue,
            file => file?,
        };
        if !is_needed(directory, &file)? {
            tidy &= retire(directory, &file, file_name).unwrap_or(true);
        } else if let Some((_, name)) = (0..3).find_map(|_| read_header(&file).ok()) {
            names.extend(Name::check(&name));
        }
    }
    directory.is_untidy.store(!tidy, Ordering::Relaxed);
    for file_name in litter {
        let _ = directory.remove(file_name);
    }
    Ok(names)
}
