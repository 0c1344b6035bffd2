//! `fairlock status`.

mod json;
mod table;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use fairlock::{Client, ErrorKind};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::args::Connection;
use crate::aside::{self, Listed};
use crate::exit::{self, Failure};
use crate::text;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How many queues are read at once.
const OVERLAP: usize = 128;

/// Show who holds a lock and who waits, in order
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock status                   every lock that is in use
  fairlock status deploy --watch    follow one queue
  fairlock status deploy --json | jq '.locks[0].tickets | length'")]
pub struct Args {
    /// The lock; by default, every lock that has a ticket
    name: Option<String>,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,

    /// Keep looking: redraw a terminal, or print again after each change
    #[arg(long)]
    watch: bool,
}

#[derive(PartialEq)]
struct Lock {
    name: String,
    tickets: Vec<Listed>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let client = connection.client()?;
    let redraw = args.watch && !args.json && std::io::stdout().is_terminal();
    let mut shown = None;
    loop {
        match pollster::block_on(read(&client, args.name.as_deref())) {
            Ok(locks) if shown.as_ref() == Some(&locks) && !redraw => {}
            Ok(locks) => {
                let render = if args.json { json::render } else { table::render };
                let output = render(client.address(), &locks);
                exit::print(if redraw { screen(&output) } else { output })?;
                shown = Some(locks);
            }
            // A watch is most wanted while the service is in trouble.
            Err(error) if shown.is_some() && error.kind() == ErrorKind::Unreachable => {
                tracing::warn!("{error}")
            }
            Err(error) => return Err(error.into()),
        }
        if !args.watch {
            return Ok(0);
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

async fn read(client: &Client, name: Option<&str>) -> fairlock::Result<Vec<Lock>> {
    let names: BTreeSet<String> = match name {
        Some(name) => [client.mutex(name)?.name().into()].into(),
        None => client.names().await?.into_iter().collect(),
    };
    let locks: BTreeSet<_> =
        names.iter().map(|found| if name.is_some() { found } else { aside::lock_of(found) }).collect();
    let read = async |lock: &str| {
        let mut tickets = if name.is_some() || names.contains(&aside::name_for(lock)) {
            aside::list(client, lock).await?
        } else {
            client.queue(lock).await?.into_iter().map(|info| Listed { info, is_aside: false }).collect()
        };
        // A run that is aside comes back to the queue for a moment now and then.
        let owner = |ticket: &Listed| (ticket.info.host().map(String::from), ticket.info.pid());
        let aside: Vec<_> = tickets.iter().filter(|ticket| ticket.is_aside).map(owner).collect();
        tickets.retain(|ticket| ticket.is_aside || !aside.contains(&owner(ticket)));
        Ok(Lock { name: lock.into(), tickets })
    };
    let locks = stream::iter(locks).map(read).buffered(OVERLAP);
    locks
        .try_filter(|lock| std::future::ready(name.is_some() || !lock.tickets.is_empty()))
        .try_collect()
        .await
}

/// `output`, cut to the terminal and drawn over what is there, so that nothing flickers or scrolls.
fn screen(output: &str) -> String {
    let size = rustix::termios::tcgetwinsize(std::io::stdout())
        .ok()
        .filter(|size| size.ws_row > 2 && size.ws_col > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (usize::from(size.ws_row), usize::from(size.ws_col)));
    let mut lines: Vec<_> = output.lines().map(|line| text::fit(line, columns - 1)).collect();
    if lines.len() >= rows {
        let hidden = lines.split_off(rows - 2).len();
        lines.push(format!("… and {hidden} more lines"));
    }
    format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))
}
