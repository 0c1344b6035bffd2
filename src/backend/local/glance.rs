//! A look at one queue that needs no client, and so no thread and no pipe.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{CWD, OFlags};

use super::directory::{self, STORE};
use super::format::{self, Cell, Header, PRESENCE, Table};
use crate::backend::Address;
use crate::model::name::Name;
use crate::runtime::os::linux;

/// A table that is longer than this is taken to have tickets.
const MOST_CELLS: u32 = 64;

impl Address {
    /// Whether this is a directory where a live owner may have a ticket for `name`. One that cannot be read has none.
    pub(crate) fn has_tickets(&self, name: &Name) -> bool {
        let Self::Local(root) = self else { return false };
        let store = root.clone().unwrap_or_else(directory::default_path).join(STORE);
        has_tickets(&store.join(format::file_name(name))).unwrap_or(false)
    }
}

fn has_tickets(path: &Path) -> io::Result<bool> {
    let file = directory::open_at(CWD, path, OFlags::NOFOLLOW)?;
    if linux::find_lock(&file, PRESENCE)?.is_none() {
        return Ok(false);
    }
    let mut bytes = vec![0; format::offset(MOST_CELLS, 0) as usize];
    file.read_at(&mut bytes, 0)?;
    let table =
        Header::decode(&bytes).map(|(header, _)| header).and_then(|header| Table::decode(header, bytes));
    Ok(table.map_or(true, |table| table.cells.iter().any(Cell::is_ticket)))
}
