//! Keeping, finding and forgetting the keys of `once`.
//!
//! A key is done from when its hold is closed as ok. It is then copied to its bucket, which outlasts the hold's entry.
//! Whoever opens the next entry first copies any key that is not marked as kept: one whose holder was killed in
//! between, or was of the last release. So a key is always in one of the two, if they are read in that order.
//!
//! A copy is written only if the entry still had the key after the bucket was read. Forgetting changes the entry and
//! then the bucket, so no copy that was under way can bring the key back.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::holds;
use crate::model::error::Result;
use crate::model::keys::{self, Bucket};
use crate::model::name::Name;
use crate::model::part::{self, Part};
use crate::model::record::RecordedHold;
use crate::store::{Session, StoredRecord};

/// How many buckets are read or written at once.
const BATCH: usize = 16;

/// Whether the key is in its bucket. With `needs_room`, one that is not must fit there.
pub(super) async fn is_kept(session: &dyn Session, name: &Name, key: &str, needs_room: bool) -> Result<bool> {
    let stored = session.read_record(name, keys::part_of(key)).await?;
    let is_kept = part::decode::<Bucket>(name, &stored.data)?.has(key);
    if needs_room && !is_kept {
        keys::check_room(name, &stored.data)?;
    }
    Ok(is_kept)
}

pub(crate) async fn is_done(session: &dyn Session, name: &Name, key: &str) -> Result<bool> {
    let (record, _) = holds::read(session, name).await?;
    if is_kept(session, name, key, false).await? {
        return Ok(true);
    }
    if !record.has_done(key) {
        return Ok(false);
    }
    // Such a job is skipped, and opens no entry. The answer stands also if we may only read.
    let _ = copy(session, name, &record.holds).await;
    Ok(true)
}

/// Sees to it that the keys of `holds` are in their buckets, but for those that have been forgotten.
pub(super) async fn copy(session: &dyn Session, name: &Name, holds: &[RecordedHold]) -> Result<()> {
    let parts = holds.iter().filter_map(RecordedHold::unkept).map(|(key, _)| keys::part_of(key));
    let parts = Vec::from_iter(BTreeSet::from_iter(parts));
    for batch in parts.chunks(BATCH) {
        try_join_all(batch.iter().map(|&part| fill(session, name, part, holds))).await?;
    }
    Ok(())
}

async fn fill(session: &dyn Session, name: &Name, part: Part, holds: &[RecordedHold]) -> Result<()> {
    loop {
        let old = session.read_record(name, part).await?;
        if with_keys(name, part, &old, holds)?.is_none() {
            return Ok(());
        }
        let (now, _) = holds::read(session, name).await?;
        let Some(bucket) = with_keys(name, part, &old, &now.holds)? else { return Ok(()) };
        if session.write_record(name, part, None, old.version, &bucket.encode()).await? {
            return Ok(());
        }
    }
}

/// The bucket `old` with those keys of `holds` that belong in it, unless it has them all.
fn with_keys(name: &Name, part: Part, old: &StoredRecord, holds: &[RecordedHold]) -> Result<Option<Bucket>> {
    let mut bucket: Bucket = part::decode(name, &old.data)?;
    let mut has_changed = false;
    for (key, expiry) in holds.iter().filter_map(RecordedHold::unkept) {
        has_changed |= keys::part_of(key) == part && bucket.keep(key, expiry);
    }
    Ok(has_changed.then_some(bucket))
}

pub(crate) async fn forget(session: &dyn Session, name: &Name, key: &str) -> Result<()> {
    loop {
        let (mut record, version) = holds::read(session, name).await?;
        if !record.has_done(key) {
            break;
        }
        let is_its = |hold: &&mut RecordedHold| hold.done().is_some_and(|(done, _)| done == key);
        record.holds.iter_mut().filter(is_its).for_each(RecordedHold::forget_key);
        if session.write_record(name, Part::Holds, None, version, &record.encode(name)).await? {
            break;
        }
    }
    let part = keys::part_of(key);
    loop {
        let old = session.read_record(name, part).await?;
        let mut bucket: Bucket = part::decode(name, &old.data)?;
        bucket.forget(key);
        if session.write_record(name, part, None, old.version, &bucket.encode()).await? {
            return Ok(());
        }
    }
}
