//! A driver for one contender on a directory, which waits by the blocking API.
//!
//! It uses nothing else of the benchmark, since `scripts/released.sh` also builds it with the last release.

use std::error::Error;
use std::io::{BufWriter, Write};
use std::sync::{Arc, Condvar, Mutex};

use fairlock::blocking::Client;
use rustix::time::{ClockId, clock_gettime};

#[derive(Default)]
struct State {
    is_running: bool,
    is_finishing: bool,
    grants: Vec<[i64; 4]>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

/// Obeys the commands for one `open`.
pub fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut commands = std::io::stdin().lines().map_while(Result::ok);
    let line = commands.next().ok_or("no command")?;
    let ["open", "", path, "1", "1", number, _] = line.split('\t').collect::<Vec<_>>()[..] else {
        return Err(format!("expected to open one contender on a directory, not {line:?}").into());
    };
    let (directory, name) = path.rsplit_once('/').ok_or("no directory")?;
    let client = Client::connect(directory)?;
    let mutex = client.mutex(name)?;
    let shared = Arc::new(Shared::default());
    let theirs = shared.clone();
    let mut contender = Some(std::thread::spawn(move || contend(&mutex, &theirs)));
    println!("ok");

    for command in commands {
        match &*command {
            "go" | "pause" => shared.state.lock().unwrap().is_running = command == "go",
            "finish" => shared.state.lock().unwrap().is_finishing = true,
            "close" => {
                contender.take().ok_or("closed twice")?.join().map_err(|_| "the contender failed")??;
                client.close()?;
            }
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        shared.resumed.notify_one();
        let grants = std::mem::take(&mut shared.state.lock().unwrap().grants);
        let mut output = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        for [asked, granted, released, ticket] in grants {
            writeln!(output, "{number} {asked} {granted} {released} {ticket}")?;
        }
        writeln!(output, "ok")?;
        output.flush()?;
    }
    Ok(())
}

fn contend(mutex: &fairlock::blocking::Mutex, shared: &Shared) -> fairlock::Result<()> {
    loop {
        let asked = now();
        let guard = mutex.lock().wait()?;
        let granted = now();
        let mut state =
            shared.resumed.wait_while(shared.state.lock().unwrap(), |state| !state.is_running).unwrap();
        state.grants.push([asked, granted, now(), guard.fence().cast_signed()]);
        let is_finishing = state.is_finishing;
        drop(state);
        guard.release()?;
        if is_finishing {
            return Ok(());
        }
    }
}

fn now() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
