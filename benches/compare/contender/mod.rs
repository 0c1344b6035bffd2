//! This program as a driver, for the contestants that are written in Rust. All that are async share one loop.

mod blocking;
mod crowd;
mod local;
mod postgres;
mod zookeeper;

use std::error::Error;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;

use crate::driver::Program;
use crate::machine::{cores, now};
use crate::stage::{Lock, root_of};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The ticket of a lock that has no queue.
const NO_TICKET: i64 = -1;

trait Contender: Send + 'static {
    /// Waits for the lock, and gives the ticket's number.
    fn acquire(&mut self) -> impl Future<Output = Result<i64>> + Send;

    fn release(&mut self) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Default)]
struct Shared {
    running: watch::Sender<bool>,
    finishing: AtomicBool,
    pace: OnceLock<(u64, u64)>,
    grants: Mutex<Vec<[i64; 5]>>,
}

/// The words of an `open` command.
struct Order {
    address: String,
    path: String,
    sessions: usize,
    contenders: usize,
    first: usize,
    ttl: Duration,
}

/// Obeys commands, for one `open`, until its input ends.
pub fn serve(program: Program) {
    // A contender that failed in silence would only look slow.
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("the {program:?} driver {panic}");
        std::process::exit(1);
    }));
    let commands = || std::io::stdin().lines().map_while(std::io::Result::ok);
    let served = match program {
        Program::Blocking => blocking::main(),
        Program::Crowd => crowd::serve(commands()),
        _ => obey(program, commands()),
    };
    served.expect("obey a command");
}

fn obey(program: Program, mut commands: impl Iterator<Item = String>) -> Result<()> {
    let line = commands.next().ok_or("no command")?;
    let ["open", address, path, sessions, contenders, first, ttl] = line.split('\t').collect::<Vec<_>>()[..]
    else {
        return Err(format!("expected open, not {line:?}").into());
    };
    let order = Order {
        address: address.into(),
        path: path.into(),
        sessions: sessions.parse()?,
        contenders: contenders.parse()?,
        first: first.parse()?,
        ttl: Duration::from_secs(ttl.parse()?),
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(cores().min(order.sessions)).enable_all().build()?;
    let shared = Arc::new(Shared::default());
    let mut team =
        Team { shared: shared.clone(), first: order.first, tasks: Vec::new(), clients: Vec::new() };
    runtime.block_on(team.open(program, &order))?;
    println!("ok");

    for command in commands {
        match command.split('\t').collect::<Vec<_>>()[..] {
            ["go" | "pause"] => drop(shared.running.send_replace(command == "go")),
            ["pace", work, rest] => drop(shared.pace.set((work.parse()?, rest.parse()?))),
            ["finish"] => shared.finishing.store(true, Ordering::Relaxed),
            ["close"] => runtime.block_on(team.close())?,
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        let grants = std::mem::take(&mut *shared.grants.lock().unwrap());
        let mut output = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        for [contender, asked, granted, released, ticket] in grants {
            writeln!(output, "{contender} {asked} {granted} {released} {ticket}")?;
        }
        writeln!(output, "ok")?;
        output.flush()?;
    }
    Ok(())
}

/// A client whose session is to be ended, lest it expire during someone else's turn.
enum Client {
    Fairlock(fairlock::Client),
    ZooKeeper(zookeeper_client::Client),
}

struct Team {
    shared: Arc<Shared>,
    first: usize,
    tasks: Vec<tokio::task::JoinHandle<()>>,
    clients: Vec<Client>,
}

impl Team {
    async fn open(&mut self, program: Program, order: &Order) -> Result<()> {
        match program {
            Program::Flock => self.start(local::Flock::open(&order.path)?),
            Program::PipeRing => self.start(local::Ring::join(&order.path, order.first)?),
            Program::AdvisoryLock | Program::PostgresCommits => {
                for _ in 0..order.contenders {
                    self.start(postgres::Statements::prepare(program, &order.address, &order.path).await?);
                }
            }
            Program::Fairlock => {
                let url = format!("{}{}", order.address, root_of(&order.path)).replace("schema=/", "schema=");
                let connect = |_| fairlock::Client::builder(&url).ttl(order.ttl).connect();
                let clients = try_join_all((0..order.sessions).map(connect)).await?;
                for client in clients.iter().cycle().take(order.contenders) {
                    let mutex = client.mutex(Lock::NAME)?;
                    self.start(Fairlock { mutex, guard: None, on_zookeeper: url.starts_with("zk:") });
                }
                self.clients.extend(clients.into_iter().map(Client::Fairlock));
            }
            _ => {
                let connector = || zookeeper_client::Client::connector().with_session_timeout(order.ttl);
                let connect = |_| connector().connect(&order.address);
                let clients = try_join_all((0..order.sessions).map(connect)).await?;
                for client in clients.iter().cycle().take(order.contenders) {
                    self.start(zookeeper::Recipe::new(program, client.clone(), order.path.clone()));
                }
                self.clients.extend(clients.into_iter().map(Client::ZooKeeper));
            }
        }
        Ok(())
    }

    fn start(&mut self, contender: impl Contender) {
        let (number, shared) = ((self.first + self.tasks.len()) as i64, self.shared.clone());
        self.tasks
            .push(tokio::spawn(async move { contend(number, contender, &shared).await.expect("contend") }));
    }

    async fn close(&mut self) -> Result<()> {
        try_join_all(self.tasks.drain(..)).await?;
        let close = async |client| match client {
            Client::Fairlock(client) => client.close().await,
            Client::ZooKeeper(client) => {
                let mut state = client.state_watcher();
                drop(client);
                while !state.changed().await.is_terminated() {}
                Ok(())
            }
        };
        try_join_all(self.clients.drain(..).map(close)).await?;
        Ok(())
    }
}

async fn contend(number: i64, mut contender: impl Contender, shared: &Shared) -> Result<()> {
    let mut running = shared.running.subscribe();
    loop {
        let asked = now();
        let ticket = contender.acquire().await?;
        let granted = now();
        if !*running.borrow() {
            running.wait_for(|&running| running).await?;
        }
        if let Some(&(work, _)) = shared.pace.get() {
            // Tokio's timer would add up to a millisecond.
            tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(work)));
        }
        shared.grants.lock().unwrap().push([number, asked, granted, now(), ticket]);
        contender.release().await?;
        if let Some(&(_, rest)) = shared.pace.get() {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=rest))).await;
        }
        if shared.finishing.load(Ordering::Relaxed) {
            return Ok(());
        }
    }
}

struct Fairlock {
    mutex: fairlock::Mutex,
    guard: Option<fairlock::Guard>,
    /// There the sequence number compares with other clients' tickets. Elsewhere it may start again.
    on_zookeeper: bool,
}

impl Contender for Fairlock {
    async fn acquire(&mut self) -> Result<i64> {
        let guard = self.guard.insert(self.mutex.lock().await?);
        Ok(if self.on_zookeeper { guard.sequence() } else { guard.fence() }.try_into()?)
    }

    async fn release(&mut self) -> Result<()> {
        Ok(self.guard.take().ok_or("not held")?.release().await?)
    }
}
