//! Where a command's program is, and why it could not be run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use crate::exit::{CANNOT_RUN, Failure, NOT_FOUND};

/// No AutoRun commands, plain quoting, and then the text.
pub(super) const SHELL_OPTIONS: [&str; 3] = ["/d", "/s", "/c"];
const EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];

/// The file that PowerShell would run: one on the PATH, unless it is given with a directory.
pub fn find(program: &OsStr) -> Option<PathBuf> {
    let program = Path::new(program);
    let is_runnable =
        |extension: &OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    let names = match program.extension() {
        Some(extension) if is_runnable(extension) => vec![program.into()],
        _ => Vec::from(EXTENSIONS.map(|extension| program.with_added_extension(extension))),
    };
    if program.components().count() > 1 {
        return names.into_iter().find(|name| name.is_file());
    }
    let path = env::var_os("PATH")?;
    let files = |directory: PathBuf| names.iter().map(move |name| directory.join(name));
    env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .flat_map(files)
        .find(|file| file.is_file())
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let failure = |code, why: &str| Failure::new(code, format!("cannot run {program:?}: {why}"));
    match error.kind() {
        io::ErrorKind::NotFound if find(Path::new(".").join(program).as_os_str()).is_some() => failure(
            NOT_FOUND,
            r"command not found on PATH; for the one in this directory, write .\ before it",
        ),
        io::ErrorKind::NotFound => {
            failure(NOT_FOUND, "command not found; give one of cmd's own, such as echo, with -c")
        }
        _ => failure(CANNOT_RUN, &error.to_string()),
    }
}

/// The command that runs `text`.
pub fn shell(text: OsString) -> Vec<OsString> {
    let shell = env::var_os("ComSpec").unwrap_or("cmd.exe".into());
    [shell].into_iter().chain(SHELL_OPTIONS.map(OsString::from)).chain([text]).collect()
}

pub use shell as users_shell;
