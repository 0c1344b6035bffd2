//! What is particular to a local directory, through the public API and with real processes.

mod access;
mod damage;
mod death;
mod defaults;
mod format;
mod helper;
mod lasting;
mod removal;
mod reservations;
mod scale;
pub mod site;
mod wake_ups;
