//! `fairlock status`.

mod files;
mod json;
mod lock;
mod prometheus;
mod table;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use fairlock::{Client, ErrorKind};

use self::lock::Lock;
use crate::aside::{self, Listed};
use crate::connection::Connection;
use crate::exit::{self, Failure};
use crate::hold::pleas;
use crate::os::keys::QuitKey;
use crate::records;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// Show who holds a lock and who waits, in order
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock status                   every lock that is in use
  fairlock status deploy --watch    follow one queue
  fairlock status deploy --json | jq '.locks[0].tickets | length'")]
pub struct Args {
    /// The lock, or a file that `fairlock flock` waits for; by default, every lock that has a ticket
    name: Option<String>,

    /// Take in the names under NAME, such as deploy/api under deploy
    #[arg(short, long)]
    recursive: bool,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,

    /// Print gauges in the text format of Prometheus; a store that cannot be read gives fairlock_up 0
    #[arg(long, conflicts_with_all = ["json", "watch"])]
    prometheus: bool,

    /// Keep looking: redraw a terminal until Ctrl-C or on Linux q, or print again after each change
    #[arg(long)]
    watch: bool,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    if args.prometheus {
        return exit::print(metrics(connection, args)?).map(|()| 0);
    }
    let redraw = args.watch && !args.json && std::io::stdout().is_terminal();
    let _quit = if redraw { QuitKey::listen() } else { None };
    let client = connection.client()?;
    let mut shown = None;
    loop {
        match pollster::block_on(read(&client, args)) {
            Ok(locks) if shown.as_ref() == Some(&locks) && !redraw => {}
            Ok(locks) => {
                exit::print(match args {
                    Args { json: true, .. } => json::render(client.address(), &locks),
                    _ if redraw => table::render(client.address(), args.name.as_deref(), &locks).redrawn(),
                    _ => table::render(client.address(), args.name.as_deref(), &locks).painted(),
                })?;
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

/// That the store cannot be read is a measurement too, which a failure would keep from the collector.
fn metrics(connection: &Connection, args: &Args) -> Result<String, Failure> {
    let client = connection.builder().build()?;
    if let Err(slip) = connection.check(&client) {
        tracing::warn!("{}", slip.message.unwrap_or_default());
    }
    let cause = match pollster::block_on(connection.missing_store(&client)) {
        Ok(None) => match pollster::block_on(measure(&client, args)) {
            Ok(gauges) => return Ok(gauges),
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error.into()),
            Err(error) => error.to_string(),
        },
        Ok(Some(missing)) => missing,
        Err(error) => error.to_string(),
    };
    tracing::warn!("{cause}");
    Ok(prometheus::up(false))
}

async fn measure(client: &Client, args: &Args) -> fairlock::Result<String> {
    let locks = read(client, args).await?;
    let names = recorded_names(client, args).await?;
    Ok(prometheus::render(&locks, &records::summarise(client, &names).await?))
}

async fn recorded_names(client: &Client, args: &Args) -> fairlock::Result<Vec<String>> {
    let Some(name) = &args.name else { return client.recorded_names().await };
    // The word may be a file's path and no name.
    let Ok(top) = client.mutex(name) else { return Ok(Vec::new()) };
    if !args.recursive {
        return Ok(vec![top.name().into()]);
    }
    let mut names = client.recorded_names().await?;
    names.retain(|name| {
        name.strip_prefix(top.name()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    });
    Ok(names)
}

async fn read(client: &Client, args: &Args) -> fairlock::Result<Vec<Lock>> {
    let Some(file) = files::named(client, args.name.as_deref()).await? else {
        return Ok(read_names(client, args).await?.into_iter().map(files::under_its_path).collect());
    };
    // The word may be a lock's name as well.
    match read_names(client, args).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(file),
        Ok(locks) if file.iter().any(|lock| !lock.tickets.is_empty()) => {
            Ok(locks.into_iter().filter(|lock| !lock.tickets.is_empty()).chain(file).collect())
        }
        // That the name is free says nothing of the file.
        Ok(locks)
            if !args.json && !args.prometheus && args.name.iter().any(|name| Path::new(name).is_file()) =>
        {
            Ok(locks.into_iter().chain(file).collect())
        }
        locks => locks,
    }
}

async fn read_names(client: &Client, args: &Args) -> fairlock::Result<Vec<Lock>> {
    let name = args.name.as_deref().map(|name| client.mutex(name)).transpose()?;
    let (name, mut locks) = (name.as_ref().map(|mutex| mutex.name()), BTreeMap::new());
    match name {
        Some(name) if !args.recursive => drop(locks.insert(name.into(), aside::list(client, name).await?)),
        // A lock's name sorts before that of those who are aside from it.
        _ => {
            for (found, queue) in client.queues(name).await? {
                if pleas::is_releasers_name(&found) {
                    continue;
                }
                let lock = aside::lock_of(&found);
                let listed = queue.into_iter().map(|info| Listed { info, is_aside: lock != found });
                locks.entry(lock.to_owned()).or_default().extend(listed);
            }
        }
    }
    let lock = |(name, mut tickets): (String, Vec<Listed>)| {
        // A run that is aside comes back to the queue for a moment now and then.
        let owner = |ticket: &Listed| (ticket.info.host().map(String::from), ticket.info.pid());
        let aside: Vec<_> = tickets.iter().filter(|ticket| ticket.is_aside).map(owner).collect();
        tickets.retain(|ticket| ticket.is_aside || !aside.contains(&owner(ticket)));
        Lock { name, tickets, queue: None }
    };
    Ok(locks.into_iter().map(lock).collect())
}
