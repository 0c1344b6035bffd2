//! The `fairlock` command. It uses only the library's public API.

mod aside;
mod cli;
mod commands;
mod connection;
mod duration;
mod exit;
mod hold;
// Much of it is for keepers and pauses.
#[cfg_attr(portable, expect(dead_code))]
mod job;
mod log;
mod os;
mod output;
mod records;
mod text;

use std::process::ExitCode;

use cli::Cli;
use os::caller::Caller;

fn main() -> ExitCode {
    let caller = Caller::note();
    os::supervise::guard::serve_if_called();
    if let Some(code) = commands::flock::drop_in(caller) {
        return ExitCode::from(code);
    }
    match Cli::read().and_then(|cli| cli.dispatch(caller)) {
        Ok(code) => ExitCode::from(code),
        Err(failure) => ExitCode::from(failure.report()),
    }
}
