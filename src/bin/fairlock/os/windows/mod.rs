//! The calls to Windows.

pub mod caller;
pub mod ending;
pub mod family;
pub mod fenced;
pub mod flock;
pub mod interrupts;
pub mod machine;
pub mod program;
pub mod terminal;
pub mod tethered;
