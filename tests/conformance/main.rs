//! One suite on the public API. Each case is a test for each back end, named `topic::case::back_end`.
//!
//! Whatever a case asserts, it must also leave no ticket behind while all its sessions still live.

#[path = "../support/mod.rs"]
mod support;

/// Makes tests of the `async fn(&Rig)`s listed, on the back ends that the first word selects.
macro_rules! cases {
    (everywhere: $($case:ident),+ $(,)?) => {
        $(mod $case {
            cases!(@test $case, memory, Memory);
            cases!(@test $case, local, Local);
            cases!(@services $case);
        })+
    };
    (across_processes: $($case:ident),+ $(,)?) => {
        $(mod $case {
            cases!(@test $case, local, Local);
            cases!(@services $case);
        })+
    };
    (on_services: $($case:ident),+ $(,)?) => {
        $(mod $case {
            cases!(@services $case);
        })+
    };
    (@services $case:ident) => {
        #[cfg(feature = "zookeeper")]
        cases!(@test $case, zookeeper, ZooKeeper, ignore = "needs ZooKeeper");
        #[cfg(feature = "etcd")]
        cases!(@test $case, etcd, Etcd, ignore = "needs etcd");
    };
    (@test $case:ident, $test:ident, $backend:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            let name = concat!(module_path!(), "::", stringify!($test));
            crate::rig::run(crate::rig::Backend::$backend, name, super::$case);
        }
    };
}

mod rig;

mod blocking;
mod cancellation;
mod client;
mod convoys;
mod cost;
mod election;
mod leases;
mod lock_all;
mod lost_messages;
mod mutex;
mod names;
mod outages;
mod processes;
mod reentrant;
mod removal;
mod rwlock;
mod semaphore;
