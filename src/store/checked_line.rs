//! Small files that are whole or known to be damaged: one line with a kind, a version and a checksum.
//!
//! A line is `KIND VERSION BODY CHECKSUM\n`. Each kind has a fixed length far below a disk sector, so
//! rewriting it in place is a single write that a crash cannot tear.

use std::fmt::{Display, Write};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;

use crate::model::hash::fnv;
use crate::runtime::os;

const USUAL_BYTES: usize = 128;

/// Why some bytes are not a line that this version can use.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Damaged,
    Later(u32),
}

pub(crate) fn encode(kind: &str, version: u32, body: impl Display) -> String {
    let mut line = String::with_capacity(USUAL_BYTES);
    // Writing to a string cannot fail.
    let _ = write!(line, "{kind} {version} {body}");
    let sum = checksum(&line);
    line.push(' ');
    line.extend(sum.map(char::from));
    line.push('\n');
    line
}

/// In lower-case hex.
fn checksum(text: &str) -> [u8; 16] {
    let sum = fnv(text.as_bytes());
    std::array::from_fn(|place| b"0123456789abcdef"[(sum >> (60 - 4 * place)) as usize & 0xf])
}

/// The version and the body of a line of this kind, of which we know the versions from 1 to `latest`.
pub(crate) fn decode<'a>(kind: &str, latest: u32, bytes: &'a [u8]) -> Result<(u32, &'a str), Flaw> {
    let parts = || {
        let (text, sum) = str::from_utf8(bytes).ok()?.strip_suffix('\n')?.rsplit_once(' ')?;
        let (version, body) = text.strip_prefix(kind)?.strip_prefix(' ')?.split_once(' ')?;
        (sum.as_bytes() == checksum(text)).then_some((version.parse().ok()?, body))
    };
    match parts() {
        Some((later, _)) if later > latest => Err(Flaw::Later(later)),
        Some((version @ 1.., body)) => Ok((version, body)),
        _ => Err(Flaw::Damaged),
    }
}

/// As much of the start of a file as a line of any version can fill.
pub(crate) fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 512];
    let length = os::read_at(file, &mut bytes, 0)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Makes a file that nobody can see before `prepare` has finished with it. It never replaces one.
pub(crate) fn create(path: &Path, text: &str, prepare: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| os::write_at(file, text.as_bytes(), 0).and_then(|()| prepare(file));
    let directory = directory_of(path);
    let linked = os::create_unnamed(directory).and_then(|file| {
        fill(&file)?;
        os::link_unnamed(&file, path)
    });
    let linked = linked.or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists {
            return Err(error);
        }
        // Where there are no unnamed files, a crash here leaves the draft behind.
        let draft = directory.join(format!(".fairlock-{}", uuid::Uuid::new_v4().simple()));
        let file = OpenOptions::new().write(true).create_new(true).open(&draft)?;
        let linked = fill(&file).and_then(|()| fs::hard_link(&draft, path));
        fs::remove_file(&draft).and(linked)
    });
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
