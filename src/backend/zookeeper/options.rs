//! What a `zk://` address says beyond its hosts, login and certificates.

use crate::driver::address::{Cluster, Scheme, choose};

const SCHEME: Scheme =
    Scheme { name: "zk", default_port: 2181, options: &["dialect", "auth", "acl"], roots: &[] };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Options {
    pub(crate) dialect: Dialect,
    pub(crate) auth: Auth,
    pub(crate) acl: Acl,
}

/// Whose ticket names we write on ZooKeeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Curator,
    CuratorReadWrite,
    Kazoo,
}

/// How a user logs in to ZooKeeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Auth {
    Digest,
    Sasl,
}

/// Who may use the nodes that we create on ZooKeeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acl {
    Open,
    Creator,
    /// The creator may do everything, and anyone may read.
    CreatorRead,
}

/// Parses what follows `zk://`, or `zks://` if `tls`.
pub(crate) fn parse(text: &str, tls: bool) -> Result<(Cluster, Options), String> {
    let (cluster, query) = Cluster::parse(text, &SCHEME, tls)?;
    if cluster.root == "/zookeeper" || cluster.root.starts_with("/zookeeper/") {
        return Err("ZooKeeper keeps /zookeeper for itself; choose another root".into());
    }
    if query.contains_key("auth") && cluster.user.is_none() {
        return Err("auth needs a user, as in zk://USER@host".into());
    }
    let acls = [("open", Acl::Open), ("creator", Acl::Creator), ("creator-read", Acl::CreatorRead)];
    let acl = choose(&query, "acl", &acls)?;
    if acl != Acl::Open && cluster.user.is_none() && !query.contains_key("cert") {
        return Err("that acl needs a user or a client certificate to name the creator".into());
    }
    let auth = choose(&query, "auth", &[("digest", Auth::Digest), ("sasl", Auth::Sasl)])?;
    let dialects =
        [("curator", Dialect::Curator), ("curator-rw", Dialect::CuratorReadWrite), ("kazoo", Dialect::Kazoo)];
    Ok((cluster, Options { dialect: choose(&query, "dialect", &dialects)?, auth, acl }))
}
