//! An address as libpq's keywords, with the `PG*` variables for what it leaves out.
//!
//! An option is honoured, or cannot matter, or is refused. No message quotes what may be a part of a password.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::dialects;
use super::honoured::{HONOURED, Keywords, honoured};
use super::ignored::is_ignored;
use super::spelling::{self, Pair, Written};
use crate::backend::form::{Dialect, Form};

/// Reads an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An empty one of these is most likely a variable that was not set, and its default may be other locks or no TLS.
const NEVER_EMPTY: [&str; 7] =
    ["lock_schema", "listen", "password_file", "password_env", "sslmode", "channel_binding", "gssencmode"];

struct Refused {
    option: &'static str,
    variable: &'static str,
    remedy: &'static str,
}

const fn refused(option: &'static str, variable: &'static str, remedy: &'static str) -> Refused {
    Refused { option, variable, remedy }
}

const NO_REVOCATION: &str = "it checks no revocation lists";
const USE_THE_PROXY: &str =
    "for Cloud SQL, run its proxy and write postgres://USER@/DATABASE?host=/cloudsql/INSTANCE";

/// To ignore one of these would reach another server, or trust one more than was asked.
const REFUSED: [Refused; 13] = [
    refused("service", "PGSERVICE", "write the service's settings in the address"),
    refused("require_auth", "PGREQUIREAUTH", "channel_binding=require demands SCRAM"),
    refused("requirepeer", "PGREQUIREPEER", "it does not check who owns a socket"),
    refused("requiressl", "", "write sslmode=require"),
    refused("sslcrl", "PGSSLCRL", NO_REVOCATION),
    refused("sslcrldir", "PGSSLCRLDIR", NO_REVOCATION),
    refused("min_protocol_version", "PGMINPROTOCOLVERSION", "it speaks version 3.0"),
    refused("sslpassword", "", "give sslkey a key that is not encrypted"),
    refused("sslidentity", "", "give the certificate and its key in PEM, as sslcert and sslkey"),
    refused("sslhostnameverifier", "", "use sslmode"),
    refused("replication", "", "it needs an ordinary connection"),
    refused("socketFactory", "", USE_THE_PROXY),
    refused("cloudSqlInstance", "", USE_THE_PROXY),
];

pub(super) fn parse(form: Form<'_>) -> Result<Keywords, String> {
    let Written { dialect, location, options } = spelling::read(form)?;
    let mut given = Keywords::new();
    for Pair { name, value } in location {
        given.extend(honoured(&name).map(|key| (key, value)));
    }
    for (index, option) in options.iter().enumerate() {
        if !add_option(&mut given, option, dialect)? {
            return Err(unknown(&option.name, &options[..index]));
        }
    }
    if dialect == Dialect::SqlAlchemy {
        let hosts = options.iter().filter(|option| option.name == "host").map(|option| &*option.value);
        dialects::add_sqlalchemy_hosts(&mut given, &Vec::from_iter(hosts))?;
    }
    dialects::translate(&mut given, dialect)?;
    if given.get("dbname").is_some_and(|name| name.contains("://")) {
        return Err("its database is another address; give that address alone".into());
    }
    Ok(given)
}

/// Whether the option is known. The last of a name counts.
fn add_option(given: &mut Keywords, option: &Pair, dialect: Dialect) -> Result<bool, String> {
    let name = option.name.as_str();
    let value = option.value.as_str();
    if dialect == Dialect::Jdbc {
        // Some versions of the driver heed these, and others do not.
        if ["host", "hostaddr", "port", "dbname"].contains(&name) {
            return Err(format!("in an address for JDBC, write the {name} before the ?"));
        }
    } else if let Some(mode) = dialects::old_sslmode(name, value, given.get("sslmode").map(String::as_str)) {
        given.insert("sslmode", mode);
        return Ok(true);
    }
    if value.is_empty() && NEVER_EMPTY.contains(&name) {
        return Err(format!("the option {name} has no value"));
    }
    if name == "lock_schema" && given.contains_key(name) {
        return Err("it gives lock_schema twice".into());
    }
    let foreign = dialects::options(dialect).iter().copied().find(|&key| key == name);
    if let Some(key) = honoured(name).or(foreign) {
        given.insert(key, value.into());
        return Ok(true);
    }
    match REFUSED.iter().find(|refused| refused.option == name) {
        Some(_) if value.is_empty() => Ok(true),
        Some(Refused { remedy, .. }) => Err(format!("fairlock cannot honour the option {name}; {remedy}")),
        None => Ok(is_ignored(name)),
    }
}

fn unknown(name: &str, earlier: &[Pair]) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let which = if earlier.iter().any(|option| option.name == "password") {
        // It may be the rest of a password that was not escaped.
        " after the password".into()
    } else if is_plain {
        format!(" {name:?}")
    } else {
        String::new()
    };
    let known = HONOURED.iter().map(|&(key, _)| key).filter(|&key| key != "schema");
    format!("unknown option{which}; the options are {}", Vec::from_iter(known).join(", "))
}

pub(super) fn add_variables(given: &mut Keywords, variables: Variables<'_>) -> Result<(), String> {
    let read = |name: &str| variables(name).filter(|value| !name.is_empty() && !value.is_empty());
    if let Some(Refused { variable, remedy, .. }) = REFUSED.iter().find(|it| read(it.variable).is_some()) {
        return Err(format!("fairlock cannot honour the variable {variable}; unset it: {remedy}"));
    }
    for (key, name) in HONOURED {
        if let Some(value) = read(name) {
            given.entry(key).or_insert(value);
        }
    }
    if read("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
        given.entry("sslmode").or_insert("require".into());
    }
    Ok(())
}

/// The environment as libpq sees it, which asks the system for a home directory that is not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    match name {
        "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
        // One that is not text must not pass for unset, which could lead to another database.
        _ => std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
    }
}

pub(super) fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}
