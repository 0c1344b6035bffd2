//! What macOS does in place of Linux's own calls. All of it runs on Linux too.

pub mod caller;
pub mod family;
mod groups;
mod inheriting;
pub mod interrupts;
mod job_control;

pub use self::inheriting::{fenced, flock};
