//! The memory back end, behind the simulated network. It takes every liberty that the contract allows.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::kinds::{Event, Quirk};
use super::ledger::Departure;
use super::network::{Access, Connection, travel};
use super::process::{Counted, Process};
use super::world::{LATEST, Millis};
use crate::backend::memory::MemorySession;
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Mode, Until};
use crate::store::lease::Lease;
use crate::store::{Backend, Join, Joined, Notice, OwnTicket, Session, StoredTicket, View, Wake};

/// How long a listing may go on showing a ticket.
pub(super) const GHOST_LIFE: Millis = 60;

pub(super) struct Simulated {
    pub(super) process: Process,
}

#[async_trait]
impl Backend for Simulated {
    fn address(&self) -> &str {
        "the simulation"
    }

    async fn open(&self, ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>> {
        let opening = Connection::open(&self.process, ttl.as_millis() as Millis);
        let connection = timeout(patience, opening).await.map_err(|_| self.stalled())?;
        let memory =
            MemorySession { store: self.process.world.store.clone(), lease: connection.lease.clone() };
        Ok(Arc::new(SimulatedSession { connection, memory }))
    }
}

struct SimulatedSession {
    connection: Connection,
    memory: MemorySession,
}

/// The memory store neither waits nor fails.
fn at_once<T>(operation: impl Future<Output = Result<T>>) -> T {
    operation.now_or_never().unwrap().unwrap()
}

fn numbers(tickets: &[Entry]) -> Vec<u64> {
    tickets.iter().map(|ticket| ticket.sequence).collect()
}

impl SimulatedSession {
    fn create(&self, name: &Name, mode: Mode, data: &[u8]) -> Box<dyn OwnTicket> {
        let (world, session) = (self.connection.world(), self.connection.session);
        let request = data::details(data).label.unwrap().parse().unwrap();
        let join = Join { name, mode, data: data.into(), list: false, is_sent: false.into() };
        let ticket = at_once(self.memory.enqueue(&join)).ticket;
        world.log(format_args!("s{session} makes #{} on {name} for r{request}: {mode:?}", ticket.entry().id));
        world.note_return(request, name, session);
        world.ledger().add_ticket(name, ticket.entry(), Some((session, request)));
        world.ledger().note_turns(world.now());
        ticket
    }

    fn listing(&self, name: &Name) -> Vec<Entry> {
        let (world, session) = (self.connection.world(), Some(self.connection.session));
        let mut queue = at_once(self.memory.list(name));
        let ledger = world.ledger();
        for ticket in &ledger.tickets {
            let has_just_gone = ticket.gone.is_some_and(|gone| world.now() < gone.at + GHOST_LIFE);
            if has_just_gone
                && ticket.session != session
                && ticket.name == *name
                && world.takes(Quirk::Ghost, 3)
            {
                queue.push(ticket.entry.clone());
            }
        }
        queue.sort_by_key(|ticket| ticket.sequence);
        if world.takes(Quirk::ShortListing, 3) {
            let newest = ledger.tickets.iter().rfind(|ticket| ticket.session == session);
            queue.retain(|ticket| newest.is_some_and(|newest| ticket.sequence <= newest.entry.sequence));
        }
        world.log(format_args!("s{} lists {name}: {:?}", self.connection.session, numbers(&queue)));
        queue
    }

    /// `change`, or now and then `spurious` for no reason.
    async fn watch<T>(&self, change: impl Future<Output = Result<T>>, spurious: T) -> Result<T> {
        let world = self.connection.world();
        if !world.takes(Quirk::SpuriousWake, 3) {
            return self.connection.watch(change).await;
        }
        let soon = Duration::from_millis(world.span(10));
        self.connection.watch(async { timeout(soon, change).await.unwrap_or(Ok(spurious)) }).await
    }
}

#[async_trait]
impl Session for SimulatedSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.connection.lease
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        let (name, mode, data, list) = (join.name, join.mode, join.data.clone(), join.list);
        join.is_sent.store(true, std::sync::atomic::Ordering::Relaxed);
        let (world, mut made) = (self.connection.world(), None);
        let is_tail = world.takes(Quirk::TailOnly, 3);
        let list = is_tail || (list && !world.one_in(3));
        let create = self.connection.call(Access::Own, || {
            made.get_or_insert_with(|| self.create(name, mode, &data));
            list.then(|| self.listing(name))
        });
        let queue = create.await?.inspect(|_| world.saw(Event::ListedWithCreate));
        let view = match queue {
            Some(mut queue) if is_tail => {
                let own = made.as_ref().unwrap().entry().sequence;
                queue.retain(|ticket| ticket.sequence <= own);
                View::Tail(queue.split_off(queue.len().saturating_sub(world.draw(1..=3) as usize)))
            }
            queue => queue.map_or(View::Unread, View::Whole),
        };
        let ticket = SimulatedTicket {
            connection: self.connection.clone(),
            memory: made.unwrap(),
            is_watched: !world.one_in(3),
        };
        Ok(Joined { ticket: Box::new(ticket), view })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        self.connection.call(Access::Read, || self.listing(name)).await
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        let (world, session) = (self.connection.world(), self.connection.session);
        let standing =
            self.connection.call(Access::Read, || at_once(self.memory.reread(name, tickets))).await?;
        world.log(format_args!("s{session} has reread {:?}: {:?}", numbers(tickets), numbers(&standing)));
        Ok(standing)
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        let (world, session) = (self.connection.world(), self.connection.session);
        world.log(format_args!("s{session} waits until {until:?}: {:?}", numbers(tickets)));
        let ours = world.ledger().standing(|ticket| ticket.session == Some(session) && ticket.name == *name);
        if let Some(&waiter) = ours.iter().find(|&&own| tickets.iter().all(|ahead| ahead.sequence < own))
            && world.takes(Quirk::RemovalInWait, 12)
        {
            world.delete(waiter, Departure::Forced);
        }
        let mut wake = self.watch(self.memory.wait(name, tickets, until), Wake::Changed).await?;
        if wake == Wake::Cleared && world.takes(Quirk::ProofWithheld, 2) {
            wake = Wake::Changed;
        }
        world.log(format_args!("s{session} is woken from {:?}: {wake:?}", numbers(tickets)));
        if wake == Wake::Cleared {
            world.saw(Event::WokenWithProof);
        }
        Ok(wake)
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        self.watch(self.memory.wait_for_any(name), ()).await
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        self.connection.call(Access::Read, || at_once(self.memory.inspect(name))).await
    }

    async fn names(&self) -> Result<Vec<Name>> {
        self.connection.call(Access::Read, || at_once(self.memory.names())).await
    }

    async fn revoke(&self, name: &Name, ticket: &Entry) -> Result<()> {
        let world = self.connection.world();
        let revoke = self.connection.call(Access::Read, || {
            world.log(format_args!("#{} is revoked", ticket.id));
            world.ledger().ticket_mut(ticket.sequence).was_revoked = true;
            at_once(self.memory.revoke(name, ticket));
        });
        revoke.await
    }

    async fn remove(&self, _name: &Name, ticket: &Entry) -> Result<()> {
        let world = self.connection.world();
        if self.connection.call(Access::Read, || world.delete(ticket.sequence, Departure::Forced)).await? {
            world.saw(Event::ForceRevoked);
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        travel(&self.connection.process).await;
        self.connection.world().end_session(self.connection.session, Departure::Closed);
        travel(&self.connection.process).await;
        Ok(())
    }
}

struct SimulatedTicket {
    connection: Connection,
    memory: Box<dyn OwnTicket>,
    /// Whether the watch on it is in place from the start, so that `stands` need not ask.
    is_watched: bool,
}

impl SimulatedTicket {
    fn number(&self) -> u64 {
        self.entry().sequence
    }

    /// Records what the queue is about to learn.
    fn tell(&self, stands: bool) -> bool {
        if !stands {
            self.connection.world().log(format_args!("#{} is known to be gone", self.number()));
            self.connection.world().ledger().ticket_mut(self.number()).is_known_gone = true;
        }
        stands
    }
}

#[async_trait]
impl OwnTicket for SimulatedTicket {
    fn entry(&self) -> &Entry {
        self.memory.entry()
    }

    fn fence(&self) -> u64 {
        self.memory.fence()
    }

    async fn notice(&self) -> Notice {
        let Connection { process, .. } = &self.connection;
        let _watch = Counted::new(process, |health| &mut health.watches);
        let notice = self.memory.notice().await;
        if process.world.takes(Quirk::LateNotice, 2) {
            process.suffer(process.world.draw(1..=LATEST)).await;
        }
        travel(process).await;
        self.tell(notice != Notice::Removed);
        notice
    }

    async fn stands(&self) -> Result<bool> {
        let (connection, world) = (&self.connection, self.connection.world());
        let is_live = connection.process.health(|health| health.cut_until) <= world.now();
        if !self.is_watched || !is_live {
            return Ok(self.tell(connection.call(Access::Read, || at_once(self.memory.stands())).await?));
        }
        world.saw(Event::VerifiedByWatch);
        let (woken_after, gone) =
            (connection.facts(|facts| facts.woken_after), world.ledger().ticket(self.number()).gone);
        Ok(self.tell(gone.is_none_or(|gone| gone.order > woken_after)))
    }

    async fn claim(&self, slot: u32) -> Result<bool> {
        let world = self.connection.world();
        let claim = self.connection.call(Access::Own, || {
            world.log(format_args!("#{} claims slot {slot}", self.number()));
            world.ledger().ticket_mut(self.number()).has_claimed = true;
            world.ledger().note_turns(world.now());
            at_once(self.memory.claim(slot))
        });
        Ok(self.tell(claim.await?))
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let (world, mut tries) = (self.connection.world(), 0);
        world.log(format_args!("#{} is being released", self.number()));
        world.check_release(self.number());
        let delete = self.connection.call(Access::Own, || {
            tries += 1;
            // After a lost reply, a missing ticket may be our own doing.
            world.delete(self.number(), Departure::Released { clears }) || tries > 1
        });
        delete.await
    }
}
