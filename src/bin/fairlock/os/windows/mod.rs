//! The calls to Windows.

pub mod caller;
pub mod ending;
pub mod family;
pub mod interrupts;
pub mod machine;
pub mod program;
pub mod terminal;
mod tethered;

pub use self::tethered::{fenced, flock};
