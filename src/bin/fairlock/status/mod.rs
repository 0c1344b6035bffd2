//! `fairlock status`.

mod json;
mod table;

use std::io::IsTerminal;
use std::time::Duration;

use fairlock::blocking::Client;
use fairlock::{ErrorKind, TicketInfo};

use crate::args::Connection;
use crate::exit::{self, Failure};
use crate::text;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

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
    tickets: Vec<TicketInfo>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let client = connection.client()?;
    let redraw = args.watch && !args.json && std::io::stdout().is_terminal();
    let mut shown = None;
    loop {
        match read(&client, args.name.as_deref()) {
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

fn read(client: &Client, name: Option<&str>) -> fairlock::Result<Vec<Lock>> {
    let names = match name {
        Some(name) => vec![client.mutex(name)?.name().to_owned()],
        None => client.names()?,
    };
    let read = |name: String| Ok(Lock { tickets: client.queue(&name)?, name });
    let mut locks = names.into_iter().map(read).collect::<fairlock::Result<Vec<_>>>()?;
    locks.retain(|lock| name.is_some() || !lock.tickets.is_empty());
    Ok(locks)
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
