//! What only Linux does: a job's tree that nothing escapes, nested runs, keepers and pauses.

pub mod caller;
pub mod channel;
pub mod descriptor;
pub mod fenced;
pub mod flock;
pub mod interrupts;
pub mod keys;
mod mark;
pub mod notes;
mod other;
pub mod pause;
mod process;
mod procfs;
mod relay;
mod script;
mod shell;
mod signals;
pub mod supervise;
mod sweep;
pub mod tree;
mod waker;
