//! Passwords. One leaves this module only through [`Password::reveal`].

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::input_file::InputFile;
use crate::model::error::{Error, Result};

#[derive(Clone, PartialEq)]
pub(crate) enum Password {
    Given(String),
    File(InputFile),
    Variable(String),
}

impl Password {
    /// Reads the password anew, so that a rotated file takes effect at the next login.
    ///
    /// What is plainly a slip is refused here, since ZooKeeper takes any digest password as some identity.
    pub(crate) fn reveal(&self) -> Result<String> {
        let (text, source) = match self {
            Self::Given(text) if text.is_empty() => return Err(Error::invalid("the password is empty")),
            Self::Given(text) => return Ok(text.clone()),
            Self::File(file) => {
                let text = file.read().and_then(|bytes| std::io::read_to_string(&*bytes));
                let unread =
                    |error| Error::invalid(format!("cannot read the password file {file:?}: {error}"));
                (text.map_err(unread)?, format!("the file {file:?}"))
            }
            Self::Variable(name) => {
                // It may be the password, given by mistake.
                let is_a_name = name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
                let shown = if is_a_name { format!("the variable {name:?}") } else { "a variable".into() };
                let unset = format!("password_env names {shown}, which is not set to text");
                (std::env::var(name).map_err(|_| Error::invalid(unset))?, format!("the variable {name:?}"))
            }
        };
        let text = text.trim_start_matches('\u{feff}');
        let (password, rest) = text.split_at(text.find(['\r', '\n']).unwrap_or(text.len()));
        if !rest.trim().is_empty() || password.contains('\0') {
            return Err(Error::invalid(format!(
                "{source} must hold only the password, as one line of UTF-8"
            )));
        }
        if password.is_empty() {
            return Err(Error::invalid(format!("the password in {source} is empty")));
        }
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if password.trim() != password && !HAS_WARNED.swap(true, Ordering::Relaxed) {
            tracing::warn!("the password in {source} has white space at an end, which counts as part of it");
        }
        Ok(password.into())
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
    let shown = without_password(text);
    match shown.split_once('=') {
        // The password's keyword may be mistyped, or be another driver's.
        Some((before, _)) if !text.starts_with(['/', '.']) => format!("{before}=***"),
        _ => shown,
    }
}

fn without_password(text: &str) -> String {
    // A list of keywords has one with no `?` before it, and so has an address whose `?` was forgotten.
    let lowered = text.to_ascii_lowercase();
    let is_keyword = |&(at, word): &(usize, &str)| text[at + word.len()..].trim_start().starts_with('=');
    if let Some((at, word)) = lowered.match_indices("password").find(is_keyword)
        && !text[..at].contains('?')
    {
        let is_in_login = text[at..].contains('@') && text[..at].contains(':');
        return if is_in_login { "***".into() } else { format!("{}{word}=***", redact(&text[..at])) };
    }
    let (scheme, rest) = match text.find("://") {
        Some(at) if is_scheme(&lowered[..at]) => text.split_at(at + 3),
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

fn is_scheme(text: &str) -> bool {
    text.trim_start_matches("jdbc:").chars().all(|c| c.is_alphanumeric() || c == '+' || c == '_')
}

fn without_options(text: &str) -> String {
    text.split_once('?').map_or(text.into(), |(before, _)| format!("{before}?..."))
}
