//! Running a command under a file's lock.

use crate::exit::Failure;

/// Here a command inherits the lock, so no second process has to take it.
pub fn become_deputy() -> Result<(), Failure> {
    Ok(())
}
