//! A look at one queue that needs no client, and so no thread and no pipe.

use rustix::fs::{CWD, OFlags};

use super::directory::{self, STORE};
use super::format::{self, PRESENCE};
use crate::backend::Address;
use crate::model::name::Name;
use crate::runtime::os::linux;

impl Address {
    /// Whether this is a directory in which a live owner has a ticket for `name`. One that cannot be read has none.
    pub(crate) fn has_tickets(&self, name: &Name) -> bool {
        let Self::Local(root) = self else { return false };
        let path =
            root.clone().unwrap_or_else(directory::default_path).join(STORE).join(format::file_name(name));
        let present = directory::open_at(CWD, path, OFlags::NOFOLLOW)
            .and_then(|file| linux::find_lock(&file, PRESENCE));
        matches!(present, Ok(Some(_)))
    }
}
