//! Opening and closing a hold's entry in its lock's record, and reading and clearing that.
//!
//! Every write is conditional on the version that was read, and a holder's on its ticket too. So one that lands
//! late does nothing, and each change can be made again after an unknown outcome.

use super::ticket_state::lost;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::record::{self, Outcome, RecordedHold};
use crate::model::ticket::Entry;
use crate::store::Session;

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
    let mut previous = None;
    let open = |holds: &mut Vec<RecordedHold>| {
        holds.pop_if(|last| is_same(last, hold));
        holds.iter_mut().for_each(RecordedHold::settle);
        if let Some(key) = hold.key()
            && holds.iter().any(|old| old.key() == Some(key) && old.outcome() == Outcome::Ok)
        {
            return Err(Error::new(ErrorKind::AlreadyDone, format!("{key:?} has been done under {name:?}")));
        }
        previous = holds.last().map(RecordedHold::outcome);
        holds.push(hold.clone());
        Ok(true)
    };
    rewrite(session, name, ticket, open).await.map(|()| previous)
}

/// A hold that was never delivered is taken out again: its work never began.
pub(super) async fn close(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
    hold: &RecordedHold,
    is_delivered: bool,
) -> Result<()> {
    let close = |holds: &mut Vec<RecordedHold>| {
        let was_open = holds.pop_if(|last| is_same(last, hold)).is_some();
        holds.extend(is_delivered.then(|| hold.clone()));
        Ok(was_open || is_delivered)
    };
    rewrite(session, name, ticket, close).await
}

/// Fences can repeat on a store that was restored.
fn is_same(one: &RecordedHold, other: &RecordedHold) -> bool {
    (one.fence(), one.began()) == (other.fence(), other.began())
}

/// `change` says whether there is anything to write.
async fn rewrite(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
    mut change: impl FnMut(&mut Vec<RecordedHold>) -> Result<bool>,
) -> Result<()> {
    loop {
        let old = session.read_record(name).await?;
        let mut holds = record::decode(name, &old.data)?;
        if !change(&mut holds)?
            || session.write_record(name, Some(ticket), old.version, &record::encode(&holds)).await?
        {
            return Ok(());
        }
        if session.reread(name, std::slice::from_ref(ticket)).await?.is_empty() {
            return Err(lost("its ticket was removed"));
        }
    }
}

/// The holds, with only one whose ticket stands still running.
pub(crate) async fn history(session: &dyn Session, name: &Name) -> Result<Vec<RecordedHold>> {
    loop {
        let old = session.read_record(name).await?;
        let mut holds = record::decode(name, &old.data)?;
        let Some(last) = holds.last_mut().filter(|last| last.outcome() == Outcome::Running) else {
            return Ok(holds);
        };
        if session.inspect(name).await?.iter().any(|ticket| ticket.fence == last.fence()) {
            return Ok(holds);
        }
        // It may have been closed between the two reads.
        if session.read_record(name).await?.version == old.version {
            last.settle();
            return Ok(holds);
        }
    }
}

/// Keeps the entry of a present holder, which must still show if that is cut short.
pub(crate) async fn clear(session: &dyn Session, name: &Name) -> Result<()> {
    loop {
        let old = session.read_record(name).await?;
        let mut holds = match record::decode(name, &old.data) {
            Err(damage) if damage.kind() == ErrorKind::Io => Vec::new(),
            holds => holds?,
        };
        let queue = session.inspect(name).await?;
        holds.retain(|hold| {
            hold.outcome() == Outcome::Running && queue.iter().any(|ticket| ticket.fence == hold.fence())
        });
        if old.version.is_none()
            || session.write_record(name, None, old.version, &record::encode(&holds)).await?
        {
            return Ok(());
        }
    }
}
