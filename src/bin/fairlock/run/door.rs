//! The outer side of nesting: answering the runs and checks that our job starts.
//!
//! The door closes in the same step that finds no guest left, so nobody enters a lock that is being released.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use fairlock::{Client, Mode};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, geteuid, getrlimit};
use tokio::sync::Notify;

use super::grant::Grant;
use super::nest::{Held, Question, Reply, Token};
use crate::exit::{self, Failure};
use crate::supervise::channel::{Link, Listener};

/// Ending the tree and reconnecting must not fail for want of a descriptor.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct Door {
    token: Token,
    listener: Listener,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let token = Token::own();
        Ok(Self { listener: Listener::bind(&token.socket_name())?, token })
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    pub async fn serve(self, client: &Client, grant: &Grant, guests: &Guests) -> Infallible {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let room = limit.saturating_sub(SPARE_DESCRIPTORS).max(8);
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = visits.next() => {}
                link = self.listener.accept(), if (visits.len() as u64) < room => match link {
                    Ok(link) => visits.push(visit(Rc::new(link), client, grant, guests)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}

async fn visit(link: Rc<Link>, client: &Client, grant: &Grant, guests: &Guests) {
    if !link.peer().is_some_and(|(uid, _)| uid == 0 || uid == geteuid().as_raw()) {
        link.send(&Reply::Denied);
        return;
    }
    while let Some(question) = link.receive().await {
        link.send(&match question {
            Question::Holds(name) => Reply::Holds(held(client, grant, &name)),
            Question::Check => match Box::pin(check(client, grant)).await {
                Ok(()) => Reply::Checked(0, None),
                Err(Failure { code, message }) => Reply::Checked(code, message),
            },
            Question::Enter if grant.guards().any(fairlock::Guard::is_lost) => Reply::Denied,
            Question::Enter => {
                guests.links.borrow_mut().push(link.clone());
                Reply::Entered
            }
        });
    }
    guests.links.borrow_mut().retain(|guest| !Rc::ptr_eq(guest, &link));
    guests.left.notify_one();
}

fn held(client: &Client, grant: &Grant, name: &str) -> Option<Held> {
    let guard = grant.own.as_ref()?.get(name)?;
    Some(Held {
        address: client.address().into(),
        id: guard.id().into(),
        fence: guard.fence(),
        slot: guard.slot(),
        sharing: if name == grant.name { grant.mode } else { Mode::Exclusive }.into(),
    })
}

async fn check(client: &Client, grant: &Grant) -> Result<(), Failure> {
    for guard in grant.guards() {
        if !client.is_current(guard.name(), guard.fence()).await? || guard.is_lost() {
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
pub struct Guests {
    links: RefCell<Vec<Rc<Link>>>,
    left: Notify,
}

impl Guests {
    pub fn is_empty(&self) -> bool {
        self.links.borrow().is_empty()
    }

    pub async fn left(&self) {
        self.left.notified().await;
    }

    /// Tells those that TERM has not reached: root's, and those outside our tree.
    pub fn ask_to_leave(&self, reached: &[i32]) {
        for link in self.links.borrow().iter() {
            if link.peer().is_none_or(|(_, pid)| !reached.contains(&pid)) {
                link.send(&Reply::Leave);
            }
        }
    }

    /// Has each kill its job.
    pub fn dismiss(&self) {
        self.links.borrow().iter().for_each(|link| link.hang_up());
    }
}
