//! A look at one queue that needs no client, and so no thread and no pipe.

use std::io;
use std::path::Path;

use super::format::{self, Cell, Header, STORE, Table};
use super::marks;
use crate::backend::Address;
use crate::model::name::Name;
use crate::runtime::os::{self, Access};

/// A table that is longer than this is taken to have tickets.
const MOST_CELLS: u32 = 64;

impl Address {
    /// Whether this is a directory where a live owner may have a ticket for `name`. One that cannot be read has none.
    pub(crate) fn has_tickets(&self, name: &Name) -> bool {
        let Self::Local(root) = self else { return false };
        let root = root.clone().map_or_else(os::default_directory, Ok);
        root.and_then(|root| has_tickets(&root.join(STORE), name)).unwrap_or(false)
    }
}

fn has_tickets(store: &Path, name: &Name) -> io::Result<bool> {
    let file = os::open_unless_link(&store.join(format::file_name(name)), Access::Read)?;
    if !marks::is_anyone_present(store, &file)? {
        return Ok(false);
    }
    let mut bytes = vec![0; format::offset(MOST_CELLS, 0) as usize];
    os::read_at(&file, &mut bytes, 0)?;
    let table =
        Header::decode(&bytes).map(|(header, _)| header).and_then(|header| Table::decode(header, bytes));
    Ok(table.map_or(true, |table| table.cells.iter().any(Cell::is_ticket)))
}
