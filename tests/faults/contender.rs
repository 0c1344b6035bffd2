//! A process that contends for locks through the public API, with all its tasks on one client.
//!
//! It is a careless holder on purpose: it writes without asking whether it still holds, so that only the
//! gate stands between a stale fence and the resource.

use std::path::PathBuf;
use std::time::Duration;

use fairlock::{Acquire, Client, Error, ErrorKind, FenceGate, Guard};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::history::{Event, History, Mode, Recorder, SLOTS, Step, Turn, now};
use super::{check, holds};
use crate::support;

/// The test binary becomes a contender when it runs the test [`ENTRY`] with a [`Part`] in this variable.
pub const PART: &str = "FAIRLOCK_FAULT_CONTENDER";
pub const ENTRY: &str = "faults::contender::records_a_history_that_the_checker_accepts";

const SAMPLE_PERIOD: Duration = Duration::from_millis(40);
/// A process that is stopped inside the gate keeps it locked, which must not look like a stuck queue.
const GATE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub contender: usize,
    pub url: String,
    /// The default if none.
    pub ttl: Option<Duration>,
    /// The lock that each task takes over and over, and how.
    pub tasks: Vec<(String, Mode)>,
    pub directory: PathBuf,
    pub seed: u64,
}

/// The lock whose tasks hold it briefly and never rest, which is when the fast paths are taken.
pub const BUSY: &str = "busy";

/// What the test wants now. Each line of standard input replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Contend,
    /// This task keeps its next guard for as long as the order stands.
    Linger(usize),
    Finish,
}

#[test]
fn records_a_history_that_the_checker_accepts() {
    let (orders, order) = watch::channel(Order::Contend);
    if let Ok(part) = std::env::var(PART) {
        std::thread::spawn(move || {
            for line in std::io::stdin().lines() {
                orders.send_replace(serde_json::from_str(&line.unwrap()).unwrap());
            }
            std::process::exit(0);
        });
        let _session = play(&serde_json::from_str(&part).unwrap(), &order);
        loop {
            std::thread::park();
        }
    }

    let directory = support::scratch_dir();
    let modes = [Mode::Mutex, Mode::Write, Mode::Read, Mode::Read, Mode::Slot, Mode::Slot, Mode::Slot];
    let part = Part {
        contender: 0,
        url: "mem://contender".into(),
        ttl: None,
        tasks: modes.map(|mode| ("all".into(), mode)).into(),
        directory: directory.path().into(),
        seed: 1,
    };
    let mut history = History::follow(directory.path());
    let playing = std::thread::spawn(move || play(&part, &order));
    support::eventually("a grant for every task", || {
        let holds = holds::gather(history.since(0.0));
        (0..modes.len()).all(|task| holds.iter().any(|hold| hold.turn.task == task && hold.valid.is_some()))
    });
    orders.send_replace(Order::Finish);
    let client = playing.join().unwrap();
    support::eventually("an empty queue", || pollster::block_on(client.queue("all")).unwrap().is_empty());
    Recorder::create(directory.path(), "test").record(Event::Left { lock: "all".into(), tickets: vec![] });
    assert_eq!(check::violations(history.since(0.0)), []);
}

fn play(part: &Part, order: &watch::Receiver<Order>) -> Client {
    let recorder = Recorder::create(&part.directory, &format!("contender-{}", part.contender));
    tracing_to_stderr();
    let builder = Client::builder(&part.url);
    let client = if let Some(ttl) = part.ttl { builder.ttl(ttl) } else { builder }.build().unwrap();
    let tasks = part.tasks.iter().enumerate().map(|(task, (lock, mode))| {
        let turn = Turn { contender: part.contender, task, number: 0 };
        let random = fastrand::Rng::with_seed(part.seed.wrapping_add(task as u64));
        Task { part, client: &client, recorder: &recorder, order, lock, mode: *mode, turn, random }.run()
    });
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(join_all(tasks));
    recorder.record(Event::Finished { contender: part.contender });
    client
}

/// The library's events, on the history's clock, for whoever has to explain a failure.
fn tracing_to_stderr() {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::fmt::format::Writer;
    use tracing_subscriber::prelude::*;

    if std::env::var_os(PART).is_some() {
        let clock: fn(&mut Writer<'_>) -> std::fmt::Result = |line| write!(line, "{:.6}", now());
        let layer =
            tracing_subscriber::fmt::layer().with_ansi(false).with_timer(clock).with_writer(std::io::stderr);
        let ours = Targets::new().with_target("fairlock", LevelFilter::DEBUG);
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
}

struct Task<'a> {
    part: &'a Part,
    client: &'a Client,
    recorder: &'a Recorder,
    order: &'a watch::Receiver<Order>,
    lock: &'a str,
    mode: Mode,
    turn: Turn,
    random: fastrand::Rng,
}

impl Task<'_> {
    async fn run(mut self) {
        while *self.order.borrow() != Order::Finish {
            self.turn.number += 1;
            if let Err(error) = self.take_turn().await {
                self.note_error(&error);
            }
            // Mostly a rest, to spare the processor; sometimes straight back, which must not overtake.
            if self.random.u8(..4) > 0 && self.lock != BUSY {
                sleep(self.millis(0..300)).await;
            }
        }
    }

    async fn take_turn(&mut self) -> fairlock::Result<()> {
        let mut request = self.request()?;
        if self.random.u8(..8) == 0 {
            request = request.timeout(self.millis(0..200));
        }
        self.note(Step::Asked { lock: self.lock.into(), mode: self.mode });
        let ticket = request.enqueue().await?;
        self.note(Step::Made { id: ticket.id() });
        let mut guard = ticket.await?;
        let (id, sequence, fence, slot) = (guard.id().into(), guard.sequence(), guard.fence(), guard.slot());
        self.note(Step::Granted { id, sequence, fence, slot });
        while let Some(regained) = self.hold(&guard).await {
            self.note(Step::Regained);
            guard = regained;
        }
        self.note(Step::Releasing);
        let released = guard.release().await;
        let broken = released.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost);
        self.note(Step::Released { unbroken: !broken });
        if broken { Ok(()) } else { released }
    }

    fn request(&self) -> fairlock::Result<Acquire> {
        Ok(match self.mode {
            Mode::Mutex => self.client.mutex(self.lock)?.lock(),
            Mode::Write => self.client.rwlock(self.lock)?.write(),
            Mode::Read => self.client.rwlock(self.lock)?.read(),
            Mode::Slot => self.client.semaphore(self.lock, SLOTS)?.acquire(),
        })
    }

    /// A lingering holder that is lost asks for its hold back, as `run --pause` does.
    async fn hold(&mut self, guard: &Guard) -> Option<Guard> {
        let is_brief = self.lock == BUSY && self.random.u8(..6) > 0;
        let end = Instant::now() + if is_brief { Duration::ZERO } else { self.millis(0..80) };
        let lingers = self.must_linger();
        let work = async {
            self.sample(guard);
            self.write(guard).await;
            if lingers {
                self.note(Step::Lingering);
            }
            while Instant::now() < end || (lingers && self.must_linger()) {
                // Looking at the guard finds a loss too. Near the deadline, leave that to `lost()`.
                let near = self.sample(guard).is_some_and(|left| left < 2 * SAMPLE_PERIOD);
                sleep(if near { Duration::from_secs(1) } else { SAMPLE_PERIOD }).await;
            }
            self.sample(guard);
        };
        let lost = async {
            self.note(Step::Lost { why: guard.lost().await.to_string() });
        };
        tokio::select! {
            biased;
            () = lost => {}
            () = work => return None,
        }
        if lingers {
            // The loss may have come before the first note of this.
            self.note(Step::Lingering);
        }
        let mut refused = self.write(guard).await;
        while lingers && self.must_linger() {
            if let (Ok(regained), ()) =
                tokio::join!(guard.regain(4 * SAMPLE_PERIOD), sleep(4 * SAMPLE_PERIOD))
            {
                return Some(regained);
            }
            self.sample(guard);
            refused = refused || self.write(guard).await;
        }
        None
    }

    fn must_linger(&self) -> bool {
        *self.order.borrow() == Order::Linger(self.turn.task)
    }

    /// Records that the guard is valid, if it is, and gives the lease left.
    fn sample(&self, guard: &Guard) -> Option<Duration> {
        let (at, left) = (now(), guard.lease_left());
        if !guard.is_lost() {
            let valid = Step::Valid { left: left.map(|left| left.as_secs_f64()) };
            self.recorder.record_at(at, Event::Step(self.turn, valid));
        }
        left
    }

    /// Whether the gate refused the write.
    async fn write(&self, guard: &Guard) -> bool {
        if self.mode == Mode::Read {
            return false;
        }
        let slot = guard.slot().map(|slot| format!("-{slot}")).unwrap_or_default();
        let gate = FenceGate::new(self.part.directory.join(format!("{}{slot}.gate", self.lock)));
        match timeout(GATE_PATIENCE, gate.admit(guard.fence())).await {
            Ok(Ok(_admission)) => self.note(Step::Admitted),
            Ok(Err(error)) if error.kind() == ErrorKind::Stale => {
                self.note(Step::Refused);
                return true;
            }
            Ok(Err(error)) => self.note_error(&error),
            Err(_) => {}
        }
        false
    }

    fn note(&self, step: Step) {
        self.recorder.record(Event::Step(self.turn, step));
    }

    fn note_error(&self, error: &Error) {
        let why = format!("{error:?}");
        let excused = matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unreachable);
        self.note(if excused { Step::GaveUp { why } } else { Step::Failed { why } });
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }
}
