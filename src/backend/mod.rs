//! The stores, and the choice of one by an address.

mod address;
#[cfg(feature = "etcd")]
mod etcd;
mod form;
mod local;
pub(crate) mod memory;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod url_file;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

pub(crate) use self::address::Address;
use crate::model::error::Result;
use crate::runtime::{Runtime, Threads};
use crate::store::Backend;

/// Refuses an address that nobody has given to this process, if it is a directory that only this process can see.
pub(crate) fn check_default(address: Address) -> Result<Address> {
    if let Address::Local(directory) = &address {
        local::check_default(directory.clone())?;
    }
    Ok(address)
}

/// The back end for an address, and the runtime for its tasks. It checks what can be checked without waiting
/// (directories, password and certificate files), on the caller's thread.
pub(crate) fn select(address: Address, threads: Threads) -> Result<(Arc<dyn Runtime>, Arc<dyn Backend>)> {
    let backend = match address {
        Address::Local(directory) => return local::backend(directory, threads),
        Address::Memory(name) => memory::backend(&name, threads.background()?),
        #[cfg(feature = "zookeeper")]
        Address::ZooKeeper(cluster, options) => zookeeper::backend(*cluster, options, threads.background()?)?,
        #[cfg(feature = "etcd")]
        Address::Etcd(cluster, options) => etcd::backend(*cluster, options, threads.background()?)?,
        #[cfg(feature = "postgres")]
        Address::Postgres(options) => postgres::backend(*options, threads.background()?)?,
    };
    Ok((threads.background()?, backend))
}
