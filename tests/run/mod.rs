//! `fairlock run`, as the real binary.
#![cfg(feature = "cli")]
#![cfg_attr(not(any(feature = "zookeeper", feature = "etcd")), allow(dead_code))]

/// Makes a test of each scenario for each service.
macro_rules! on_services {
    ($($scenario:ident),* $(,)?) => {
        on_services!(@with_a_quorum $($scenario)*);
        on_services!(@one on_postgres "postgres" "needs PostgreSQL" Postgres $($scenario)*);
    };
    (@with_a_quorum $($scenario:ident)*) => {
        on_services!(@one on_zookeeper "zookeeper" "needs ZooKeeper" ZooKeeper $($scenario)*);
        on_services!(@one on_etcd "etcd" "needs etcd" Etcd $($scenario)*);
    };
    (@one $module:ident $feature:literal $needs:literal $service:ident $($scenario:ident)*) => {
        #[cfg(feature = $feature)]
        mod $module {
            $(#[test]
            #[ignore = $needs]
            fn $scenario() {
                super::$scenario(&crate::run::rig::Rig::on(crate::support::Service::$service));
            })*
        }
    };
}

/// The same, and for a local directory.
macro_rules! everywhere {
    ($($scenario:ident),* $(,)?) => {
        on_services!($($scenario),*);
        mod local {
            $(#[test]
            fn $scenario() {
                super::$scenario(&crate::run::rig::Rig::local());
            })*
        }
    };
}

mod broken;
mod callers;
mod chaos;
mod delivery;
mod ending;
mod exits;
mod inheritance;
mod keeping;
mod keys;
mod limits;
mod manual;
mod metrics;
mod nesting;
mod outages;
mod pausing;
mod queueing;
mod ranks;
mod recording;
mod reserving;
mod revoking;
pub mod rig;
mod scripts;
mod seeing;
mod siblings;
mod signals;
mod slips;
mod stopped;
mod terminal;
