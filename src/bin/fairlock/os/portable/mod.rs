//! What macOS and Windows do alike.

mod absent;
pub mod channel;
pub mod killing;
pub mod supervise;

pub use self::absent::{keys, notes, pause, tree};
