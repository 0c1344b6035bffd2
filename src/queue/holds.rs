//! Reading the part of a record that has its latest holds.

use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::record::Record;
use crate::store::{Session, Version};

pub(crate) async fn read(session: &dyn Session, name: &Name) -> Result<(Record, Version)> {
    let stored = session.read_record(name, Part::Holds).await?;
    Ok((Record::decode(name, &stored.data)?, stored.version))
}
