//! The load on a server, by its own counters.

use std::cell::LazyCell;

use crate::support::{Cluster, Service, metric_sum};

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub requests: f64,
    pub notifications: f64,
    /// Both ways.
    pub bytes: f64,
}

impl Traffic {
    /// PostgreSQL has no such counters.
    pub fn so_far(cluster: &Cluster) -> Option<Traffic> {
        let metrics = LazyCell::new(|| cluster.member(0).metrics().expect("read the server's metrics"));
        let get = |name| metric_sum(&metrics, name, "").unwrap_or_else(|| panic!("no metric {name}"));
        Some(match cluster.service() {
            Service::Postgres => return None,
            Service::ZooKeeper => Traffic {
                requests: get("zk_packets_received"),
                notifications: get("zk_sum_node_created_watch_count")
                    + get("zk_sum_node_changed_watch_count")
                    + get("zk_sum_node_deleted_watch_count")
                    + get("zk_sum_node_children_watch_count"),
                bytes: get("zk_bytes_received_count") + get("zk_response_bytes") + get("zk_watch_bytes"),
            },
            Service::Etcd => Traffic {
                requests: get("grpc_server_msg_received_total"),
                notifications: get("etcd_debugging_mvcc_events_total"),
                bytes: get("etcd_network_client_grpc_received_bytes_total")
                    + get("etcd_network_client_grpc_sent_bytes_total"),
            },
        })
    }

    pub fn add_difference(&mut self, before: Traffic, after: Traffic) {
        self.requests += after.requests - before.requests;
        self.notifications += after.notifications - before.notifications;
        self.bytes += after.bytes - before.bytes;
    }

    pub fn per(self, grants: usize) -> Traffic {
        let [requests, notifications, bytes] =
            [self.requests, self.notifications, self.bytes].map(|total| total / grants as f64);
        Traffic { requests, notifications, bytes }
    }
}
