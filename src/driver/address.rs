//! The address of a service: `[USER[:PASSWORD]@]HOST[:PORT],...[/ROOT][?OPTION=VALUE&...]`.
//!
//! Every option is either used or refused: one that is ignored could split a queue in two.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::input_file::InputFile;
use super::secret::Password;
use super::stray;
use crate::model::name::Name;

const ALL_BUT_SLASH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
const COMMON_OPTIONS: [&str; 5] = ["password_file", "password_env", "ca", "cert", "key"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cluster {
    pub(crate) endpoints: Vec<Endpoint>,
    /// `/a/b`, or empty for the top.
    pub(crate) root: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Password>,
    pub(crate) tls: Option<TlsFiles>,
    /// The address in its usual spelling, without the password.
    shown: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    /// A name or an address; an IPv6 address has no brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TlsFiles {
    /// `None` trusts the system's roots.
    pub(crate) ca: Option<InputFile>,
    /// The client's certificate and key.
    pub(crate) identity: Option<(InputFile, InputFile)>,
}

/// What the addresses of one service have of their own.
pub(crate) struct Scheme {
    /// Without the `s` that asks for TLS.
    pub(crate) name: &'static str,
    pub(crate) default_port: u16,
    pub(crate) options: &'static [&'static str],
    /// Those of its options that stand in for the root. They may be empty.
    pub(crate) roots: &'static [&'static str],
}

/// The options of an address, decoded.
pub(crate) type Query = BTreeMap<String, String>;

impl Cluster {
    pub(crate) fn members(&self) -> Vec<String> {
        self.endpoints.iter().map(Endpoint::to_string).collect()
    }

    /// Parses what follows the `://`. The back end gives meaning to its own options.
    pub(crate) fn parse(text: &str, service: &Scheme, tls: bool) -> Result<(Self, Query), String> {
        let Scheme { name: scheme, default_port, .. } = *service;
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        if path.contains('@') || query.contains('@') {
            // A password with a bare `/` or `?` would otherwise be taken for a host and a root, and shown.
            return Err("write @ as %40 after the hosts, and / or ? in a password as %2F or %3F".into());
        }
        if path.starts_with('/') && authority.ends_with(':') {
            return Err(format!("write the scheme once, as in {scheme}://host1,host2/root"));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let endpoints: Vec<_> = hosts
            .split(',')
            .map(|host| Endpoint::parse(host.trim(), default_port))
            .collect::<Result<_, _>>()?;
        let root = match path.trim_end_matches('/') {
            "" => String::new(),
            path => {
                check_root(path, service).map_err(|why| format!("its root has {why}"))?;
                format!("/{}", Name::check(&decode(path)?).map_err(|why| format!("in its root, {why}"))?)
            }
        };
        let options = parse_options(query, service)?;
        let (user, password) = parse_login(login.trim_start(), &options)?;

        let hosts: Vec<_> = endpoints.iter().map(Endpoint::to_string).collect();
        let shown = format!(
            "{scheme}{}://{}{}{}{}{}{query}",
            if tls { "s" } else { "" },
            login.trim_start().split(':').next().unwrap_or(""),
            if user.is_some() { "@" } else { "" },
            hosts.join(","),
            escape_root(&root, service),
            if query.is_empty() { "" } else { "?" },
        );
        let tls = parse_tls(&options, scheme, tls)?;
        Ok((Self { endpoints, root, user, password, tls, shown }, options))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

pub(crate) fn decode(text: &str) -> Result<String, String> {
    match percent_encoding::percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err("a %-escape in it is not text".into()),
    }
}

/// Refuses a root or a prefix, as it is written, that has swallowed another part of the address.
fn check_root(root: &str, service: &Scheme) -> Result<(), String> {
    let is_port = |after: &str| matches!(after.bytes().take_while(u8::is_ascii_digit).count(), 4 | 5);
    let has_option = |key: &&str| ['&', ';'].iter().any(|mark| root.contains(&format!("{mark}{key}=")));
    if let Some(found) = stray::in_path(root) {
        Err(format!("{found}; remove it, or %-escape it if it is meant"))
    } else if root.contains(',') || root.split(':').skip(1).any(is_port) {
        let scheme = service.name;
        Err(format!(
            "a comma or a port; hosts go before the root, as in {scheme}://host1:PORT,host2:PORT/root (if it \
             is meant, write , as %2C and : as %3A)"
        ))
    } else if service.options.iter().chain(&COMMON_OPTIONS).any(has_option) {
        Err("an option; the options begin with ?".into())
    } else {
        Ok(())
    }
}

/// The root in a form that parses back.
fn escape_root(root: &str, service: &Scheme) -> String {
    if check_root(root, service).and(stray::check_invisible(root)).is_ok() {
        root.replace('%', "%25").replace('?', "%3F").replace('@', "%40")
    } else {
        utf8_percent_encode(root, ALL_BUT_SLASH).to_string()
    }
}

/// Refuses a line break or the like in a login, as a shell leaves when it reads a file saved on Windows.
pub(crate) fn check_login(login: &str) -> Result<(), String> {
    match login.chars().find(|c| c.is_control()) {
        Some(c) => Err(format!("its user or password has {}; remove it", stray::describe(c))),
        None => Ok(()),
    }
}

fn parse_options(query: &str, service: &Scheme) -> Result<Query, String> {
    let mut options = Query::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let known = || [service.options, &COMMON_OPTIONS].concat().join(", ");
        let Some((key, value)) = pair.split_once('=') else {
            return Err(format!("an option is not written as NAME=VALUE; the options are {}", known()));
        };
        if !service.options.contains(&key) && !COMMON_OPTIONS.contains(&key) {
            return Err(format!("unknown option {key:?}; the options are {}", known()));
        }
        if value.is_empty() && !service.roots.contains(&key) {
            return Err(format!("the option {key} has no value"));
        }
        if service.roots.contains(&key) {
            check_root(value, service).map_err(|why| format!("its {key} has {why}"))?;
        }
        if options.insert(key.into(), decode(value)?).is_some() {
            return Err(format!("the option {key} is given twice"));
        }
    }
    Ok(options)
}

/// The value of an option with fixed choices, the first of which is the default.
pub(crate) fn choose<T: Copy>(
    options: &BTreeMap<impl Borrow<str> + Ord, String>,
    key: &str,
    choices: &[(&str, T)],
) -> Result<T, String> {
    let Some(given) = options.get(key) else { return Ok(choices[0].1) };
    choices.iter().find(|(name, _)| name == given).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("unknown {key} {given:?}; use one of {}", names.join(", "))
    })
}

fn parse_login(login: &str, options: &Query) -> Result<(Option<String>, Option<Password>), String> {
    check_login(login)?;
    let (user, given) = login.split_once(':').map_or((login, None), |(user, given)| (user, Some(given)));
    let mut passwords = [
        given.map(decode).transpose()?.map(Password::Given),
        options.get("password_file").map(|path| Password::File(path.into())),
        options.get("password_env").cloned().map(Password::Variable),
    ]
    .into_iter()
    .flatten();
    let password = passwords.next();
    if passwords.next().is_some() {
        return Err("it gives the password in more than one way; keep one".into());
    }
    match (user, password) {
        ("", None) => Ok((None, None)),
        ("", Some(_)) => Err("a password needs a user; write USER@ before the hosts".into()),
        (user, password) => Ok((Some(decode(user)?), password)),
    }
}

fn parse_tls(options: &Query, scheme: &str, tls: bool) -> Result<Option<TlsFiles>, String> {
    let path = |key: &str| options.get(key).map(InputFile::from);
    let identity = match (path("cert"), path("key")) {
        (Some(cert), Some(key)) => Some((cert, key)),
        (None, None) => None,
        _ => return Err("cert and key go together; give both".into()),
    };
    let ca = path("ca");
    if !tls && (ca.is_some() || identity.is_some()) {
        return Err(format!("ca, cert and key are for TLS; write {scheme}s://"));
    }
    Ok(tls.then_some(TlsFiles { ca, identity }))
}

impl Endpoint {
    /// A host's name, in lower case.
    pub(crate) fn check_name(host: &str) -> Result<String, String> {
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(format!("{host:?} is not a host name; separate hosts with commas"));
        }
        Ok(host.to_ascii_lowercase())
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => (host, port),
            _ if text.matches(':').count() > 1 => {
                return Err("separate hosts with commas, and write an IPv6 address as [::1]:PORT".into());
            }
            _ => {
                let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                if host.is_empty() {
                    return Err("a host is missing; write host1:PORT,host2:PORT after the scheme".into());
                }
                Self::check_name(host)?;
                (host, port)
            }
        };
        let port = match port.strip_prefix(':').map(str::parse) {
            None if port.is_empty() => default_port,
            Some(Ok(port)) if port != 0 => port,
            _ => return Err(format!("the port of {host} is not a number from 1 to 65535")),
        };
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}
