//! The `fairlock` command. It uses only the library's public API.

mod args;
mod aside;
mod check;
mod complete;
mod duration;
mod exit;
mod fence;
mod flock;
mod history;
mod log;
mod manual;
mod os;
mod output;
mod program;
mod relay;
mod release;
mod revoke;
mod run;
#[cfg(feature = "postgres")]
mod schema;
mod status;
mod supervise;
mod text;

use std::process::ExitCode;

use args::{Cli, Command};
use exit::Failure;
use os::caller::Caller;

fn main() -> ExitCode {
    let caller = Caller::note();
    if let Some(code) = flock::drop_in(caller) {
        return ExitCode::from(code);
    }
    match Cli::read().and_then(|cli| dispatch(cli, caller)) {
        Ok(code) => ExitCode::from(code),
        Err(failure) => ExitCode::from(failure.report()),
    }
}

fn dispatch(Cli { connection, command }: Cli, caller: Caller) -> Result<u8, Failure> {
    if !matches!(command, Command::Run(_) | Command::Acquire(_) | Command::Flock(_)) {
        log::init(log::Verbosity::Normal);
    }
    match command {
        Command::Run(args) => run::main(&connection, args, caller),
        Command::Acquire(args) => run::acquire(&connection, &args, caller),
        Command::Flock(args) => Ok(flock::main(connection.url.as_deref(), &args, caller)),
        Command::Release(args) => release::main(&connection, &args),
        Command::Log(args) => history::main(&connection, &args),
        Command::Status(args) => status::main(&connection, &args),
        Command::Revoke(args) => revoke::main(&connection, &args),
        Command::Check(args) => check::main(&connection, &args),
        Command::Fence(args) => fence::main(&args, caller),
        Command::Completions(args) => complete::main(connection, &args),
        #[cfg(feature = "postgres")]
        Command::Schema(_) => schema::main(&connection),
        Command::Man => manual::man_page(),
    }
}
