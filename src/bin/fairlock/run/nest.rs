//! Finding the enclosing runs through `FAIRLOCK_HELD`, and what can be said to them.

use std::fmt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::sharing::Held;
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
    /// Have the record say that the work failed. It has no answer.
    Fail,
    /// Keep telling me by when my job must be dead. Nothing continues a keeper that has been stopped.
    Deadline,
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
    /// As time since boot. There is none without a lease.
    Deadline(Option<Duration>),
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
    pub(super) fn connect(&self) -> Option<Link> {
        Link::connect(&self.socket_name())
            .ok()
            .filter(|link| link.channel().peer().is_some_and(|(uid, _)| uid == self.uid))
    }

    async fn ask(&self, question: &Question) -> Option<Reply> {
        ask(&self.connect()?, question).await
    }

    /// Has a keeper end its hold. `None` if it cannot be asked.
    pub async fn release(&self, has_failed: bool) -> Option<Result<(), Failure>> {
        let link = self.connect()?;
        if has_failed {
            link.send(&Question::Fail);
        }
        let Reply::Checked(code, message) = ask(&link, &Question::Release).await? else { return None };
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

pub(super) async fn ask(link: &Link, question: &Question) -> Option<Reply> {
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
#[derive(Clone)]
pub struct Kept {
    pub address: String,
    pub name: String,
    /// It begins with [`ENTERED`] if the keeper has no ticket, and has only entered the lock of an enclosing run.
    pub id: String,
}

pub const ENTERED: &str = "entered-";

impl Kept {
    fn parse(text: &str) -> Option<Self> {
        let ["kept", address, name, id] = text.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
        let decode =
            |text: &str| Some(percent_decode_str(&text.replace('_', "%")).decode_utf8().ok()?.into());
        Some(Self { address: decode(address)?, name: decode(name)?, id: id.into() })
    }
}

/// It never needs quoting.
impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace('%', "_");
        write!(f, "kept.{}.{}.{}", encode(&self.address), encode(&self.name), self.id)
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

    /// The keeper of this name and ticket, or else the innermost run if that is a keeper.
    pub fn keeper(&self, ticket: Option<(&str, &str)>) -> Option<(&Token, &Kept)> {
        let keeps = |run: &Enclosing| run.kept.as_ref().map(|kept| (&*kept.name, &*kept.id)) == ticket;
        let run = self.0.iter().rfind(|run| ticket.is_none() || keeps(run))?;
        Some((&run.token, run.kept.as_ref()?))
    }

    /// The value of `FAIRLOCK_HELD` inside this run.
    pub fn with(&self, own: &Token, kept: Option<Kept>) -> String {
        let own = Enclosing { token: own.clone(), kept };
        let items = |run: &Enclosing| [Some(run.token.to_string()), run.kept.as_ref().map(Kept::to_string)];
        self.0.iter().chain([&own]).flat_map(items).flatten().collect::<Vec<_>>().join(",")
    }

    /// From the innermost out, each with what it keeps if it is a keeper.
    pub fn runs(&self) -> impl Iterator<Item = (&Token, Option<&Kept>)> {
        self.0.iter().rev().map(|run| (&run.token, run.kept.as_ref()))
    }

    /// So that a script can acquire and release for ever. Call this inside the runtime.
    pub fn forget_ended_keepers(&mut self) {
        self.0.retain(|run| run.kept.is_none() || run.token.connect().is_some());
    }
}
