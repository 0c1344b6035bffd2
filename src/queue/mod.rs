//! The one algorithm: take a ticket, wait on the ticket ahead, verify the grant, release that ticket.
//!
//! Each ticket belongs to a task on the runtime ([`ticket_task`]), which runs to its end whatever the caller
//! does. The caller's [`ticket_handle`] shares only a [`ticket_state`] with it, so cancelling at any await is
//! safe.

mod acquire;
pub(crate) mod connection;
pub(crate) mod holds;
pub(crate) mod keys;
mod long_holds;
mod lookout;
pub(crate) mod rank;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod reserve;
pub(crate) mod sessions;
mod siblings;
pub(crate) mod ticket_handle;
pub(crate) mod ticket_state;
pub(crate) mod ticket_task;
