//! Reading a store that we may not write, as on a read-only mount. A reader is no owner, and removes nothing.

use std::fs::File;
use std::io;

use super::directory::Directory;
use super::error::explain;
use super::format::{self, Header, QUEUE_SUFFIX, Table};
use super::latch::Pauses;
use super::marks;
use super::table::{self, Roll};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::runtime::os::Access;
use crate::store::StoredTicket;

/// A cell that is being written can look damaged, and a reader cannot take the latch to be sure.
const READ_TRIES: usize = 8;

/// The names that have a queue file.
pub(super) fn names(directory: &Directory) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for file_name in directory.folder.names()? {
        let file_name = file_name?;
        if file_name.ends_with(QUEUE_SUFFIX)
            && let Ok(file) = directory.open_file(&file_name, Access::Read)
            && let Some((_, name)) = (0..3).find_map(|_| table::read_header(&file).ok())
        {
            names.extend(Name::check(&name));
        }
    }
    Ok(names)
}

pub(super) async fn inspect(directory: &Directory, name: &Name) -> Result<Vec<StoredTicket>> {
    let file_name = format::file_name(name);
    let read = || match directory.open_file(&file_name, Access::Read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        file => tickets(directory, &file?, name),
    };
    let mut pauses = Pauses::new();
    for _ in 1..READ_TRIES {
        match read() {
            Ok(tickets) => return Ok(tickets),
            Err(_) => pauses.sleep().await,
        }
    }
    read().map_err(|error| explain(&directory.path.join(&file_name), &error))
}

fn tickets(directory: &Directory, file: &File, name: &Name) -> io::Result<Vec<StoredTicket>> {
    let table = if marks::is_anyone_present(&directory.path, file)? {
        Some(table_in_use(file, name)?)
    } else {
        table::with_reservation(file)?
    };
    table.map_or(Ok(Vec::new()), |table| Roll::new(directory, file, None).tickets(&table))
}

fn table_in_use(file: &File, name: &Name) -> io::Result<Table> {
    let bytes = table::read_whole(file)?;
    match Header::decode(&bytes)? {
        (header, found) if found == name.as_str() => Table::decode(header, bytes),
        _ => Err(format::collision()),
    }
}
