//! Entering the locks that enclosing runs hold.
//!
//! A run that has ended is passed by, since whatever it left behind was never part of its work. A hold of
//! `fairlock acquire` is passed by only if it was released: its later steps must not take the lock anew.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fairlock::{Client, Mode};
use tokio::time::timeout;

use super::chain::{Chain, Enclosing};
use super::entries::{EnteredLock, Entries, Entry, Order};
use super::listed;
use super::protocol::{Question, Reply, TurnRequest, ask};
use super::token::Token;
use crate::exit::{self, Failure};
use crate::hold::ledger;
use crate::hold::sharing::{self, Want, Wanted};
use crate::os::channel::Link;

pub struct Entrant<'a> {
    pub client: &'a Client,
    pub chain: &'a Chain,
    pub token: &'a Token,
    /// NAME comes first.
    pub wanted: &'a [Wanted],
    pub timeout: Option<Duration>,
    pub began: Instant,
    /// How long an enclosing run gets to answer.
    pub patience: Duration,
    pub supersedes: bool,
    pub is_ranked: bool,
    /// Set while it waits for its turn.
    pub is_behind_sibling: &'a Cell<bool>,
}

enum Answer {
    Entered(Entry),
    /// It has none of the locks for us.
    Passed,
    HungUp,
}

impl Entrant<'_> {
    pub async fn enter(&self) -> Result<Entries, Failure> {
        for wanted in self.wanted {
            listed::refuse_nesting(self.chain, self.client, &wanted.name).await?;
        }
        let mut entries = Entries::default();
        for run in self.chain.runs() {
            let rest =
                Vec::from_iter(self.wanted.iter().filter(|wanted| entries.held(&wanted.name).is_none()));
            if !rest.is_empty() {
                entries.0.extend(self.visit(run, &rest).await?);
            }
        }
        Ok(entries)
    }

    async fn visit(&self, run: &Enclosing, wanted: &[&Wanted]) -> Result<Option<Entry>, Failure> {
        // A keeper whose hold is ending hangs up on us. The second try lasts until it has noted how the hold ended.
        for _ in 0..2 {
            let Some(link) = run.token.connect() else { break };
            match self.talk(link, run, wanted).await? {
                Answer::Entered(entry) => return Ok(Some(entry)),
                Answer::Passed => return Ok(None),
                Answer::HungUp => {}
            }
        }
        if let Some(kept) = &run.kept
            && wanted.iter().any(|wanted| kept.may_have(self.client.address(), &wanted.name))
        {
            ledger::check_released(kept)?;
            if kept.is_ranked && !self.is_ranked {
                return Err(without_rank(&kept.name));
            }
        }
        Ok(None)
    }

    async fn talk(&self, link: Link, run: &Enclosing, wanted: &[&Wanted]) -> Result<Answer, Failure> {
        let mut locks = Vec::new();
        for Wanted { name, .. } in wanted {
            link.send(&Question::Holds(name.clone()));
            match timeout(self.patience, link.receive_with_descriptor()).await.map_err(|_| silent())? {
                Some((Reply::Holds(Some(held)), alive)) if held.is_at(self.client, name).await? => {
                    locks.push(EnteredLock { name: name.clone(), held: *held, alive });
                }
                Some((Reply::Holds(_), _)) => {}
                Some(_) => return self.check_passable(run, wanted).await.map(|()| Answer::Passed),
                None => return Ok(Answer::HungUp),
            }
        }
        if locks.is_empty() {
            return Ok(Answer::Passed);
        }
        let mut entry =
            Entry { token: run.token.clone(), link, locks, deadline: None.into(), is_broken: false.into() };
        let members = match self.ask_for_turn(&entry).await? {
            Some(Reply::Turn(members)) => members,
            Some(Reply::Checked(code, message)) => return Err(Failure { code, message }),
            Some(Reply::Denied) if run.kept.is_none() => return Ok(Answer::Passed),
            Some(_) => return Err(Failure::new(exit::LOST, Order::Leave.reason())),
            None if run.kept.is_none() => return Err(Failure::new(exit::LOST, Order::Kill.reason())),
            None => return Ok(Answer::HungUp),
        };
        if let Some(main) = entry.locks.iter_mut().find(|lock| lock.name == self.wanted[0].name) {
            main.held.members = members;
        }
        if run.kept.is_some() {
            let deadline = timeout(self.patience, ask(&entry.link, &Question::Deadline)).await;
            if let Some(order) = entry.heed(deadline.map_err(|_| silent())?) {
                return Err(Failure::new(exit::LOST, order.reason()));
            }
        }
        for lock in &entry.locks {
            tracing::debug!("entered {:?}, which an enclosing run holds", lock.name);
        }
        Ok(Answer::Entered(entry))
    }

    async fn ask_for_turn(&self, entry: &Entry) -> Result<Option<Reply>, Failure> {
        if !entry.locks[0].held.has_turns {
            return self.enter_at_once(entry).await;
        }
        let left = self.timeout.map(|timeout| sharing::time_left(timeout, self.began));
        let question = Question::Turn(TurnRequest {
            token: self.token.to_string(),
            within: self.chain.runs().map(|run| run.token.to_string()).collect(),
            main: self.wanted[0].clone(),
            timeout: left,
            supersedes: self.supersedes,
        });
        self.is_behind_sibling.set(true);
        let reply =
            timeout(left.map_or(Duration::MAX, |left| left + self.patience), ask(&entry.link, &question))
                .await;
        self.is_behind_sibling.set(false);
        reply.map_err(|_| silent())
    }

    /// With a supervisor of the last release, under which fairlock has been upgraded.
    async fn enter_at_once(&self, entry: &Entry) -> Result<Option<Reply>, Failure> {
        let mut members = None;
        for EnteredLock { name, held, .. } in &entry.locks {
            let want = if *name == self.wanted[0].name { &self.wanted[0].want } else { &Want::Exclusive };
            if let Some((list, take)) = held.part_for(name, want)?.draw() {
                members = Some(list[..take].join(","));
            }
        }
        let reply = timeout(self.patience, ask(&entry.link, &Question::Enter)).await.map_err(|_| silent())?;
        Ok(if let Some(Reply::Entered) = reply { Some(Reply::Turn(members)) } else { reply })
    }

    /// Another user's run cannot be entered. To queue behind it would be to wait for our own parent.
    async fn check_passable(&self, run: &Enclosing, wanted: &[&Wanted]) -> Result<(), Failure> {
        let id = match &run.kept {
            Some(kept) => kept.id.clone(),
            None => std::env::var("FAIRLOCK_TICKET").unwrap_or_default(),
        };
        for Wanted { name, want } in wanted {
            let is_in_the_way = |ticket: &fairlock::TicketInfo| {
                let goes_beside = match ticket.mode() {
                    Mode::Exclusive => false,
                    Mode::Shared => matches!(want, Want::Shared),
                    _ => want.draw().is_some(),
                };
                ticket.id() == id && !goes_beside
            };
            if self.client.queue(name).await?.iter().any(is_in_the_way) {
                let message = format!(
                    "the enclosing run of {name:?} is another user's, and cannot be entered; run this as that user \
                     or as root, or unset FAIRLOCK_HELD to wait for it"
                );
                return Err(Failure::new(exit::DENIED, message));
            }
        }
        Ok(())
    }
}

fn silent() -> Failure {
    let message = "the enclosing run has not answered in time: it is stopped, or its service is silent";
    Failure::new(exit::UNREACHABLE, message)
}

/// Whether an enclosing run holds this lock, so that whoever waited for it would wait for its own parent.
pub async fn is_held_around(client: &Client, name: &str, patience: Duration) -> Result<bool, Failure> {
    let chain = Chain::inherited();
    for link in chain.runs().filter_map(|run| run.token.connect()) {
        let reply =
            timeout(patience, ask(&link, &Question::Holds(name.into()))).await.map_err(|_| silent())?;
        if let Some(Reply::Holds(Some(held))) = reply
            && held.is_at(client, name).await?
        {
            return Ok(true);
        }
    }
    listed::is_held(&chain, client, name).await
}

/// A step that is late or is tried again would otherwise run after a newer build's.
fn without_rank(name: &str) -> Failure {
    let message = format!(
        "the hold of {name:?} that had a rank has been released, and this would take the lock with none; acquire it \
         again, or to go on without a rank, unset FAIRLOCK_HELD"
    );
    Failure::new(exit::LOST, message)
}
