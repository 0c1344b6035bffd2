//! The highest rank that has held a lock. It is kept in the record, so that a lower one is refused after the queue
//! has emptied too.

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::part::{self, HighestRank, Part};
use crate::store::{Session, Version};

pub(crate) async fn highest(session: &dyn Session, name: &Name) -> Result<(Option<u64>, Version)> {
    let stored = session.read_record(name, Part::Rank).await?;
    let HighestRank { rank } = part::decode(name, &stored.data)?;
    Ok((rank, stored.version))
}

pub(super) async fn check(session: &dyn Session, name: &Name, rank: u64) -> Result<()> {
    refuse_below(name, highest(session, name).await?.0, rank)
}

/// Call it while holding, before the work begins.
pub(crate) async fn raise(session: &dyn Session, name: &Name, rank: u64) -> Result<()> {
    let new = part::encode(&HighestRank { rank: Some(rank) });
    loop {
        let (old, version) = highest(session, name).await?;
        refuse_below(name, old, rank)?;
        if old == Some(rank) || session.write_record(name, Part::Rank, None, version, &new).await? {
            return Ok(());
        }
    }
}

fn refuse_below(name: &Name, highest: Option<u64>, rank: u64) -> Result<()> {
    let Some(highest) = highest.filter(|&highest| highest > rank) else { return Ok(()) };
    let message = format!(
        "the rank {rank} is superseded: {highest} has had {name:?} already; to go back on purpose give a \
         higher rank or none, and if {highest} was a slip, see `fairlock log NAME --clear`"
    );
    Err(Error::new(ErrorKind::Superseded, message))
}
