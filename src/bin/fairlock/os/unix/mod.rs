//! What Linux and macOS do alike.

pub mod ending;
pub mod machine;
pub(super) mod mask;
pub mod program;
pub mod terminal;
pub mod tethered;
