//! What macOS does in place of Linux's own calls. All of it runs on Linux too.

mod arrivals;
pub mod caller;
pub mod family;
pub mod fenced;
pub mod flock;
mod groups;
mod inheriting;
pub mod interrupts;
mod job_control;
