//! The one algorithm: take a ticket, wait on the ticket ahead, verify the grant, release that ticket.
//!
//! Each ticket belongs to a task on the host ([`life`]), which runs to its end whatever the caller does.
//! The caller's handle shares only a [`place`] with it, so cancelling at any await is safe.

mod acquire;
pub(crate) mod data;
pub(crate) mod lease;
pub(crate) mod life;
mod line;
pub(crate) mod place;
pub(crate) mod rule;
pub(crate) mod sessions;
pub(crate) mod ticket;
