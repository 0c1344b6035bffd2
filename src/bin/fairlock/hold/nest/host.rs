//! The outer side of nesting: answering the runs, checks and releases that have our variables.
//!
//! Answering stops in the same step that finds no nested run left, so nobody enters a lock that is being released.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use fairlock::Client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::protocol::{Question, Reply, TurnRequest};
use super::runs::NestedRuns;
use super::token::{self, Token};
use super::turns::{Turn, Turns};
use crate::exit::{self, Failure};
use crate::hold::grant::{Grant, Lease};
use crate::job::Release;
use crate::os::channel::{Link, Listener};
use crate::os::machine;
use crate::os::supervise::Reporter;

/// Ending the tree and reconnecting must not fail for want of a descriptor.
const SPARE_DESCRIPTORS: u64 = 64;
const GLANCE: Duration = Duration::from_millis(100);

pub fn listen(token: &Token) -> io::Result<Listener> {
    Listener::bind(&token.socket_name())
}

pub struct Host<'a> {
    pub client: &'a Client,
    pub grant: &'a Grant,
    pub nested: &'a NestedRuns,
    pub reporter: Reporter,
    /// Whether this is a keeper.
    pub is_kept: bool,
}

/// One connection.
struct Visit {
    link: Rc<Link>,
    pid: i32,
    /// The locks that it has asked about and we hold.
    names: BTreeSet<String>,
    turns: HashMap<String, Rc<Turn>>,
    has_failed: bool,
    /// When to tell it its deadline again.
    repeat_in: Duration,
}

impl Host<'_> {
    pub async fn serve(&self, listener: &Listener) -> Infallible {
        let room = machine::descriptor_limit().saturating_sub(SPARE_DESCRIPTORS).max(8);
        let turns = Turns::within(&self.grant.tickets);
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = visits.next() => {}
                link = listener.accept(), if (visits.len() as u64) < room => match link {
                    Ok(link) => visits.push(Box::pin(self.attend(link, &turns))),
                    Err(_) => sleep(GLANCE).await,
                },
            }
        }
    }

    async fn attend(&self, link: Link, turns: &Turns) {
        let is_trusted = |user| [machine::ROOT, machine::user_id()].contains(&user);
        let Some(peer) = link.channel().peer().filter(|peer| is_trusted(peer.user)) else {
            link.send(&Reply::Denied);
            return;
        };
        let mut visit = Visit {
            link: Rc::new(link),
            pid: peer.pid,
            names: BTreeSet::new(),
            turns: HashMap::new(),
            has_failed: false,
            repeat_in: Duration::MAX,
        };
        while let Some(question) =
            timeout(visit.repeat_in, visit.link.receive()).await.unwrap_or(Some(Question::Deadline))
        {
            if let Some(reply) = self.answer(question, &mut visit, turns).await {
                visit.link.send(&reply);
            }
        }
        self.nested.remove(&visit.link);
    }

    async fn answer(&self, question: Question, visit: &mut Visit, turns: &Turns) -> Option<Reply> {
        let release =
            |has_variables| Release { pid: Some(visit.pid), has_variables, has_failed: visit.has_failed };
        match question {
            Question::Holds(name) => self.show(name, visit),
            Question::Turn(request) => {
                let link = visit.link.clone();
                return tokio::select! {
                    biased;
                    // It says nothing while it waits, so it has gone.
                    _ = link.receive::<Question>() => None,
                    reply = self.give_turn(&request, visit, turns) => Some(reply),
                };
            }
            Question::Enter => return Some(self.admit(visit, false).err().unwrap_or(Reply::Entered)),
            Question::Check => return Some(self.check().await.into()),
            Question::Deadline => return Some(self.deadline(visit)),
            Question::Fail => visit.has_failed = true,
            Question::Release => self.nested.add_releaser(&visit.link, release(true)),
            Question::ReleaseByTicket => self.nested.add_releaser(&visit.link, release(false)),
        }
        None
    }

    fn show(&self, name: String, visit: &mut Visit) {
        let alive = self.grant.own().get(&name).and_then(|guard| guard.keep_alive().ok().flatten());
        let held = self.grant.tickets.get(&name).cloned().map(Box::new);
        if held.is_some() {
            visit.names.insert(name);
        }
        let _ = visit.link.channel().send(&Reply::Holds(held), alive.as_slice());
    }

    async fn give_turn(&self, request: &TurnRequest, visit: &mut Visit, turns: &Turns) -> Reply {
        self.ride_out().await;
        if let Err(refusal) = self.admit(visit, true) {
            return refusal;
        }
        match turns.take(&Vec::from_iter(visit.names.iter().cloned()), request).await {
            Err(failure) => Err(failure).into(),
            Ok(_) if self.nested.why_closed().is_some() => Reply::Leave,
            Ok(turns) => {
                visit.turns = turns;
                Reply::Turn(visit.turns.get(&request.main.name).and_then(|turn| turn.held.members.clone()))
            }
        }
    }

    fn admit(&self, visit: &Visit, takes_turns: bool) -> Result<(), Reply> {
        if let Some(why) = self.nested.why_closed() {
            return Err(if takes_turns { Err(Failure::new(exit::LOST, why)).into() } else { Reply::Leave });
        }
        if self.is_in_doubt() {
            return Err(Reply::Denied);
        }
        if !self.nested.admit(&visit.link, takes_turns) {
            let message =
                "a run of an older fairlock is inside the same hold, and takes no turns; upgrade it";
            return Err(if takes_turns {
                Err(Failure::new(exit::CONFLICT, message)).into()
            } else {
                Reply::Leave
            });
        }
        self.reporter.note_nested_run(visit.pid);
        Ok(())
    }

    fn is_in_doubt(&self) -> bool {
        self.nested.is_in_doubt.get() || !self.grant.has_time_to_spare()
    }

    /// A keeper keeps its visitors waiting until it knows whether it still holds.
    async fn ride_out(&self) {
        while self.is_kept && self.is_in_doubt() && self.nested.why_closed().is_none() {
            sleep(GLANCE).await;
        }
    }

    fn deadline(&self, visit: &mut Visit) -> Reply {
        let now = machine::time_since_boot();
        let own = self.grant.lease().map(Lease::until_kill);
        let left = own.into_iter().chain(self.grant.entries.time_left()).min();
        visit.repeat_in = left.map_or(Duration::MAX, |left| (left / 8).max(Duration::from_millis(20)));
        Reply::Deadline(left.map(|left| now + left))
    }

    async fn check(&self) -> Result<(), Failure> {
        self.ride_out().await;
        if let Some(why) = self.nested.why_closed() {
            return Err(Failure::new(exit::LOST, why));
        }
        for guard in self.grant.own().iter() {
            if !self.client.is_current(guard.name(), guard.fence()).await? || self.grant.is_lost() {
                return Err(Failure::new(
                    exit::LOST,
                    format!("the grant of {:?} no longer holds", guard.name()),
                ));
            }
        }
        for token in self.grant.entries.tokens() {
            token.check().await.ok_or_else(token::out_of_reach)??;
        }
        Ok(())
    }
}
