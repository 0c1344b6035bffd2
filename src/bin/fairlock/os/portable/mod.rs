//! What macOS and Windows do alike.

mod absent;
pub mod supervise;

pub use self::absent::{channel, keys, notes, pause, tree};
