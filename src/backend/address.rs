//! Addresses. Parsing touches no file and no network, and no error or `Display` shows a password.

use std::path::{PathBuf, is_separator};

use super::form::Form;
use crate::driver::address::{Cluster, decode};
use crate::driver::{secret, stray};
use crate::model::error::{Error, Result};

pub(super) const FORMS: &str = if cfg!(windows) {
    r"use C:\directory, postgres://host/database, zk://host:2181/root or etcd://host:2379/root"
} else {
    "use /directory, postgres://host/database, zk://host:2181/root or etcd://host:2379/root"
};
const NOT_A_LIST: &str = "give the address alone, with no NAME= before it; for PostgreSQL, write \
    postgres://USER@HOST/DATABASE, or libpq's keywords in lower case, as in host=HOST dbname=DATABASE";
const SCHEMES: [&str; 8] = ["file", "mem", "zk", "zks", "etcd", "etcds", "postgres", "postgresql"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Address {
    /// A directory; `None` is the user's default one.
    Local(Option<PathBuf>),
    Memory(String),
    #[cfg(feature = "zookeeper")]
    ZooKeeper(Box<Cluster>, super::zookeeper::options::Options),
    #[cfg(feature = "etcd")]
    Etcd(Box<Cluster>, super::etcd::options::Options),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::options::Options>),
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        Self::check(text).map_err(|reason| {
            let shown = secret::redact(text);
            Error::invalid(format!("invalid address {shown:?}: {reason}"))
        })
    }

    /// The hosts and login, if this is the address of ZooKeeper or etcd.
    pub(crate) fn cluster_mut(&mut self) -> Option<&mut Cluster> {
        match self {
            Self::Local(_) | Self::Memory(_) => None,
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(cluster, _) => Some(cluster),
            #[cfg(feature = "etcd")]
            Self::Etcd(cluster, _) => Some(cluster),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    /// The error is the reason alone.
    pub(super) fn check(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err(format!("it is empty; leave it out for this user's local locks, or {FORMS}"));
        }
        stray::check_invisible(text)?;
        if matches!(text.trim().split(is_separator).next(), Some("" | "." | "..")) || has_drive(text.trim()) {
            check_for_cmd(text)?;
            return check_directory(text).map(|()| Self::Local(Some(text.into())));
        }
        let text = text.trim();
        if text.starts_with(['"', '\'', '\u{2018}', '\u{201c}']) {
            return Err("it is in quotes, which no shell has taken off; remove them".into());
        }
        if let Some(form) = Form::of(text) {
            return parse_postgres(form);
        }
        let Some((scheme, rest)) = text.split_once("://") else { return Err(advise_on_bare(text)) };
        let scheme = scheme.to_ascii_lowercase();
        match scheme.as_str() {
            "file" => parse_file(rest),
            "mem" => parse_memory(rest),
            #[cfg(feature = "zookeeper")]
            "zk" | "zks" => super::zookeeper::options::parse(rest, scheme == "zks")
                .map(|(cluster, options)| Self::ZooKeeper(cluster.into(), options)),
            #[cfg(feature = "etcd")]
            "etcd" | "etcds" => super::etcd::options::parse(rest, scheme == "etcds")
                .map(|(cluster, options)| Self::Etcd(cluster.into(), options)),
            #[cfg(not(feature = "zookeeper"))]
            "zk" | "zks" => {
                Err("this fairlock was built without the zookeeper feature; rebuild it with that".into())
            }
            #[cfg(not(feature = "etcd"))]
            "etcd" | "etcds" => {
                Err("this fairlock was built without the etcd feature; rebuild it with that".into())
            }
            "http" => Err(format!("for etcd, write {}", rewrite("etcd", text))),
            "https" => Err(format!("for etcd over TLS, write {}", rewrite("etcds", text))),
            "zookeeper" => Err(format!("for ZooKeeper, write {}", rewrite("zk", text))),
            _ if scheme.contains('=') => Err(NOT_A_LIST.into()),
            "prisma" | "prisma+postgres" => {
                Err("it leads to Prisma's HTTP service; give the database's direct postgres:// address"
                    .into())
            }
            _ if scheme.contains("postgres") => {
                Err("for PostgreSQL, the scheme is postgres://, postgresql+DRIVER:// or jdbc:postgresql://"
                    .into())
            }
            _ => Err(format!("unknown scheme; {FORMS}")),
        }
    }
}

#[cfg(feature = "postgres")]
fn parse_postgres(form: Form<'_>) -> Result<Address, String> {
    use super::postgres::{keywords, options};
    Ok(Address::Postgres(options::parse(form, &keywords::variable)?.into()))
}

#[cfg(not(feature = "postgres"))]
fn parse_postgres(_: Form<'_>) -> Result<Address, String> {
    Err("this fairlock was built without the postgres feature; rebuild it with that".into())
}

fn check_directory(path: &str) -> Result<(), String> {
    let advise =
        |found| format!("it has {found}; remove it, or if it is meant, %-escape it in a file:// address");
    stray::in_path(path).map(advise).map_or(Ok(()), Err)
}

/// What cmd leaves in a path by mistake.
fn check_for_cmd(path: &str) -> Result<(), String> {
    if !cfg!(windows) {
        Ok(())
    } else if path.contains('"') {
        Err("it has a quote; a backslash before the closing one keeps it open, so leave that out".into())
    } else if path.matches('%').count() > 1 {
        Err("it has a variable that was not expanded; if it is meant, write each % as %25 in a file:// address".into())
    } else {
        Ok(())
    }
}

fn parse_file(rest: &str) -> Result<Address, String> {
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    if !path.starts_with('/') {
        let example = if cfg!(windows) { "C:/locks" } else { "var/lock/app" };
        return Err(format!("a file address has three slashes, as in file:///{example}"));
    }
    if path.contains('?') {
        return Err("a directory takes no options; write a question mark in its name as %3F".into());
    }
    check_directory(path)?;
    let path = if has_drive(&path[1..]) { &path[1..] } else { path };
    Ok(Address::Local(Some(decode(path)?.into())))
}

fn has_drive(path: &str) -> bool {
    cfg!(windows) && matches!(path.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic())
}

fn parse_memory(rest: &str) -> Result<Address, String> {
    match rest.trim_end_matches('/') {
        "" => Err("it needs a name, as in mem://test".into()),
        name if name.contains('?') => Err("mem:// takes no options".into()),
        name => match stray::in_path(name) {
            Some(found) => Err(format!("it has {found}; remove it")),
            None => Ok(Address::Memory(name.into())),
        },
    }
}

/// Guessing the service from a port could send two clients to different locks, so this only advises.
fn advise_on_bare(text: &str) -> String {
    if let Some(mended) = mend_slashes(text) {
        format!("a scheme ends in ://; write {}", secret::redact(&mended).escape_debug())
    } else if text.split([':', '/', '?']).next().is_some_and(|start| start.contains('=')) {
        NOT_A_LIST.into()
    } else if text.contains(":5432")
        || text.contains('@') && !text.contains(":2181") && !text.contains(":2379")
    {
        format!("it has no scheme; for PostgreSQL, write {}", rewrite("postgres", text))
    } else if text.contains(":2181") {
        format!("it has no scheme; for ZooKeeper, write {}", rewrite("zk", text))
    } else if text.contains(":2379") {
        format!("it has no scheme; for etcd, write {}", rewrite("etcd", text))
    } else if text.contains([':', ',']) {
        format!("it has no scheme; write {} or {}", rewrite("zk", text), rewrite("etcd", text))
    } else if cfg!(windows) && text.starts_with('%') {
        "it has a variable that was not expanded; write the directory in full".into()
    } else if text.starts_with('~') {
        "the shell did not expand the ~; write the directory in full".into()
    } else {
        format!("for a directory, write ./{}; otherwise {FORMS}", secret::redact(text).escape_debug())
    }
}

/// `text` with its `://`, if it starts with one of our schemes and a slip such as `:/` or `//`.
fn mend_slashes(text: &str) -> Option<String> {
    let (scheme, after) = text.split_at(text.find([':', '/', '\\'])?);
    let (scheme, rest) = (scheme.to_ascii_lowercase(), after.trim_start_matches([':', '/', '\\']));
    // A host or a directory may be named like a scheme, as in etcd:2379 or zk/locks.
    let is_slip = match &after[..after.len() - rest.len()] {
        ":" => rest.split([',', '/']).next()?.parse::<u16>().is_err(),
        marks => marks != "/",
    };
    let slashes = if scheme == "file" { "///" } else { "//" };
    (is_slip && SCHEMES.contains(&&*scheme)).then(|| format!("{scheme}:{slashes}{rest}"))
}

/// The hosts of `text` under another scheme. Lists of etcd endpoints repeat the scheme on each.
fn rewrite(scheme: &str, text: &str) -> String {
    let text = secret::redact(text);
    let hosts: Vec<_> =
        text.split(',').map(|host| host.split_once("://").map_or(host, |(_, rest)| rest).trim()).collect();
    format!("{scheme}://{}", hosts.join(",").escape_debug())
}

#[cfg(all(test, feature = "zookeeper", feature = "etcd"))]
mod tests;
