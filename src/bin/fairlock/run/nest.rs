//! The inner side of nesting: finding the enclosing runs, and entering the locks that they hold.
//!
//! An entry is an open connection to the supervisor that owns the ticket. That supervisor does not release
//! while the connection is open, and when it hangs up the lock is as good as lost.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::Poll;
use std::time::Duration;

use fairlock::{Client, Mode};
use futures_util::future::select_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::wait::Wanted;
use crate::exit::{self, Failure};
use crate::os::channel::Link;

/// Begins each token. Runs of another version ignore each other, and queue as usual.
const VERSION: &str = "1";

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Do you hold a ticket of this name?
    Holds(String),
    /// Keep your locks until I have gone.
    Enter,
    Check,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Holds(Option<Held>),
    Entered,
    /// An exit code, and what to print.
    Checked(u8, Option<String>),
    Denied,
    /// Unasked: end your job.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub address: String,
    pub id: String,
    pub fence: u64,
    pub slot: Option<u32>,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    Exclusive,
    Shared,
    Slots(u32),
}

impl From<Mode> for Sharing {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Shared => Self::Shared,
            Mode::Slots(slots) => Self::Slots(slots),
            _ => Self::Exclusive,
        }
    }
}

impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("--exclusive"),
            Self::Shared => f.write_str("--shared"),
            Self::Slots(slots) => write!(f, "--slots {slots}"),
        }
    }
}

/// Names one supervisor. It is no secret: each side asks the kernel who the other is.
#[derive(Clone)]
pub struct Token {
    uid: u32,
    pid: i32,
    nonce: u64,
}

impl Token {
    pub fn own() -> Self {
        let (uid, pid) = (rustix::process::geteuid().as_raw(), rustix::process::getpid().as_raw_pid());
        Self { uid, pid, nonce: uuid::Uuid::new_v4().as_u64_pair().1 }
    }

    fn parse(text: &str) -> Option<Self> {
        let [VERSION, uid, pid, nonce] = text.split('.').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            uid: uid.parse().ok()?,
            pid: pid.parse().ok()?,
            nonce: u64::from_str_radix(nonce, 16).ok()?,
        })
    }

    pub fn socket_name(&self) -> String {
        format!("fairlock/{self}")
    }

    /// Once a supervisor has gone, anyone could listen under its name.
    fn connect(&self) -> Option<Link> {
        Link::connect(&self.socket_name())
            .ok()
            .filter(|link| link.channel().peer().is_some_and(|(uid, _)| uid == self.uid))
    }

    /// Asks whether all of that run's grants still hold.
    pub async fn check(&self) -> Result<(), Failure> {
        let reply = match self.connect() {
            Some(link) => ask(&link, &Question::Check).await,
            None => None,
        };
        match reply {
            Some(Reply::Checked(0, _)) => Ok(()),
            Some(Reply::Checked(code, message)) => Err(Failure { code, message }),
            Some(Reply::Denied) => Err(Failure::new(
                exit::DENIED,
                "the enclosing run belongs to another user; give the NAME and FENCE to check",
            )),
            _ => Err(Failure::new(exit::LOST, "the enclosing run has ended, or is out of reach")),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}.{}.{}.{:x}", self.uid, self.pid, self.nonce)
    }
}

async fn ask(link: &Link, question: &Question) -> Option<Reply> {
    link.send(question);
    link.receive().await
}

/// `fairlock check` with no arguments. `None` if no run encloses this process.
pub fn check_enclosing(patience: Duration) -> Option<Result<(), Failure>> {
    let token = Chain::inherited().0.pop()?;
    let silent = || Failure::new(exit::UNREACHABLE, "the enclosing run has not confirmed its grant in time");
    let check =
        async { tokio::time::timeout(patience, token.check()).await.unwrap_or_else(|_| Err(silent())) };
    Some(super::runtime().and_then(|runtime| runtime.block_on(check)))
}

/// The enclosing runs, from the outermost in.
pub struct Chain(Vec<Token>);

impl Chain {
    pub fn inherited() -> Self {
        Self(std::env::var("FAIRLOCK_HELD").unwrap_or_default().split(',').filter_map(Token::parse).collect())
    }

    pub fn pids(&self) -> Vec<i32> {
        self.0.iter().map(|token| token.pid).collect()
    }

    /// The value of `FAIRLOCK_HELD` for a job of this run.
    pub fn with(&self, own: &Token) -> String {
        self.0.iter().chain([own]).map(Token::to_string).collect::<Vec<_>>().join(",")
    }

    /// Enters those of the wanted locks that an enclosing run holds.
    pub async fn enter(
        &self,
        client: &Client,
        wanted: &[Wanted],
        patience: Duration,
    ) -> Result<Entries, Failure> {
        let (mut entries, deadline) =
            (Entries(Vec::new()), Instant::now() + patience.max(Duration::from_millis(400)));
        for token in self.0.iter().rev() {
            let rest = wanted.iter().filter(|wanted| entries.fence_and_slot(&wanted.name).is_none());
            match timeout_at(deadline, Entry::make(token, client, rest.collect())).await {
                Ok(entry) => entries.0.extend(entry?),
                Err(_) => tracing::warn!("an enclosing run does not answer; queueing as usual"),
            }
        }
        Ok(entries)
    }
}

struct Entry {
    token: Token,
    link: Link,
    /// Each lock's name, fence and slot.
    locks: Vec<(String, u64, Option<u32>)>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Closing is not enough: the front has a copy, and may be stopped.
        self.link.hang_up();
    }
}

impl Entry {
    async fn make(token: &Token, client: &Client, wanted: Vec<&Wanted>) -> Result<Option<Self>, Failure> {
        let Some(link) = token.connect() else { return Ok(None) };
        let mut locks = Vec::new();
        for Wanted { name, mode } in wanted {
            match ask(&link, &Question::Holds(name.clone())).await {
                Some(Reply::Holds(Some(held))) if held.is_at(client, name).await? => {
                    locks.push((name.clone(), held.fence, held.slot_for(name, (*mode).into())?));
                }
                Some(Reply::Holds(_)) => {}
                Some(Reply::Denied) if std::env::var("FAIRLOCK_NAME").is_ok_and(|outer| outer == *name) => {
                    tracing::warn!(
                        "the enclosing run of {name:?} is another user's and cannot be entered; if it is \
                         the same lock, this run will wait for it"
                    );
                    return Ok(None);
                }
                _ => {
                    tracing::debug!("an enclosing run has ended or is another user's; queueing as usual");
                    return Ok(None);
                }
            }
        }
        if locks.is_empty() || !matches!(ask(&link, &Question::Enter).await, Some(Reply::Entered)) {
            return Ok(None);
        }
        locks.iter().for_each(|(name, ..)| tracing::debug!("entered {name:?}, which an enclosing run holds"));
        Ok(Some(Self { token: token.clone(), link, locks }))
    }
}

impl Held {
    /// Two spellings of an address, such as other members of one cluster, can lead to the same ticket.
    async fn is_at(&self, client: &Client, name: &str) -> fairlock::Result<bool> {
        let is_it =
            |ticket: &fairlock::TicketInfo| ticket.id() == self.id && ticket.fence() == Some(self.fence);
        Ok(self.address == client.address() || client.queue(name).await?.iter().any(is_it))
    }

    /// Fails if more is wanted than is held: the wait would be for our own enclosing run.
    fn slot_for(&self, name: &str, wanted: Sharing) -> Result<Option<u32>, Failure> {
        match (self.sharing, wanted) {
            (Sharing::Exclusive, Sharing::Slots(_)) => Ok(Some(0)),
            (held, _) if held == Sharing::Exclusive || held == wanted => Ok(self.slot),
            (held, _) => Err(Failure::new(
                exit::CONFLICT,
                format!(
                    "an enclosing run holds {name:?} with {held}, so {wanted} would wait for ever; use \
                     the same option in both, or make the outer one exclusive"
                ),
            )),
        }
    }
}

pub struct Entries(Vec<Entry>);

/// What an enclosing run can demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Leave,
    Kill,
}

impl Order {
    fn of(reply: Option<Reply>) -> Self {
        if matches!(reply, Some(Reply::Leave)) { Self::Leave } else { Self::Kill }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Leave => "the enclosing run is ending",
            Self::Kill => "the enclosing run no longer holds the lock",
        }
    }
}

impl Entries {
    pub fn fence_and_slot(&self, name: &str) -> Option<(u64, Option<u32>)> {
        let mut locks = self.0.iter().flat_map(|entry| &entry.locks);
        locks.find(|(entered, ..)| entered == name).map(|&(_, fence, slot)| (fence, slot))
    }

    /// If we are killed, the entries last for as long as any copy of these is open.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|entry| entry.link.as_fd())
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.0.iter().map(|entry| &entry.token)
    }

    /// Cancel safe.
    pub async fn order(&self) -> Order {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        Order::of(select_all(self.0.iter().map(|entry| Box::pin(entry.link.receive()))).await.0)
    }

    /// Fails if an order has come.
    pub fn check(&self) -> Result<(), Failure> {
        self.0.iter().try_for_each(|entry| match entry.link.try_receive() {
            Poll::Ready(reply) => Err(Failure::new(exit::LOST, Order::of(reply).reason())),
            Poll::Pending => Ok(()),
        })
    }
}
