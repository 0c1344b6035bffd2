//! Where a command's program is, and why it could not be run.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::exit::{CANNOT_RUN, Failure, NOT_FOUND};

/// The file that `execvp` would run.
pub fn find(program: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_program);
    }
    let path = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    std::env::split_paths(&path).map(|directory| directory.join(program)).find(is_program)
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let failure = |code, why: &str| Failure::new(code, format!("cannot run {program:?}: {why}"));
    match (error.kind(), find(program)) {
        (io::ErrorKind::NotFound, Some(file)) => failure(NOT_FOUND, &missing_interpreter(&file)),
        (io::ErrorKind::NotFound, None) if program.as_encoded_bytes().contains(&b' ') => {
            failure(NOT_FOUND, "command not found; if it is shell text, put `sh -c` before it")
        }
        (io::ErrorKind::NotFound, None) => failure(NOT_FOUND, "command not found"),
        (io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory, _) => {
            Failure::io(&format!("run {program:?}"), io::Error::from(error.kind()))
        }
        _ => failure(CANNOT_RUN, &error.to_string()),
    }
}

fn missing_interpreter(file: &Path) -> String {
    let mut line = Vec::new();
    let _ = File::open(file).and_then(|file| BufReader::new(file.take(256)).read_until(b'\n', &mut line));
    match String::from_utf8_lossy(&line).strip_prefix("#!") {
        Some(line) if line.ends_with("\r\n") => {
            "its #! line ends in a carriage return (CR); convert the file from CRLF to LF line ends".into()
        }
        Some(line) => {
            format!("its interpreter {:?} was not found", line.split_whitespace().next().unwrap_or(""))
        }
        None => "the loader that it needs was not found; it may be built for another system".into(),
    }
}

/// The command that runs `text`.
pub fn shell(text: OsString) -> Vec<OsString> {
    vec!["/bin/sh".into(), "-c".into(), text]
}

/// The same with the user's own shell, as flock(1) has it.
pub fn users_shell(text: OsString) -> Vec<OsString> {
    match std::env::var_os("SHELL").filter(|shell| !shell.is_empty()) {
        Some(own) => vec![own, "-c".into(), text],
        None => shell(text),
    }
}
