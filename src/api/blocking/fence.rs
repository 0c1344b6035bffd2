//! The blocking fence gate.

use std::path::PathBuf;

use super::block_on;
use crate::api::fence::Admission;
use crate::model::error::Result;

/// Refuses the writes of a holder that has lost its lock. See [`crate::FenceGate`].
#[derive(Clone, Debug)]
pub struct FenceGate(crate::FenceGate);

impl FenceGate {
    /// The gate in this file. See [`crate::FenceGate::new`].
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(crate::FenceGate::new(path))
    }

    /// Blocks until the gate is free, then admits `fence` or refuses it. See [`crate::FenceGate::admit`].
    pub fn admit(&self, fence: u64) -> Result<Admission> {
        block_on(self.0.admit(fence))
    }

    /// The highest fence admitted so far.
    pub fn mark(&self) -> Result<Option<u64>> {
        block_on(self.0.mark())
    }
}
