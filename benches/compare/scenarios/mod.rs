//! Every scenario. Each has a pair of markers in docs/performance.md or docs/internals/benchmark.md.

mod alone;
mod command;
mod designs;
mod handoff;
mod keys;
mod postgres;
mod python;
mod throughput;
mod waiters;

use crate::report::Report;
use crate::stage::{Site, Stage};

type Scenario = (&'static str, fn(&Stage) -> Report);

pub const ALL: [Scenario; 27] = [
    ("zookeeper-1", |stage| throughput::zookeeper(stage, 1, 0.95)),
    ("zookeeper-16", |stage| throughput::zookeeper(stage, 16, 1.5)),
    ("zookeeper-256", |stage| throughput::zookeeper(stage, stage.options.size(256, 32), 1.6)),
    ("zookeeper-2000", throughput::zookeeper_crowded),
    ("zookeeper-one-client", throughput::zookeeper_one_client),
    ("zookeeper-handoff", handoff::run),
    ("designs", designs::run),
    ("etcd-1", |stage| throughput::etcd(stage, 1, 0.95)),
    ("etcd-16", |stage| throughput::etcd(stage, 16, 2.5)),
    ("etcd-256", |stage| throughput::etcd(stage, stage.options.size(256, 32), 1.5)),
    ("etcd-aged", throughput::etcd_aged),
    ("postgres", postgres::run),
    ("local-1", alone::run),
    ("local-16", throughput::local),
    ("returning", throughput::returning),
    ("command-local", command::local),
    ("command-time", command::time),
    ("command-idle", command::idle),
    ("command-memory", command::memory),
    ("keys", keys::run),
    ("python-1", python::alone),
    ("python-16", python::contended),
    ("python-zookeeper", python::zookeeper),
    ("waiters-local", |stage| waiters::run(stage, Site::Directory, 5)),
    ("waiters-zookeeper", |stage| waiters::run(stage, stage.zookeeper(), 3)),
    ("waiters-etcd", |stage| waiters::run(stage, stage.etcd(), 1)),
    ("waiters-postgres", waiters::postgres),
];
