//! The memory back end, behind the simulated network. It takes every liberty that the contract allows.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::kinds::{Event, Quirk};
use super::ledger::Departure;
use super::network::{Access, Requests, Simulated, travel};
use super::process::Counted;
use super::reserving::strike_conversion;
use super::world::{LATEST, Millis};
use crate::backend::memory::MemorySession;
use crate::driver::connection::Connection;
use crate::driver::session::Driver;
use crate::driver::tickets::Tenancy;
use crate::model::data::{self, Note};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Mode, Plea, Until};
use crate::runtime::watched::lock;
use crate::store::lease::Lease;
use crate::store::{
    Join, Joined, Notice, OwnTicket, Session, StoredRecord, StoredTicket, Version, View, Wake,
};

/// How long a listing may go on showing a ticket.
pub(super) const GHOST_LIFE: Millis = 60;

pub(super) fn start(driver: Arc<Driver<Simulated>>) -> Arc<dyn Session> {
    let process = driver.service.0.clone();
    let (store, lease) = (process.world.store.clone(), Lease::endless(driver.runtime.clone()));
    let requests = Requests { process, session: driver.state, driver };
    Arc::new(SimulatedSession { requests, memory: MemorySession { store, lease } })
}

struct SimulatedSession {
    requests: Requests,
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
        let (world, session) = (self.requests.world(), self.requests.session);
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
        let (world, session) = (self.requests.world(), Some(self.requests.session));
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
        world.log(format_args!("s{} lists {name}: {:?}", self.requests.session, numbers(&queue)));
        queue
    }

    /// `change`, or now and then `spurious` for no reason.
    async fn watch<T: Copy>(&self, change: impl Future<Output = Result<T>>, spurious: T) -> Result<T> {
        let world = self.requests.world();
        let soon = world.takes(Quirk::SpuriousWake, 3).then(|| Duration::from_millis(world.span(10)));
        let change = async {
            let Some(soon) = soon else { return change.await };
            timeout(soon, change).await.unwrap_or(Ok(spurious))
        };
        Ok(self.requests.watch(change).await?.unwrap_or(spurious))
    }
}

#[async_trait]
impl Session for SimulatedSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.requests.driver.lease
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        let (Requests { driver, session, .. }, world) = (&self.requests, self.requests.world());
        let (tenancy, made, is_tail) = (driver.tenancy(0), Mutex::new(None), world.takes(Quirk::TailOnly, 3));
        let list = is_tail || (join.list && !world.one_in(3));
        let create = || {
            *lock(&made) = Some(self.create(join.name, join.mode, &join.data));
            list.then(|| self.listing(join.name))
        };
        let settle = || async {
            let is_made = self.requests.call(Access::Own, || lock(&made).is_some()).await?;
            Ok(is_made.then_some(None).inspect(|_| world.saw(Event::CreateSettled)))
        };
        let queue = loop {
            let send = |connection: Arc<Connection<_>>| {
                driver.service.send((connection.wire, *session), Access::Own, create)
            };
            // Only the end of the session keeps a create from being settled, and leaves nothing to undo.
            if let Some(queue) = driver.create(join, send, settle, || async { Ok(()) }).await? {
                break queue.inspect(|_| world.saw(Event::ListedWithCreate));
            }
        };
        let made = lock(&made).take();
        let view = match queue {
            Some(mut queue) if is_tail => {
                let own = made.as_ref().unwrap().entry().sequence;
                queue.retain(|ticket| ticket.sequence <= own);
                View::Tail(queue.split_off(queue.len().saturating_sub(world.draw(1..=3) as usize)))
            }
            queue => queue.map_or(View::Unread, View::Whole),
        };
        let ticket = SimulatedTicket {
            requests: self.requests.clone(),
            memory: made.unwrap(),
            _tenancy: tenancy,
            is_watched: !world.one_in(3),
        };
        world.ledger().ticket_mut(ticket.number()).is_known = true;
        Ok(Joined { ticket: Box::new(ticket), view })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        self.requests.call(Access::Read, || self.listing(name)).await
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        let (world, session) = (self.requests.world(), self.requests.session);
        let reread = || (at_once(self.memory.reread(name, tickets)), world.ledger().departures);
        let (standing, departures) = self.requests.call(Access::Read, reread).await?;
        self.requests.facts(|facts| facts.woken_after = facts.woken_after.max(departures));
        world.log(format_args!("s{session} has reread {:?}: {:?}", numbers(tickets), numbers(&standing)));
        Ok(standing)
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        let (world, session) = (self.requests.world(), self.requests.session);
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
        self.requests.call(Access::Read, || at_once(self.memory.inspect(name))).await
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        self.requests.call(Access::Read, || at_once(self.memory.survey(top))).await
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        let world = self.requests.world();
        let plead = self.requests.call(Access::Read, || {
            world.log(format_args!("#{} is asked: {plea:?}", ticket.id));
            let mut ledger = world.ledger();
            if plea == Plea::GiveWay {
                world.check_displaced(&ledger, ticket.sequence);
            }
            let facts = ledger.ticket_mut(ticket.sequence);
            *if plea == Plea::GiveWay { &mut facts.was_superseded } else { &mut facts.was_revoked } = true;
            at_once(self.memory.plead(name, ticket, plea, why));
        });
        plead.await
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        self.requests.call(Access::Read, || self.memory.store.record(name, part)).await
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        let world = self.requests.world();
        let holder = ticket.filter(|_| part == Part::Holds).map(|ticket| ticket.sequence);
        let data = if holder.is_some() { world.age_holds(name, data) } else { data.into() };
        let write = self.requests.call(Access::Read, || {
            let is_written = world.store.write_record(name, part, ticket, old, &data);
            world.log(format_args!("s{} writes {part:?} of {name}: {is_written}", self.requests.session));
            if let Some(holder) = holder.filter(|_| is_written) {
                world.note_holds(name, holder);
                let has_done_key = world.ledger().has_done_key(holder);
                if has_done_key && world.takes(Quirk::CrashBeforeCopy, 3) {
                    self.requests.process.crash();
                }
            }
            is_written
        });
        let is_written = write.await?;
        if is_written && world.takes(Quirk::WriteUnconfirmed, 2) {
            self.requests.process.suffer(world.draw(0..=4 + world.profile.latency * 12)).await;
            return Ok(false);
        }
        Ok(is_written)
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        self.requests.call(Access::Read, || at_once(self.memory.recorded_names())).await
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        self.requests.call(Access::Read, || at_once(self.memory.record_parts(name))).await
    }

    async fn remove(&self, _name: &Name, ticket: &Entry) -> Result<()> {
        let world = self.requests.world();
        let how = world.check_removal(self.requests.process.id, ticket.sequence);
        if self.requests.call(Access::Read, || world.delete(ticket.sequence, how)).await?
            && how == Departure::Forced
        {
            world.saw(Event::ForceRevoked);
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.requests.driver.close().await
    }
}

struct SimulatedTicket {
    requests: Requests,
    memory: Box<dyn OwnTicket>,
    _tenancy: Tenancy<Simulated>,
    /// Whether the watch on it is in place from the start, so that `stands` need not ask.
    is_watched: bool,
}

impl SimulatedTicket {
    fn number(&self) -> u64 {
        self.entry().sequence
    }

    /// For a request that reserves, this is the first step of the conversion.
    fn begin_held_note(&self) {
        let world = self.requests.world();
        let mut ledger = world.ledger();
        if ledger.request_of(ledger.ticket(self.number())).is_some_and(|request| request.reserves) {
            ledger.ticket_mut(self.number()).conversion.get_or_insert_default();
            world.announce();
        } else {
            world.saw(Event::LongHoldNoted);
        }
    }

    /// Records what the queue is about to learn.
    fn tell(&self, stands: bool) -> bool {
        if !stands {
            self.requests.world().log(format_args!("#{} is known to be gone", self.number()));
            let world = self.requests.world();
            world.ledger().ticket_mut(self.number()).known_gone_at.get_or_insert(world.now());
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

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        let Requests { process, .. } = &self.requests;
        let _watch = Counted::new(process, |health| &mut health.watches);
        let notice = self.memory.notice(heard).await;
        if process.world.takes(Quirk::LateNotice, 2) {
            process.suffer(process.world.draw(1..=LATEST)).await;
        }
        travel(process).await;
        self.tell(notice != Notice::Removed);
        notice
    }

    async fn stands(&self, after: Wake) -> Result<bool> {
        let (requests, world) = (&self.requests, self.requests.world());
        let is_live = requests.process.health(|health| health.cut_until) <= world.now();
        if !self.is_watched || !is_live {
            return Ok(self.tell(requests.call(Access::Read, || at_once(self.memory.stands(after))).await?));
        }
        world.saw(Event::VerifiedByWatch);
        let (woken_after, gone) =
            (requests.facts(|facts| facts.woken_after), world.ledger().ticket(self.number()).gone);
        Ok(self.tell(gone.is_none_or(|gone| gone.order > woken_after)))
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        let world = self.requests.world();
        let members = match note {
            Note::Slot(slot) => vec![slot.to_string()],
            Note::Members(share) => share.members(),
            Note::Held { .. } => {
                self.begin_held_note();
                return self.requests.call(Access::Own, || at_once(self.memory.note(note))).await;
            }
        };
        let claim = self.requests.call(Access::Own, || {
            world.log(format_args!("#{} claims {members:?}", self.number()));
            world.ledger().ticket_mut(self.number()).claim = members.clone();
            world.ledger().note_turns(world.now());
            at_once(self.memory.note(note))
        });
        Ok(self.tell(claim.await?))
    }

    async fn reserve(&self) -> Result<bool> {
        let (Requests { process, session, .. }, world) = (&self.requests, self.requests.world());
        strike_conversion(process, *session);
        let reserve = self.requests.call(Access::Own, || {
            let is_reserved = at_once(self.memory.reserve());
            if world.ledger().ticket(self.number()).is_reserved() {
                world.saw(Event::ReserveRepeated);
            } else if is_reserved {
                world.check_conversion(self.number());
                world.announce();
                strike_conversion(process, *session);
            }
            is_reserved
        });
        reserve.await
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let (requests, number) = (self.requests.clone(), self.number());
        requests.world().log(format_args!("#{number} is being released"));
        requests.world().check_release(number);
        let deleted = delete(&requests, number, clears).await;
        if deleted.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied) {
            self.requests.driver.leave_orphan(move || {
                let requests = requests.clone();
                async move {
                    delete(&requests, number, false).await.map(|_| requests.world().saw(Event::OrphanDeleted))
                }
            });
        }
        deleted
    }
}

async fn delete(requests: &Requests, number: u64, clears: bool) -> Result<bool> {
    let (world, mut tries) = (requests.world(), 0);
    let delete = requests.call(Access::Own, || {
        tries += 1;
        if world.takes(Quirk::DeleteRefused, 6) {
            requests.process.health(|health| health.trouble(world.now()));
            world.ledger().ticket_mut(number).was_refused = true;
            return Err(Error::new(ErrorKind::Denied, "the delete was refused"));
        }
        // After a lost reply, a missing ticket may be our own doing.
        Ok(world.delete(number, Departure::Released { clears }) || tries > 1)
    });
    delete.await?
}
