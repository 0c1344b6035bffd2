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
use crate::driver::address::Service;
#[cfg(not(all(feature = "zookeeper", feature = "etcd")))]
use crate::model::error::Error;
use crate::model::error::Result;
use crate::runtime::Runtime;
use crate::store::Backend;

/// Checks what can be checked without waiting (directories, password and certificate files), on the
/// caller's thread.
pub(crate) fn select(address: Address, runtime: Arc<dyn Runtime>) -> Result<Arc<dyn Backend>> {
    match address {
        Address::Local(directory) => local::backend(directory, runtime),
        Address::Memory(name) => Ok(memory::backend(&name, runtime)),
        Address::Cluster(cluster) => match cluster.service {
            #[cfg(feature = "zookeeper")]
            Service::ZooKeeper { .. } => zookeeper::backend(*cluster, runtime),
            #[cfg(feature = "etcd")]
            Service::Etcd { .. } => etcd::backend(*cluster, runtime),
            #[cfg(not(feature = "zookeeper"))]
            Service::ZooKeeper { .. } => Err(built_without("zookeeper")),
            #[cfg(not(feature = "etcd"))]
            Service::Etcd { .. } => Err(built_without("etcd")),
        },
    }
}

#[cfg(not(all(feature = "zookeeper", feature = "etcd")))]
fn built_without(feature: &str) -> Error {
    Error::invalid(format!("this fairlock was built without the {feature} feature; rebuild it with that"))
}
