//! One suite on the public API. Each case is a test for each back end, named `topic::case::back_end`.
//!
//! Whatever a case asserts, it must also leave no ticket behind while all its sessions still live.

/// Makes tests of the `async fn(&Rig)`s listed, on the back ends that the first word selects. With
/// `by run_alone` after it, each has a process to itself.
macro_rules! cases {
    ($backends:ident: $($case:ident),+ $(,)?) => {
        cases!($backends by run: $($case),+);
    };
    ($backends:ident by $run:ident: $($case:ident),+ $(,)?) => {
        $(mod $case {
            cases!(@$backends $run $case);
        })+
    };
    (@everywhere $run:ident $case:ident) => {
        cases!(@test $run $case, memory, Memory);
        cases!(@across_processes $run $case);
    };
    (@directly $run:ident $case:ident) => {
        cases!(@test $run $case, memory, Memory);
        cases!(@test $run $case, local, Local);
        cases!(@on_servers $run $case);
    };
    (@across_processes $run:ident $case:ident) => {
        cases!(@test $run $case, local, Local);
        cases!(@on_services $run $case);
    };
    (@on_services $run:ident $case:ident) => {
        cases!(@on_servers $run $case);
        #[cfg(all(feature = "etcd", not(portable)))]
        cases!(@test $run $case, grpc_proxy, Etcd, ignore = "needs etcd");
        #[cfg(all(feature = "postgres", not(portable)))]
        cases!(@test $run $case, pgbouncer, Postgres, ignore = "needs PostgreSQL");
    };
    (@on_servers $run:ident $case:ident) => {
        #[cfg(all(feature = "zookeeper", not(portable)))]
        cases!(@test $run $case, zookeeper, ZooKeeper, ignore = "needs ZooKeeper");
        #[cfg(all(feature = "etcd", not(portable)))]
        cases!(@test $run $case, etcd, Etcd, ignore = "needs etcd");
        #[cfg(all(feature = "postgres", not(portable)))]
        cases!(@test $run $case, postgres, Postgres, ignore = "needs PostgreSQL");
    };
    (@test $run:ident $case:ident, $test:ident, $backend:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            let name = concat!(module_path!(), "::", stringify!($test));
            crate::conformance::rig::$run(crate::conformance::rig::Backend::$backend, name, super::$case);
        }
    };
}

mod rig;

mod blocking;
mod cancellation;
mod client;
mod convoys;
mod cost;
mod current;
mod election;
#[cfg(unix)]
mod forks;
mod growth;
mod health;
#[cfg(not(portable))]
mod isolation;
mod keys;
mod leases;
mod lock_all;
mod lost_messages;
mod mutex;
mod names;
mod outages;
mod overload;
mod pool;
mod processes;
mod record;
mod reentrant;
mod removal;
mod reservations;
mod revocations;
mod rwlock;
mod semaphore;
mod supersede;
