//! Opening and closing a hold's entry in its lock's record, and reading and clearing that.
//!
//! Every write is conditional on the version that was read, and a holder's on its ticket too. So one that lands
//! late does nothing, and each change can be made again after an unknown outcome.

use super::holds::read;
use super::keys;
use super::ticket_state::lost;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::record::{Outcome, Record, RecordedHold};
use crate::model::revocation::Revocation;
use crate::model::ticket::Entry;
use crate::store::{Session, Version};

/// A hold's entry, and what its holder has said of how it went.
pub(crate) struct Recording {
    pub(crate) hold: RecordedHold,
    /// Whether the caller has been given the guard. Until then nothing can have been done.
    pub(crate) is_delivered: bool,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) is_released: bool,
    pub(crate) has_panicked: bool,
}

impl Recording {
    pub(crate) fn new(hold: RecordedHold) -> Self {
        Self {
            hold,
            is_delivered: false,
            outcome: None,
            exit_code: None,
            is_released: false,
            has_panicked: false,
        }
    }

    pub(super) fn ended(&self, is_lost: bool, is_revoked: bool) -> RecordedHold {
        let outcome = match self.outcome {
            _ if is_lost || !self.is_delivered => Outcome::Interrupted,
            _ if self.has_panicked => Outcome::Failed,
            Some(Outcome::Running) => Outcome::Interrupted,
            Some(outcome) => outcome,
            None if is_revoked || !self.is_released => Outcome::Interrupted,
            None => Outcome::Ok,
        };
        self.hold.clone().end(outcome, self.exit_code)
    }
}

/// Makes `hold` the latest entry, and returns how the one before it ended.
pub(super) async fn open(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
    hold: &RecordedHold,
) -> Result<Option<Outcome>> {
    loop {
        let (mut record, version) = read(session, name).await?;
        record.holds.pop_if(|last| is_same(last, hold));
        record.holds.iter_mut().for_each(RecordedHold::settle);
        // This entry may push the oldest out.
        keys::copy(session, name, &record.holds).await?;
        record.holds.iter_mut().filter(|old| old.unkept().is_some()).for_each(RecordedHold::mark_kept);
        if let Some(key) = hold.key()
            && (record.has_done(key) || keys::is_kept(session, name, key, true).await?)
        {
            return Err(Error::new(ErrorKind::AlreadyDone, format!("{key:?} has been done under {name:?}")));
        }
        let previous = record.holds.last().map(RecordedHold::outcome);
        record.holds.push(hold.clone());
        if write_as_holder(session, name, ticket, version, record).await? {
            return Ok(previous);
        }
    }
}

/// A hold that was never delivered is taken out again: its work never began.
pub(super) async fn close(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
    hold: &RecordedHold,
    is_delivered: bool,
) -> Result<()> {
    loop {
        let (mut record, version) = read(session, name).await?;
        let opened = record.holds.pop_if(|last| is_same(last, hold));
        if opened.is_none() && !is_delivered {
            return Ok(());
        }
        if opened.as_ref().is_some_and(|stored| stored.ended().is_some()) {
            // Our last write has landed after all. Another would bring back a key that was forgotten since.
            break;
        }
        let mut closed = hold.clone();
        if closed.outcome() == Outcome::Interrupted {
            closed.set_revocation(opened.and_then(|opened| opened.revocation().cloned()));
        }
        record.holds.extend(is_delivered.then_some(closed));
        if write_as_holder(session, name, ticket, version, record).await? {
            break;
        }
    }
    // The key is done now. If it cannot be copied, the next holder does that.
    if let Err(error) = keys::copy(session, name, std::slice::from_ref(hold)).await {
        tracing::debug!("could not copy a key of {name:?} to its bucket: {error}");
    }
    Ok(())
}

/// Fences can repeat on a store that was restored.
fn is_same(one: &RecordedHold, other: &RecordedHold) -> bool {
    (one.fence(), one.began()) == (other.fence(), other.began())
}

/// False means that the record is to be read again.
async fn write_as_holder(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
    old: Version,
    record: Record,
) -> Result<bool> {
    if session.write_record(name, Part::Holds, Some(ticket), old, &record.encode(name)).await? {
        return Ok(true);
    }
    if session.reread(name, std::slice::from_ref(ticket)).await?.is_empty() {
        return Err(lost("its ticket was removed"));
    }
    Ok(false)
}

/// Has the running entry with this fence say who has revoked it. Its holder may never get to close it.
pub(crate) async fn note_revocation(
    session: &dyn Session,
    name: &Name,
    fence: u64,
    why: &Revocation,
) -> Result<()> {
    loop {
        let (mut record, version) = read(session, name).await?;
        let is_its = |last: &&mut RecordedHold| {
            let is_news = last.revocation().is_none_or(|earlier| why.tells_more_than(earlier));
            last.fence() == fence && last.outcome() == Outcome::Running && is_news
        };
        let Some(hold) = record.holds.last_mut().filter(is_its) else { return Ok(()) };
        hold.set_revocation(Some(why.clone()));
        if session.write_record(name, Part::Holds, None, version, &record.encode(name)).await? {
            return Ok(());
        }
    }
}

/// The holds, with only one whose ticket stands still running.
pub(crate) async fn history(session: &dyn Session, name: &Name) -> Result<Vec<RecordedHold>> {
    loop {
        let (Record { mut holds, .. }, version) = read(session, name).await?;
        let Some(last) = holds.last_mut().filter(|last| last.outcome() == Outcome::Running) else {
            return Ok(holds);
        };
        if session.inspect(name).await?.iter().any(|ticket| ticket.fence == last.fence()) {
            return Ok(holds);
        }
        // It may have been closed between the two reads.
        if session.read_record(name, Part::Holds).await?.version == version {
            last.settle();
            return Ok(holds);
        }
    }
}

/// Keeps the entry of a present holder, which must still show if that is cut short.
pub(crate) async fn clear_holds(session: &dyn Session, name: &Name) -> Result<()> {
    loop {
        let old = session.read_record(name, Part::Holds).await?;
        let mut holds = match Record::decode(name, &old.data) {
            Err(damage) if damage.kind() == ErrorKind::Io => Vec::new(),
            record => record?.holds,
        };
        let queue = session.inspect(name).await?;
        holds.retain(|hold| {
            hold.outcome() == Outcome::Running && queue.iter().any(|ticket| ticket.fence == hold.fence())
        });
        let new = Record::of(holds).encode(name);
        if old.version.is_none() || session.write_record(name, Part::Holds, None, old.version, &new).await? {
            return Ok(());
        }
    }
}

pub(crate) async fn delete_part(session: &dyn Session, name: &Name, part: Part) -> Result<()> {
    while let old @ Some(_) = session.read_record(name, part).await?.version {
        if session.write_record(name, part, None, old, &[]).await? {
            break;
        }
    }
    Ok(())
}
