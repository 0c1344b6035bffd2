//! The etcd back end.

use std::sync::Arc;

use super::Backend;
use crate::error::{Error, Result};
use crate::host::Host;

pub(super) fn backend(_cluster: crate::address::Cluster, _host: Arc<dyn Host>) -> Result<Arc<dyn Backend>> {
    Err(Error::invalid("the etcd back end is not part of this build"))
}
