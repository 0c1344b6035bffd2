//! libpq's password file: lines of `HOST:PORT:DATABASE:USER:PASSWORD`, of which the first that matches counts.

use std::io;

use crate::driver::input_file::InputFile;
use crate::model::error::{Error, Result};
use crate::runtime::os;

/// The file's text, or why it is not used. A file that is not there is empty.
pub(super) fn read(file: &InputFile) -> Result<String> {
    let read = || match std::fs::metadata(file.path()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Ok(found) if found.is_file() && os::is_open_to_others(&found) => {
            Err(io::Error::other("others may read or write it; run chmod 600 on it"))
        }
        _ => match String::from_utf8_lossy(&file.read()?) {
            text if text.contains('\0') => Err(io::Error::other("it is not text; save it as UTF-8")),
            text => Ok(text.into_owned()),
        },
    };
    read().map_err(|why| Error::invalid(format!("the password file {file:?} is not used: {why}")))
}

pub(super) fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.starts_with('#'));
    let password = lines.map(fields).find_map(|fields| {
        let fits = |(index, wanted): (usize, &str)| match &fields[index] {
            (field, false) if field == "*" => true,
            (host, _) if index == 0 => host.eq_ignore_ascii_case(wanted),
            (field, _) => field == wanted,
        };
        (fields.len() > 4 && wanted.into_iter().enumerate().all(fits)).then(|| fields[4].0.clone())
    });
    password.filter(|password| !password.is_empty())
}

/// Each field, and whether a backslash has escaped anything in it.
fn fields(line: &str) -> Vec<(String, bool)> {
    let (mut fields, mut field, mut chars) = (Vec::new(), (String::new(), false), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => {
                field.0.push(chars.next().unwrap_or(c));
                field.1 = true;
            }
            _ => field.0.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_counts() {
        for (text, password) in [
            ("h:1:d:u:one\n*:*:*:*:two", Some("one")),
            ("g:1:d:u:a\nh:2:d:u:b\nh:1:e:u:c\nh:1:d:U:d\nH:*:*:u:e", Some("e")),
            ("\u{feff}h:1:d:u:one\r\n", Some("one")),
            ("#h:1:d:u:one\n\nh:1:d:u\n", None),
            (r"h:1:d:u:a\:b\\c:rest", Some(r"a:b\c")),
            (r"h:1:d:\*:one", None),
            ("h:1:d:u:\n*:*:*:*:two", None),
        ] {
            assert_eq!(super::find(text, ["h", "1", "d", "u"]).as_deref(), password, "{text}");
        }
    }
}
