//! The file that gives every user of a machine the same default address.
//!
//! Only its absence means "no address". Anything else that is wrong with it is an error, since a process that went
//! on to other locks would exclude nobody. No message quotes the file, which may hold a password.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use super::Address;
use super::form::{self, Form};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::os::{self, Access};

const NAME: &str = "url";
const MAX_BYTES: usize = 64 << 10;

/// The file's path, for messages.
pub(crate) fn shown() -> String {
    os::settings_directory().unwrap_or_default().join(NAME).display().to_string()
}

pub(crate) fn address() -> Result<Option<Address>> {
    line()?.as_deref().map(parse).transpose()
}

/// The address if it is a directory's. This spares a file lock the parsing of a service's.
pub(crate) fn directory() -> Result<Option<Address>> {
    let is_directory =
        |line: &&str| Path::new(line).is_absolute() || line.to_ascii_lowercase().starts_with("file:");
    line()?.as_deref().filter(is_directory).map(parse).transpose()
}

fn line() -> Result<Option<String>> {
    let Some(bytes) = read().map_err(unreadable)? else { return Ok(None) };
    let text = String::from_utf8(bytes).map_err(|_| bad("it is not UTF-8 text; save it as that"))?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    match Vec::from_iter(lines.filter(|line| !line.is_empty()))[..] {
        [] => Err(bad("it is empty; write an address in it, or remove it")),
        [line] => Ok(Some(line.into())),
        _ => Err(bad("it has several lines; keep one address, and no comment")),
    }
}

fn read() -> io::Result<Option<Vec<u8>>> {
    let directory = os::settings_directory()?;
    let path = directory.join(NAME);
    if !is_there(&directory)? {
        return Ok(None);
    }
    if !is_there(&path)? {
        // Notepad adds that, and Explorer hides it.
        let is_misnamed = path.with_extension("txt").exists();
        return if is_misnamed {
            Err(io::Error::other("it is named url.txt; take the .txt off"))
        } else {
            Ok(None)
        };
    }
    let file = os::open_at_once(&path, Access::Read)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} KiB", MAX_BYTES >> 10)));
    }
    Ok(Some(bytes))
}

/// A link to nothing is an error: its target may be on a disk that is not mounted yet.
fn is_there(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
        Ok(found) if found.is_symlink() && !fs::exists(path)? => {
            Err(io::Error::other(format!("{} is a link to nothing", path.display())))
        }
        Ok(_) => Ok(true),
    }
}

fn parse(line: &str) -> Result<Address> {
    // In a list of keywords a value may be a path, and a word with no keyword is refused.
    if !form::is_list(line) && has_second_address(line) {
        return Err(bad("it has several addresses; keep one"));
    }
    match Address::check(line) {
        Ok(Address::Local(Some(directory))) if directory.is_relative() => {
            let top = if cfg!(windows) { "its drive" } else { "/" };
            Err(bad(&format!(
                "a relative directory is another one for each process; write it in full, from {top}"
            )))
        }
        Ok(Address::Memory(_)) => {
            Err(bad("mem:// gives each process its own locks; name a directory or a service"))
        }
        Ok(address) => Ok(address),
        Err(why)
            if Path::new(line).is_absolute()
                || line.starts_with(['"', '\'', '%'])
                || has_scheme(line)
                || Form::of(line).is_some() =>
        {
            Err(bad(&why))
        }
        // The advice would quote the line, and with no scheme there is no telling which part is a password.
        Err(_) => Err(bad(&format!("it is not an address; {}", super::address::FORMS))),
    }
}

/// It could pass for the rest of a directory's name, or of a database's.
fn has_second_address(line: &str) -> bool {
    let is_address =
        |word: &str| Path::new(word).is_absolute() || has_scheme(word) || word.starts_with("jdbc:");
    line.split_whitespace().skip(1).any(is_address) || Path::new(line).is_absolute() && line.contains("://")
}

fn has_scheme(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '+';
    text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(is_plain))
}

fn bad(why: &str) -> Error {
    Error::invalid(format!("invalid address in {}: {why}", shown()))
}

fn unreadable(error: io::Error) -> Error {
    let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
    let kind = if is_denied { ErrorKind::Denied } else { ErrorKind::InvalidInput };
    let message =
        format!("cannot read the default address in {}: {error}; mend it, or give an address", shown());
    Error::new(kind, message).with_source(error)
}

#[cfg(all(test, feature = "postgres"))]
mod tests {
    use super::{Address, parse};

    #[test]
    fn the_line_may_be_any_one_address_of_postgresql() {
        for line in
            ["host = /run/db dbname=shop", "jdbc:postgresql://h/shop", "postgresql+psycopg_async://h/shop"]
        {
            assert!(matches!(parse(line), Ok(Address::Postgres(_))), "{line}");
        }
        for (line, cause) in [
            ("host=h password=sesame /var/lock", "NAME=VALUE"),
            ("jdbc:postgresql://h/d?pasword=sesame", "unknown option"),
            ("postgres://h/d jdbc:postgresql://g/d", "several"),
            ("Host=h;Password=sesame", "not an address"),
        ] {
            let error = parse(line).expect_err(line).to_string();
            assert!(error.contains(cause) && !error.contains("sesame"), "{line}: {error}");
        }
    }
}
