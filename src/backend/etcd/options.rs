//! What an `etcd://` address says beyond its hosts, login and certificates.

use crate::driver::address::{Cluster, Scheme};

const SCHEME: Scheme = Scheme { name: "etcd", default_port: 2379, options: &["prefix"], roots: &["prefix"] };

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    /// What stands before a lock's name in its keys.
    pub(crate) prefix: String,
}

/// Parses what follows `etcd://`, or `etcds://` if `tls`.
pub(crate) fn parse(text: &str, tls: bool) -> Result<(Cluster, Options), String> {
    let (cluster, mut query) = Cluster::parse(text, &SCHEME, tls)?;
    let prefix = match query.remove("prefix") {
        Some(_) if !cluster.root.is_empty() => {
            return Err("prefix replaces the root; give only one of them".into());
        }
        Some(prefix) => prefix,
        None => format!("{}/", cluster.root),
    };
    Ok((cluster, Options { prefix }))
}
