//! The one algorithm: take a ticket, wait on the ticket ahead, verify the grant, release that ticket.
//!
//! Each ticket belongs to a task on the runtime ([`ticket_task`]), which runs to its end whatever the caller does.
//! The caller's handle shares only its [`ticket_state`] with it, so cancelling at any await is safe.

mod acquire;
pub(crate) mod sessions;
mod siblings;
pub(crate) mod ticket_state;
pub(crate) mod ticket_task;
