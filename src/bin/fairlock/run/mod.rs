//! `fairlock run`.

use crate::args::Connection;
use crate::exit::{self, Failure};

/// Wait for a lock, then run a command while holding it
#[derive(clap::Args)]
pub struct Args {}

pub fn main(_connection: Connection, _args: Args) -> Result<u8, Failure> {
    Err(Failure::new(exit::BAD_INPUT, "`run` is not part of this build"))
}
