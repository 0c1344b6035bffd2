//! An address as libpq's keywords: `[USER[:PASSWORD]@][HOST[:PORT],...][/DATABASE][?KEYWORD=VALUE&...]`, with the
//! `PG*` variables for what it leaves out.
//!
//! A keyword is honoured, or cannot matter, or is refused. No message quotes what may be a part of a password.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::driver::address::{check_login, decode};
use crate::driver::stray;

pub(super) type Keywords = BTreeMap<&'static str, String>;
/// Reads an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each with its variable.
const HONOURED: [(&str, &str); 27] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", ""),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("password_file", ""),
    ("password_env", ""),
    ("schema", ""),
    ("lock_schema", ""),
    ("listen", ""),
];

/// The driver has its own timers and heartbeats, text is always UTF-8, and GSSAPI is never used.
const IDLE: [&str; 11] = [
    "connect_timeout",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "client_encoding",
    "sslcompression",
    "krbsrvname",
    "gsslib",
    "gssdelegation",
];

/// To ignore one of these would reach another server, or trust one more than was asked.
const REFUSED: [(&str, &str); 10] = [
    ("service", "PGSERVICE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("sslpassword", ""),
    ("replication", ""),
];

/// Parses what follows the `://`.
pub(super) fn parse(text: &str) -> Result<Keywords, String> {
    let (location, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    if database.contains('@') || query.split('&').any(has_stray_at) {
        return Err("write @ as %40 after the hosts, and / or ? in a password as %2F or %3F".into());
    }
    if [hosts, database].iter().any(|part| part.contains(['&', ';', '='])) {
        return Err("it has an option before the ?; the options begin with ? and are joined by &".into());
    }
    if let Some(found) = stray::in_path(database) {
        return Err(format!("its database has {found}; remove it, or %-escape it if it is meant"));
    }
    check_login(login)?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut keywords = Keywords::new();
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        keywords.insert(key, decode(value)?);
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = match pair.split_once('=').ok_or("an option is not written as NAME=VALUE")? {
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        };
        if value.contains('=') {
            return Err("after the one ?, options are joined by &; write = in a value as %3D".into());
        }
        if let Some(&(key, _)) = HONOURED.iter().find(|(known, _)| *known == key) {
            if value.is_empty() {
                return Err(format!("the option {key} has no value"));
            }
            // Several hosts with no port leave a list of empty ones.
            if keywords.insert(key, decode(value)?).is_some_and(|old| old.contains(|c| c != ',')) {
                return Err(format!("it gives {key} twice"));
            }
        } else if REFUSED.iter().any(|(known, _)| *known == key) {
            return Err(format!("fairlock cannot honour the option {key}; remove it"));
        } else if !IDLE.contains(&key) {
            let shown = if query.contains("password=") { String::new() } else { format!(" {key:?}") };
            let known = HONOURED.map(|(key, _)| key).join(", ");
            return Err(format!("unknown option{shown}; the options are {known}"));
        }
    }
    Ok(keywords)
}

/// Whether an `@` shows that the `?` before it belongs to a password.
fn has_stray_at(pair: &str) -> bool {
    let key = pair.split('=').next().unwrap_or_default();
    pair.contains('@') && !HONOURED.iter().any(|(known, _)| *known == key)
}

fn split_port(text: &str) -> Result<(&str, &str), String> {
    match text.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => Ok((host, "")),
        Some((host, rest)) if rest.starts_with(':') => Ok((host, &rest[1..])),
        None if text.matches(':').count() <= 1 => {
            Ok(text.trim().split_once(':').unwrap_or((text.trim(), "")))
        }
        _ => Err("separate hosts with commas, and write an IPv6 address as [::1]:PORT".into()),
    }
}

pub(super) fn add_variables(keywords: &mut Keywords, variables: Variables<'_>) -> Result<(), String> {
    let read = |name: &str| variables(name).filter(|value| !name.is_empty() && !value.is_empty());
    if let Some((_, name)) = REFUSED.iter().find(|(_, name)| read(name).is_some()) {
        return Err(format!("fairlock cannot honour the variable {name}; unset it"));
    }
    for (key, name) in HONOURED {
        if let Some(value) = read(name) {
            keywords.entry(key).or_insert(value);
        }
    }
    Ok(())
}

/// The environment as libpq sees it, which asks the system for a home directory that is not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    match name {
        "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
        _ => std::env::var(name).ok(),
    }
}

pub(super) fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}
