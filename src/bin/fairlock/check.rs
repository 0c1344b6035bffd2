//! `fairlock check`.

use crate::args::Connection;
use crate::exit::{self, Failure};
use crate::run::nest;

/// Check that a grant still holds: exit 0 if it does, 76 if not
///
/// The service is asked, and the answer confirmed by a quorum. It can be out of date by the time that it is
/// used: to close that gap, have the resource check the fence, as `fairlock fence` does.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock run deploy -c './build.sh && fairlock check && ./publish.sh'
  fairlock check deploy 4294967301")]
pub struct Args {
    /// The lock; by default, that of the enclosing `fairlock run`
    #[arg(requires = "fence")]
    name: Option<String>,

    /// The grant's fence, from FAIRLOCK_FENCE
    fence: Option<u64>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let Some((name, fence)) = args.name.as_deref().zip(args.fence) else {
        let outside = "this is not inside `fairlock run`; give the NAME and FENCE to check";
        let checked = nest::check_enclosing(connection.connect_timeout);
        return checked.unwrap_or_else(|| Err(Failure::new(exit::BAD_INPUT, outside))).map(|()| 0);
    };
    if pollster::block_on(connection.client()?.is_current(name, fence))? {
        return Ok(0);
    }
    Err(Failure::new(exit::LOST, format!("the grant of {name:?} with the fence {fence} no longer holds")))
}
