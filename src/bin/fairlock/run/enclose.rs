//! The outer side of nesting: answering the runs and checks that our job starts.
//!
//! The listener closes in the same step that finds no nested run left, so nobody enters a lock that is being released.

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use fairlock::Client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, geteuid, getrlimit};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::grant::{Grant, Lease};
use super::nest::{Question, Reply, Token};
use crate::exit::{self, Failure};
use crate::os::channel::{Link, Listener};
use crate::os::other::time_since_boot;

/// Ending the tree and reconnecting must not fail for want of a descriptor.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct NestListener {
    token: Token,
    listener: Listener,
}

impl NestListener {
    pub fn open() -> io::Result<Self> {
        let token = Token::own();
        Ok(Self { listener: Listener::bind(&token.socket_name())?, token })
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    pub async fn serve(&self, client: &Client, grant: &Grant, nested: &NestedRuns) -> Infallible {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let room = limit.saturating_sub(SPARE_DESCRIPTORS).max(8);
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = answers.next() => {}
                link = self.listener.accept(), if (answers.len() as u64) < room => match link {
                    Ok(link) => answers.push(answer(Rc::new(link), client, grant, nested)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}

async fn answer(link: Rc<Link>, client: &Client, grant: &Grant, nested: &NestedRuns) {
    if !link.channel().peer().is_some_and(|(uid, _)| uid == 0 || uid == geteuid().as_raw()) {
        link.send(&Reply::Denied);
        return;
    }
    let mut repeat_in = Duration::MAX;
    while let Some(question) = timeout(repeat_in, link.receive()).await.unwrap_or(Some(Question::Deadline)) {
        let mut alive = None;
        let reply = match question {
            Question::Deadline => {
                let now = time_since_boot();
                let left =
                    grant.lease().map(Lease::until_kill).into_iter().chain(grant.entries.time_left()).min();
                repeat_in = left.map_or(Duration::MAX, |left| (left / 8).max(Duration::from_millis(20)));
                Reply::Deadline(left.map(|left| now + left))
            }
            Question::Holds(name) => {
                alive = grant.own().get(&name).and_then(|guard| guard.keep_alive().ok().flatten());
                Reply::Holds(grant.tickets.get(&name).cloned())
            }
            Question::Fail => {
                nested.has_failed.set(true);
                continue;
            }
            Question::Release => {
                nested.releasers.borrow_mut().push(link.clone());
                nested.left.notify_one();
                continue;
            }
            Question::Check if nested.ending.get().is_some() => {
                let why = nested.ending.get().cloned().flatten();
                Reply::Checked(exit::LOST, why.or(Some("the hold has been released".into())))
            }
            Question::Check => match Box::pin(check(client, grant)).await {
                Ok(()) => Reply::Checked(0, None),
                Err(Failure { code, message }) => Reply::Checked(code, message),
            },
            Question::Enter if matches!(nested.ending.get(), Some(Some(_))) => Reply::Leave,
            // The job is being paused or ended, and a newcomer might not be.
            Question::Enter if !grant.has_time_to_spare() || nested.ending.get().is_some() => Reply::Denied,
            Question::Enter => {
                nested.links.borrow_mut().push(link.clone());
                Reply::Entered
            }
        };
        let _ = link.channel().send(&reply, alive.as_ref().map(AsFd::as_fd));
    }
    nested.links.borrow_mut().retain(|other| !Rc::ptr_eq(other, &link));
    nested.left.notify_one();
}

async fn check(client: &Client, grant: &Grant) -> Result<(), Failure> {
    for guard in grant.own().iter() {
        if !client.is_current(guard.name(), guard.fence()).await? || grant.is_lost() {
            return Err(Failure::new(exit::LOST, format!("the grant of {:?} no longer holds", guard.name())));
        }
    }
    for token in grant.entries.tokens() {
        token.check().await?;
    }
    Ok(())
}

/// The nested runs that have entered our locks.
#[derive(Default)]
pub struct NestedRuns {
    links: RefCell<Vec<Rc<Link>>>,
    left: Notify,
    /// Those who have asked a keeper to release, and wait for its answer.
    pub releasers: RefCell<Vec<Rc<Link>>>,
    pub has_failed: Cell<bool>,
    /// Set when a keeper's hold is over, with the reason if it was lost. Nobody enters after that.
    pub ending: OnceCell<Option<String>>,
}

impl NestedRuns {
    pub fn is_empty(&self) -> bool {
        self.links.borrow().is_empty()
    }

    /// Resolves when one has left, or a releaser has come.
    pub async fn left(&self) {
        self.left.notified().await;
    }

    pub fn are_among(&self, pids: &[i32]) -> bool {
        self.links.borrow().iter().all(|link| is_among(link, pids))
    }

    /// Tells those that TERM has not reached: root's, and those outside our tree.
    pub fn ask_to_leave(&self, reached: &[i32]) {
        for link in self.links.borrow().iter() {
            if !is_among(link, reached) {
                link.send(&Reply::Leave);
            }
        }
    }

    /// Has each kill its job.
    pub fn dismiss(&self) {
        self.links.borrow().iter().for_each(|link| link.hang_up());
    }
}

fn is_among(link: &Link, pids: &[i32]) -> bool {
    link.channel().peer().is_some_and(|(_, pid)| pids.contains(&pid))
}
