//! The ways to write an address, each read into a list of options in the order of their writing:
//! `SCHEME://[USER[:PASSWORD]@][HOST[:PORT],...][/DATABASE][?NAME=VALUE&...]`, and libpq's `NAME=VALUE NAME='VALUE'`.
//!
//! No message quotes the address, since any part of one that is misspelled may be a part of a password.

use super::honoured::honoured;
use crate::backend::form::{Dialect, Form};
use crate::driver::address::{check_login, decode};
use crate::driver::stray;

const ESCAPE_THEM: &str = "write @ as %40 after the hosts, and / or ? in a password as %2F or %3F";

pub(super) struct Pair {
    pub(super) name: String,
    pub(super) value: String,
}

pub(super) struct Written {
    pub(super) dialect: Dialect,
    /// What stands before the `?`, by libpq's names.
    pub(super) location: Vec<Pair>,
    pub(super) options: Vec<Pair>,
}

pub(super) fn read(form: Form<'_>) -> Result<Written, String> {
    match form {
        Form::Url(dialect, text) => read_url(text, dialect),
        Form::JdbcDatabase(text) if text.starts_with('/') => {
            Err("write jdbc:postgresql://HOST/DATABASE, with two slashes".into())
        }
        Form::JdbcDatabase(text) => read_url(&format!("/{text}"), Dialect::Jdbc),
        Form::List(text) => {
            Ok(Written { dialect: Dialect::Libpq, location: Vec::new(), options: read_list(text)? })
        }
    }
}

fn read_url(text: &str, dialect: Dialect) -> Result<Written, String> {
    let (login, rest) = split_login(text)?;
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
    if database.contains('@') || query.split('&').any(has_stray_at) {
        return Err(ESCAPE_THEM.into());
    }
    if place.contains(['&', ';', '=']) {
        return Err("it has an option before the ?; the options begin with ? and are joined by &".into());
    }
    if let Some(found) = stray::in_path(database) {
        return Err(format!("its database has {found}; remove it, or %-escape it if it is meant"));
    }
    check_login(login)?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports, database) = match database.rsplit_once('/') {
        // Django's way to name the socket of Cloud SQL.
        Some((socket, database)) if hosts.is_empty() && socket.starts_with("/cloudsql/") => {
            (socket.into(), String::new(), database)
        }
        _ => {
            let (hosts, ports) = split_ports(hosts)?;
            (hosts, ports, database)
        }
    };
    let database = if dialect == Dialect::Jdbc { database.replace('+', " ") } else { database.into() };
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", &database)];
    let mut location = Vec::new();
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        location.push(Pair { name: name.into(), value: decode(value)? });
    }
    let options = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| read_option(pair, dialect));
    Ok(Written { dialect, location, options: options.collect::<Result<_, _>>()? })
}

/// The login, and what follows its `@`. A password may have a raw `?` or `@`.
fn split_login(text: &str) -> Result<(&str, &str), String> {
    let before_path = text.split('/').next().unwrap_or_default();
    let Some(first_at) = before_path.find('@') else { return Ok(("", text)) };
    if let Some((start, query)) = before_path[..first_at].split_once('?') {
        let last_option = query.rsplit('&').next().and_then(|pair| pair.split_once('='));
        if last_option.is_some_and(|(name, _)| honoured(name).is_some()) {
            return Ok(("", text));
        }
        // As in `db:5432?usr=me@corp`, which must not lead to the host `corp`.
        let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
        let may_be_hosts = split_ports(start).is_ok_and(|(_, ports)| ports.split(',').all(is_port));
        if may_be_hosts && query.contains('=') {
            return Err(ESCAPE_THEM.into());
        }
    }
    let end = before_path[first_at..].find('?').map_or(before_path.len(), |mark| first_at + mark);
    let last_at = text[..end].rfind('@').unwrap_or(first_at);
    Ok((&text[..last_at], &text[last_at + 1..]))
}

/// Whether an `@` shows that the `?` before it belongs to a password.
fn has_stray_at(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default();
    pair.contains('@') && honoured(name).is_none() && name != "ApplicationName"
}

/// From `a:1,b` to `a,b` and `1,`.
pub(super) fn split_ports(servers: &str) -> Result<(String, String), String> {
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).collect::<Result<_, _>>()?;
    Ok((hosts.join(","), ports.join(",")))
}

fn split_port(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim();
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => Ok((host, "")),
        Some((host, rest)) if rest.starts_with(':') => Ok((host, &rest[1..])),
        None if text.matches(':').count() <= 1 => Ok(text.split_once(':').unwrap_or((text, ""))),
        _ => Err(
            "separate hosts with commas, and write an IPv6 address as [::1]:PORT and a socket as ?host=/DIR"
                .into(),
        ),
    }
}

fn read_option(pair: &str, dialect: Dialect) -> Result<Pair, String> {
    let (name, value) = match pair.split_once('=') {
        Some(pair) => pair,
        None if dialect == Dialect::Jdbc && pair == "ssl" => (pair, "true"),
        None => return Err("an option is not written as NAME=VALUE".into()),
    };
    if has_swallowed_an_option(name, value) {
        return Err("after the one ?, options are joined by &; write = in a value as %3D".into());
    }
    let value = if dialect == Dialect::Libpq { decode(value)? } else { decode(&value.replace('+', " "))? };
    Ok(Pair { name: decode(name)?, value })
}

/// Only a password and the server's settings have a use for a bare `=`.
fn has_swallowed_an_option(name: &str, value: &str) -> bool {
    let Some((before, _)) = value.rsplit_once('=') else { return false };
    !["password", "options"].contains(&name) || before.contains(['?', ';', '&'])
}

fn read_list(text: &str) -> Result<Vec<Pair>, String> {
    let mut pairs = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (name, after_sign) = rest.split_once('=').unwrap_or_default();
        let name = name.trim_ascii_end();
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == '/') {
            return Err(
                "a word is not written as NAME=VALUE; put a value with spaces in single quotes".into()
            );
        }
        let start = after_sign.trim_ascii_start();
        let (value, after_value) = read_value(start)?;
        if !start.starts_with('\'') {
            if start.len() < after_sign.len() && value.contains('=') {
                return Err("a value is missing, and the next option would pass for it; write NAME=''".into());
            }
            if has_swallowed_an_option(name, &value) {
                return Err("separate options with spaces, and put a value with = in single quotes".into());
            }
            if let Some(c) = value.chars().find(|&c| c.is_whitespace() && c != ' ') {
                return Err(format!("it has {}; remove it", stray::describe(c)));
            }
        }
        pairs.push(Pair { name: name.into(), value });
        rest = after_value.trim_ascii_start();
    }
    Ok(pairs)
}

/// The value at the start of `text`, and what follows it. A backslash escapes any character, in quotes or not.
fn read_value(text: &str) -> Result<(String, &str), String> {
    let is_quoted = text.starts_with('\'');
    let mut chars = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if is_quoted => break,
            Some(c) if c.is_ascii_whitespace() && !is_quoted => break,
            Some(c) => value.push(c),
            None if is_quoted => return Err("a single quote is not closed".into()),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}
