//! The stores, and the choice of one by an address.

mod address;
#[cfg(feature = "etcd")]
mod etcd;
mod local;
pub(crate) mod memory;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

pub(crate) use self::address::Address;
use crate::model::error::Result;
use crate::runtime::Runtime;
use crate::store::Backend;

/// Checks what can be checked without waiting (directories, password and certificate files), on the
/// caller's thread.
pub(crate) fn select(address: Address, runtime: Arc<dyn Runtime>) -> Result<Arc<dyn Backend>> {
    match address {
        Address::Local(directory) => local::backend(directory, runtime),
        Address::Memory(name) => Ok(memory::backend(&name, runtime)),
        #[cfg(feature = "zookeeper")]
        Address::ZooKeeper(cluster, options) => zookeeper::backend(*cluster, options, runtime),
        #[cfg(feature = "etcd")]
        Address::Etcd(cluster, options) => etcd::backend(*cluster, options, runtime),
    }
}
