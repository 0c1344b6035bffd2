//! Passwords. One leaves this module only through [`Password::reveal`].

use std::fmt;
use std::path::PathBuf;

use crate::model::error::{Error, Result};

#[derive(Clone, PartialEq)]
pub(crate) enum Password {
    Given(String),
    File(PathBuf),
    Variable(String),
}

impl Password {
    /// Reads the password anew, so that a rotated file takes effect at the next login.
    pub(crate) fn reveal(&self) -> Result<String> {
        match self {
            Self::Given(text) => Ok(text.clone()),
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()),
                Err(error) => Err(Error::invalid(format!("cannot read the password file {path:?}: {error}"))),
            },
            Self::Variable(name) => std::env::var(name).map_err(|_| {
                Error::invalid(format!("password_env names the variable {name:?}, which is not set to text"))
            }),
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// An address that did not parse, without anything that may be a password: all that lies between the
/// user and the last `@`, and all options.
pub(crate) fn redact(text: &str) -> String {
    let (scheme, rest) = match text.find("://") {
        Some(at) if text[..at].chars().all(char::is_alphanumeric) => text.split_at(at + 3),
        _ => ("", text),
    };
    let (login, hosts) = rest.rsplit_once('@').map_or((None, rest), |(login, hosts)| (Some(login), hosts));
    match login {
        // The `@` may just as well lie inside an option's value.
        Some(login) if login.contains('?') => format!("{scheme}***"),
        Some(login) => {
            let user = login.split_once(':').map_or(login.into(), |(user, _)| format!("{user}:***"));
            format!("{scheme}{user}@{}", without_options(hosts))
        }
        None => format!("{scheme}{}", without_options(hosts)),
    }
}

fn without_options(text: &str) -> String {
    text.split_once('?').map_or(text.into(), |(before, _)| format!("{before}?..."))
}
