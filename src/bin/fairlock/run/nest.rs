//! The inner side of nesting: finding the enclosing runs, and entering the locks that they hold.
//!
//! An entry is an open connection to the supervisor that owns the ticket. That supervisor does not release
//! while the connection is open, and when it hangs up the lock is as good as lost.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::Poll;
use std::time::Duration;

use fairlock::Client;
use futures_util::future::select_all;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::sharing::{Held, Wanted};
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
    /// Only for a keeper, which answers as to a check, once the lock is free.
    Release,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// With the descriptor that keeps a local ticket standing, should its owner be killed.
    Holds(Option<Held>),
    Entered,
    /// An exit code, and what to print.
    Checked(u8, Option<String>),
    Denied,
    /// End your job, or start none.
    Leave,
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

    async fn ask(&self, question: &Question) -> Option<Reply> {
        ask(&self.connect()?, question).await
    }

    /// Has a keeper end its hold. `None` if it cannot be asked.
    pub async fn release(&self) -> Option<Result<(), Failure>> {
        let Reply::Checked(code, message) = self.ask(&Question::Release).await? else { return None };
        Some(if code == 0 { Ok(()) } else { Err(Failure { code, message }) })
    }

    /// Asks whether all of that run's grants still hold.
    pub async fn check(&self) -> Result<(), Failure> {
        match self.ask(&Question::Check).await {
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
    let token = Chain::inherited().0.pop()?.token;
    let silent = || Failure::new(exit::UNREACHABLE, "the enclosing run has not confirmed its grant in time");
    let check =
        async { tokio::time::timeout(patience, token.check()).await.unwrap_or_else(|_| Err(silent())) };
    Some(super::runtime().and_then(|runtime| runtime.block_on(check)))
}

/// The enclosing runs, from the outermost in.
pub struct Chain(Vec<Enclosing>);

struct Enclosing {
    token: Token,
    /// Set for a keeper. In `FAIRLOCK_HELD` it follows the token, in a form that is none.
    kept: Option<Kept>,
}

/// What a keeper holds.
#[derive(Clone, PartialEq)]
pub struct Kept {
    pub name: String,
    /// Empty if it has only entered a lock of an enclosing run.
    pub id: String,
}

impl Kept {
    fn parse(text: &str) -> Option<Self> {
        let (name, id) = text.strip_prefix("kept.")?.split_once('.')?;
        Some(Self {
            name: percent_decode_str(&name.replace('_', "%")).decode_utf8().ok()?.into(),
            id: id.into(),
        })
    }
}

/// It never needs quoting.
impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "kept.{}.{}",
            utf8_percent_encode(&self.name, NON_ALPHANUMERIC).to_string().replace('%', "_"),
            self.id
        )
    }
}

impl Chain {
    pub fn inherited() -> Self {
        let held = std::env::var("FAIRLOCK_HELD").unwrap_or_default();
        let items = Vec::from_iter(held.trim().split(','));
        let enclosing = |(at, item): (usize, &&str)| {
            Some(Enclosing {
                token: Token::parse(item)?,
                kept: items.get(at + 1).and_then(|next| Kept::parse(next)),
            })
        };
        Self(items.iter().enumerate().filter_map(enclosing).collect())
    }

    /// The supervisors whose jobs we may be part of. A keeper has none.
    pub fn pids(&self) -> Vec<i32> {
        self.0.iter().filter(|run| run.kept.is_none()).map(|run| run.token.pid).collect()
    }

    /// The keeper of this ticket, or else the innermost run if that is a keeper.
    pub fn keeper(&self, ticket: Option<&Kept>) -> Option<(&Token, &Kept)> {
        let run = self.0.iter().rfind(|run| ticket.is_none() || run.kept.as_ref() == ticket)?;
        Some((&run.token, run.kept.as_ref()?))
    }

    /// The value of `FAIRLOCK_HELD` inside this run.
    pub fn with(&self, own: &Token, kept: Option<Kept>) -> String {
        let own = Enclosing { token: own.clone(), kept };
        let items = |run: &Enclosing| [Some(run.token.to_string()), run.kept.as_ref().map(Kept::to_string)];
        self.0.iter().chain([&own]).flat_map(items).flatten().collect::<Vec<_>>().join(",")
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
        for Enclosing { token, .. } in self.0.iter().rev() {
            let rest = wanted.iter().filter(|wanted| entries.held(&wanted.name).is_none());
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
    locks: Vec<(String, Held, Option<OwnedFd>)>,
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
        for wanted @ Wanted { name, .. } in wanted {
            link.send(&Question::Holds(name.clone()));
            let (reply, alive) = link.receive_with_descriptor().await.unzip();
            match reply {
                Some(Reply::Holds(Some(held))) if held.is_at(client, name).await? => {
                    locks.push((name.clone(), held.part_for(wanted)?, alive.flatten()));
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
        let Some((name, ..)) = locks.first() else { return Ok(None) };
        match ask(&link, &Question::Enter).await {
            Some(Reply::Entered) => {}
            Some(Reply::Leave) => {
                let message = format!("the hold of {name:?} that `fairlock acquire` took has been lost");
                return Err(Failure::new(exit::LOST, message));
            }
            _ => return Ok(None),
        }
        locks.iter().for_each(|(name, ..)| tracing::debug!("entered {name:?}, which an enclosing run holds"));
        Ok(Some(Self { token: token.clone(), link, locks }))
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
    pub fn held(&self, name: &str) -> Option<&Held> {
        let mut locks = self.0.iter().flat_map(|entry| &entry.locks);
        locks.find(|(entered, ..)| entered == name).map(|(_, held, _)| held)
    }

    /// If we are killed, the entries last for as long as any copy of these is open.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let alive = self.0.iter().flat_map(|entry| &entry.locks).filter_map(|(.., alive)| alive.as_ref());
        self.0.iter().map(|entry| entry.link.as_fd()).chain(alive.map(AsFd::as_fd))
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
