//! The options by which frameworks say whom to reach and to trust, put into libpq's words.

use super::honoured::Keywords;
use super::spelling::split_ports;
use crate::backend::form::Dialect;
use crate::driver::address::choose;

/// The names that [`translate`] takes away.
pub(super) fn options(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Libpq | Dialect::SqlAlchemy => &["ssl", "sslaccept", "unix_sock", "socket", "socket_dir"],
        Dialect::Jdbc => &[
            "ssl",
            "sslfactory",
            "ApplicationName",
            "targetServerType",
            "loadBalanceHosts",
            "channelBinding",
            "gssEncMode",
            "sslNegotiation",
        ],
    }
}

pub(super) fn translate(given: &mut Keywords, dialect: Dialect) -> Result<(), String> {
    if dialect == Dialect::Jdbc {
        return translate_jdbc(given);
    }
    translate_socket(given)?;
    translate_ssl(given)?;
    translate_sslaccept(given)
}

/// SQLAlchemy lists servers as `host=a:1&host=b:2`, where libpq would take the last alone.
pub(super) fn add_sqlalchemy_hosts(given: &mut Keywords, hosts: &[&str]) -> Result<(), String> {
    let servers = hosts.join(",");
    if servers.contains("/.s.PGSQL.") {
        return set_socket(given, &servers);
    }
    let has_port = |server: &str| !server.starts_with('/') && server.matches(':').count() == 1;
    if servers.split(',').any(has_port) {
        let (hosts, ports) = split_ports(&servers)?;
        given.extend([("host", hosts), ("port", ports)]);
    } else if !hosts.is_empty() {
        given.insert("host", servers);
    }
    Ok(())
}

/// pg8000 has `unix_sock`, and Ecto the other two.
fn translate_socket(given: &mut Keywords) -> Result<(), String> {
    if let Some(directory) = take(given, "socket_dir") {
        if !directory.starts_with('/') {
            return Err("write socket_dir in full, from /".into());
        }
        given.insert("host", directory);
    }
    for name in ["unix_sock", "socket"] {
        if let Some(path) = take(given, name) {
            set_socket(given, &path)?;
        }
    }
    Ok(())
}

fn set_socket(given: &mut Keywords, path: &str) -> Result<(), String> {
    match path.rsplit_once("/.s.PGSQL.") {
        Some((directory, port)) if directory.starts_with('/') && !port.is_empty() && !path.contains(',') => {
            given.extend([("host", directory.into()), ("port", port.into())]);
            Ok(())
        }
        _ => Err("a socket's path is /DIRECTORY/.s.PGSQL.PORT; write a directory as host=/DIRECTORY".into()),
    }
}

/// What the options that libpq has for old clients set `sslmode` to, given what it was `before` them.
pub(super) fn old_sslmode(name: &str, value: &str, before: Option<&str>) -> Option<String> {
    let mode = match (name, &*value.to_ascii_lowercase()) {
        // Most who write both mean the stricter.
        ("ssl", "true" | "1") | ("requiressl", "1") => before.filter(|it| verifies(it)).unwrap_or("require"),
        ("requiressl", "0") => before.unwrap_or("prefer"),
        _ => return None,
    };
    Some(mode.into())
}

/// node-postgres and Ecto turn TLS off with `ssl`, and asyncpg takes any `sslmode` there.
fn translate_ssl(given: &mut Keywords) -> Result<(), String> {
    let Some(ssl) = take(given, "ssl") else { return Ok(()) };
    let mode = if ["false", "0"].contains(&&*ssl.to_ascii_lowercase()) { "disable".into() } else { ssl };
    if *given.entry("sslmode").or_insert(mode.clone()) != mode {
        return Err("ssl and sslmode disagree; keep one".into());
    }
    Ok(())
}

/// Only Prisma has `sslaccept`, and there `sslcert` is the authority to trust.
fn translate_sslaccept(given: &mut Keywords) -> Result<(), String> {
    if !given.contains_key("sslaccept") {
        return Ok(());
    }
    let is_strict = choose(given, "sslaccept", &[("strict", true), ("accept_invalid_certs", false)])?;
    given.remove("sslaccept");
    let authority = if given.contains_key("sslkey") { None } else { take(given, "sslcert") };
    if !is_strict {
        return skip_verification(given, "sslaccept");
    }
    if let Some(authority) = authority
        && *given.entry("sslrootcert").or_insert(authority.clone()) != authority
    {
        return Err("with sslaccept, sslcert and sslrootcert both name the authority; keep one".into());
    }
    if sslmode(given) != Some("disable") {
        given.insert("sslmode", "verify-full".into());
    }
    Ok(())
}

/// `option` is what asks for it.
fn skip_verification(given: &mut Keywords, option: &str) -> Result<(), String> {
    match sslmode(given) {
        Some(mode) if verifies(mode) => return Err(format!("{option} and sslmode disagree; keep one")),
        Some("require") => given.insert("sslmode", "no-verify".into()),
        _ => None,
    };
    Ok(())
}

fn translate_jdbc(given: &mut Keywords) -> Result<(), String> {
    // JDBC heeds no variable for these, and an empty value keeps one out.
    given.entry("host").or_insert("localhost".into());
    for key in ["hostaddr", "port", "dbname"] {
        given.entry(key).or_default();
    }
    let renamed = [
        ("ApplicationName", "application_name"),
        ("channelBinding", "channel_binding"),
        ("sslNegotiation", "sslnegotiation"),
    ];
    for (theirs, ours) in renamed {
        if let Some(value) = take(given, theirs) {
            given.insert(ours, value);
        }
    }
    if choose(given, "loadBalanceHosts", &[("false", false), ("true", true)])? {
        given.insert("load_balance_hosts", "random".into());
    }
    // Each of these takes a primary, or does without GSSAPI.
    let kinds = ["any", "primary", "master", "preferPrimary", "preferSecondary", "preferSlave"];
    choose(given, "targetServerType", &kinds.map(|kind| (kind, ())))?;
    choose(given, "gssEncMode", &[("allow", ()), ("prefer", ()), ("disable", ())])?;
    translate_jdbc_ssl(given)?;
    given.retain(|key, _| !options(Dialect::Jdbc).contains(key));
    Ok(())
}

fn translate_jdbc_ssl(given: &mut Keywords) -> Result<(), String> {
    for key in ["ssl", "sslmode"] {
        given.entry(key).and_modify(|value| value.make_ascii_lowercase());
    }
    let wants_tls = choose(given, "ssl", &[("false", false), ("true", true), ("", true)])?;
    let factory = take(given, "sslfactory");
    match factory.as_ref().map(|class| class.strip_prefix("org.postgresql.ssl.").unwrap_or_default()) {
        None | Some("LibPQFactory" | "jdbc4.LibPQFactory") => {}
        Some("NonValidatingFactory") => {
            if wants_tls {
                given.entry("sslmode").or_insert("require".into());
            }
            skip_verification(given, "sslfactory")?;
        }
        Some("DefaultJavaSSLFactory") if sslmode(given) == Some("disable") => {}
        // It verifies in every mode, and the system's roots are the nearest to Java's.
        Some("DefaultJavaSSLFactory") => {
            given.entry("sslrootcert").or_insert("system".into());
            given.insert("sslmode", "verify-full".into());
        }
        Some(_) => {
            return Err("fairlock cannot run the class in sslfactory; use sslmode and sslrootcert".into());
        }
    }
    if wants_tls {
        given.entry("sslmode").or_insert("verify-full".into());
    }
    Ok(())
}

fn take(given: &mut Keywords, name: &str) -> Option<String> {
    given.remove(name).filter(|value| !value.is_empty())
}

fn sslmode(given: &Keywords) -> Option<&str> {
    given.get("sslmode").map(String::as_str)
}

fn verifies(mode: &str) -> bool {
    mode.starts_with("verify-")
}
