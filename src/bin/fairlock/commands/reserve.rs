//! `fairlock reserve`. It has no job, and so no supervisor.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fairlock::{Client, Reservation};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use crate::connection::{self, Connection};
use crate::exit::{self, Exit, Failure};
use crate::hold::draw::{self, Draw};
use crate::hold::live::Line;
use crate::hold::nest::enter;
use crate::hold::options;
use crate::hold::refusal::{FAREWELL, Refusal};
use crate::hold::sharing::{self, Want, Wanted};
use crate::os::ending;
use crate::os::interrupts::Interrupts;
use crate::os::screen::Screen;
use crate::{duration, log};

/// Between two looks for the live line.
const REFRESH: Duration = Duration::from_millis(700);

static SCREEN: Mutex<Screen> = Mutex::new(Screen::new());

/// Wait for a lock, and leave it taken with no process: a freeze, or a broken GPU
///
/// The reservation stands through reboots and outages, until `fairlock release NAME TICKET` or `fairlock revoke`. Jobs
/// wait behind it as behind any holder, and are told who made it and why.
///
/// It prints FAIRLOCK_TICKET=ID, and FAIRLOCK_SLOT=MEMBERS too if it had a choice of members.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock reserve deploy --label 'no deploys until Monday'
  fairlock reserve gpu --pool 2 --label 'ECC errors'")]
pub struct Args {
    /// The lock
    name: String,

    /// Why it is reserved, for those who will wait behind it
    #[arg(long, value_name = "TEXT")]
    label: String,

    #[command(flatten)]
    draw: Draw,

    /// Do not wait: exit 75 if the lock is busy
    #[arg(short, long, conflicts_with = "timeout", help_heading = "Waiting")]
    nonblock: bool,

    /// Wait at most DUR, connecting included; then exit 75
    #[arg(short = 'w', long, alias = "wait", value_name = "DUR", help_heading = "Waiting")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    options::check_name(&args.name, &[])?;
    log::divert(|message| screen().say(message));
    let exit = match connection::runtime()?.block_on(reserve(connection, args)) {
        Ok(()) => Exit::Code(0),
        Err(Refusal::CalledOff(exit)) => exit,
        Err(Refusal::Failed(failure)) => Exit::Code(failure.report()),
    };
    fairlock::prepare_to_exit();
    screen().finish();
    ending::end(exit)
}

fn screen() -> MutexGuard<'static, Screen> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn reserve(connection: &Connection, args: &Args) -> Result<(), Refusal> {
    let began = Instant::now();
    let interrupts = Interrupts::catch().map_err(|error| Failure::io("catch signals", error))?;
    let limit = args.timeout.filter(|limit| !limit.is_zero()).unwrap_or(connection.connect_timeout);
    let client = tokio::select! {
        exit = interrupts.next() => return Err(Refusal::CalledOff(exit)),
        client = connection.build_within(connection.builder(), limit.max(FAREWELL / 2)) => client?,
    };
    let wanted = Wanted {
        name: client.mutex(&args.name)?.name().into(),
        want: args.draw.want().unwrap_or(Want::Exclusive),
    };
    let made = tokio::select! {
        biased;
        exit = interrupts.next() => Err(Refusal::CalledOff(exit)),
        made = wait(connection, &client, args, &wanted, began) => made.map_err(Refusal::Failed),
    };
    screen().erase_line();
    let told = match made {
        Ok(reservation) => hand_over(&client, &reservation, &wanted).await.map_err(Refusal::Failed),
        Err(refusal) => Err(refusal),
    };
    // This takes back a reservation that was made as we gave up.
    let is_silent = matches!(&told, Err(Refusal::Failed(failure)) if failure.code == exit::UNREACHABLE);
    let patience = if is_silent { FAREWELL / 4 } else { connection.connect_timeout };
    tokio::select! {
        _ = timeout(patience, client.close()) => {}
        // By then the library has named any ticket that is in doubt.
        _ = sleep(FAREWELL).then(|()| interrupts.next()) => {}
    }
    told
}

async fn wait(
    connection: &Connection,
    client: &Client,
    args: &Args,
    wanted: &Wanted,
    began: Instant,
) -> Result<Reservation, Failure> {
    connection.check(client)?;
    draw::check(client, wanted)?;
    if enter::is_held_around(client, &wanted.name, connection.connect_timeout).await? {
        let message = format!(
            "an enclosing run holds {:?}, so this could wait for ever; reserve it from outside that run, or unset \
             FAIRLOCK_HELD to wait all the same",
            wanted.name
        );
        return Err(Failure::new(exit::CONFLICT, message));
    }
    let mut request = wanted.request(client)?.label(&args.label);
    if let Some(limit) = if args.nonblock { Some(Duration::ZERO) } else { args.timeout } {
        request = request.timeout(sharing::time_left(limit, began));
    }
    let is_behind_sibling = Cell::new(false);
    let line = Line::new(client, std::slice::from_ref(wanted), std::process::id(), &is_behind_sibling);
    let made = tokio::select! {
        biased;
        made = request.reserve() => made.map_err(Failure::from),
        never = keep_showing(&line, began), if Screen::can_show_line() => match never {},
    };
    match made {
        Err(busy) if busy.code == exit::BUSY => Err(line.name_holder(busy).await),
        made => made,
    }
}

async fn keep_showing(line: &Line<'_>, began: Instant) -> Infallible {
    loop {
        sleep(REFRESH).await;
        if Screen::is_ours() {
            let (forms, details) = line.compose(began).await;
            screen().show_line(&forms, &details);
        }
    }
}

/// One that its maker cannot be told of is lifted again.
async fn hand_over(client: &Client, reservation: &Reservation, wanted: &Wanted) -> Result<(), Failure> {
    let mut lines = format!("FAIRLOCK_TICKET={}\n", reservation.id());
    if wanted.want.draw().is_some_and(|(list, take)| take < list.len()) {
        lines += &format!("FAIRLOCK_SLOT={}\n", reservation.members().join(","));
    }
    let Err(error) = std::io::stdout().write_all(lines.as_bytes()) else { return Ok(()) };
    client.lift(reservation.name(), reservation.id()).await?;
    Err(Failure::io("write the ticket to standard output, so nothing is reserved", error))
}
