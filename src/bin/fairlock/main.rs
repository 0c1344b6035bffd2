//! The `fairlock` command. It uses only the library's public API.

mod args;
mod aside;
mod check;
mod duration;
mod exit;
mod fence;
mod log;
mod manual;
mod os;
mod program;
mod relay;
mod revoke;
mod run;
mod status;
mod supervise;
mod text;

use std::process::ExitCode;

use args::{Cli, Command};
use exit::Failure;
use os::caller::Caller;

fn main() -> ExitCode {
    let caller = Caller::note();
    match Cli::read().and_then(|cli| dispatch(cli, caller)) {
        Ok(code) => ExitCode::from(code),
        Err(failure) => ExitCode::from(failure.report()),
    }
}

fn dispatch(Cli { connection, command }: Cli, caller: Caller) -> Result<u8, Failure> {
    if !matches!(command, Command::Run(_)) {
        log::init(log::Verbosity::Normal);
    }
    match command {
        Command::Run(args) => run::main(connection, args, caller),
        Command::Status(args) => status::main(&connection, &args),
        Command::Revoke(args) => revoke::main(&connection, &args),
        Command::Check(args) => check::main(&connection, &args),
        Command::Fence(args) => fence::main(&args, caller),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
    }
}
