//! The store as another client sees and changes it, with no fairlock in between where that can be done.

use std::path::Path;

use super::{Backend, Rig, ok};

impl Rig {
    /// Deletes the ticket at `position` in a lock's queue.
    pub async fn delete_ticket(&self, name: &str, position: usize) {
        let id = self.ids(name).await.swap_remove(position);
        match self.backend {
            #[cfg(all(feature = "zookeeper", not(portable)))]
            Backend::ZooKeeper => {
                self.zookeeper().await.delete(&format!("{}/{name}/{id}", self.root), None).await.unwrap();
            }
            Backend::Etcd => {
                assert_eq!(self.cluster().etcdctl(&["del", &self.etcd_key(name, position)]).trim(), "1");
            }
            Backend::Postgres => {
                assert_eq!(
                    self.sql(&format!(
                        "DELETE FROM tickets WHERE 'ticket-' || number = '{id}' RETURNING name"
                    )),
                    name
                );
            }
            _ => assert_eq!(ok(self.observer().force_revoke(name, Some(&id))).await.len(), 1),
        }
    }

    /// The fence that the ticket at `position` has, or will have at its turn.
    pub async fn future_fence(&self, name: &str, position: usize) -> u64 {
        let ticket = ok(self.observer().queue(name)).await.swap_remove(position);
        #[cfg(all(feature = "zookeeper", not(portable)))]
        if self.backend == Backend::ZooKeeper {
            let path = format!("{}/{name}/{}", self.root, ticket.id());
            return self.zookeeper().await.check_stat(&path).await.unwrap().unwrap().czxid as u64;
        }
        ticket.sequence()
    }

    /// Replaces the data of the ticket at `position`, on a service.
    pub async fn overwrite_ticket(&self, name: &str, position: usize, data: &str) {
        #[cfg(all(feature = "zookeeper", not(portable)))]
        if self.backend == Backend::ZooKeeper {
            let path = format!("{}/{name}/{}", self.root, self.ids(name).await[position]);
            self.zookeeper().await.set_data(&path, data.as_bytes(), None).await.unwrap();
            return;
        }
        if self.backend == Backend::Postgres {
            let id = &self.ids(name).await[position];
            return drop(
                self.sql(&format!("UPDATE tickets SET data = '{data}' WHERE 'ticket-' || number = '{id}'")),
            );
        }
        self.cluster().etcdctl(&["put", "--ignore-lease", &self.etcd_key(name, position), data]);
    }

    /// Removes the node of a lock that has no tickets. Only ZooKeeper keeps one.
    pub async fn remove_empty_lock(&self, _name: &str) {
        #[cfg(all(feature = "zookeeper", not(portable)))]
        if self.backend == Backend::ZooKeeper {
            let removed = self.zookeeper().await.delete(&format!("{}/{_name}", self.root), None).await;
            assert!(matches!(removed, Ok(()) | Err(zookeeper_client::Error::NoNode)), "{removed:?}");
        }
    }

    /// How many files, nodes, keys or rows are under the address. Memory cannot be looked into.
    pub async fn stored_items(&self) -> usize {
        match self.backend {
            Backend::Local => count_files(self.directory.path()),
            #[cfg(all(feature = "zookeeper", not(portable)))]
            Backend::ZooKeeper => match self.zookeeper().await.count_descendants_number(&self.root).await {
                Err(zookeeper_client::Error::NoNode) => 0,
                count => count.unwrap(),
            },
            Backend::Postgres => {
                let counts = ["sessions", "tickets", "records WHERE name NOT LIKE '//era/%'"]
                    .map(|table| format!("(SELECT count(*) FROM {table})"));
                self.sql(&format!("SELECT {}", counts.join(" + "))).parse().unwrap()
            }
            _ => {
                // A session's one receipt comes with its first hold that is not brief, and its barrier with a retry.
                let is_a_sessions = |key: &str| key.contains("/./released/") || key.contains("/./barrier/");
                self.etcd_keys(&self.root).iter().filter(|key| !is_a_sessions(key)).count()
            }
        }
    }

    /// Runs statements in the case's schema, as the role that owns it.
    pub fn sql(&self, sql: &str) -> String {
        let sql = format!("SET search_path = {}; {sql}", &self.root[1..]);
        self.cluster().member(0).try_sql("app", &sql).unwrap()
    }

    #[cfg(all(feature = "zookeeper", not(portable)))]
    async fn zookeeper(&self) -> zookeeper_client::Client {
        let connector = zookeeper_client::Client::connector().with_session_timeout(crate::support::LIMIT);
        connector.connect(&self.cluster().endpoints()).await.unwrap()
    }

    fn etcd_key(&self, name: &str, position: usize) -> String {
        self.etcd_keys(&format!("{}/{name}/", self.root)).swap_remove(position)
    }

    fn etcd_keys(&self, prefix: &str) -> Vec<String> {
        let keys = self.cluster().etcdctl(&["get", "--prefix", "--keys-only", "--sort-by=CREATE", prefix]);
        keys.lines().filter(|key| !key.is_empty()).map(String::from).collect()
    }
}

fn count_files(directory: &Path) -> usize {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| 1 + count_files(&entry.path())).sum()
}
