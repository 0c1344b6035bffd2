//! The local back end.

use std::sync::Arc;

use super::Backend;
use crate::error::{Error, Result};
use crate::host::Host;

pub(super) fn backend(
    _directory: Option<std::path::PathBuf>,
    _host: Arc<dyn Host>,
) -> Result<Arc<dyn Backend>> {
    Err(Error::invalid("the local back end is not part of this build"))
}
