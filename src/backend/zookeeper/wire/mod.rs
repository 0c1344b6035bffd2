//! A ZooKeeper session on the wire: the few requests that a lock needs, and nothing else.
//!
//! A general client library will not do. The lease must know the timeout that each reconnect grants, and a
//! hand-off must not wait for Nagle's algorithm or for another thread; docs/design.md has the reasons.
//!
//! A request is queued when it is made, and the server answers in order. Replies and events are delivered in
//! the order in which they arrive. While there is no connection, requests wait for the next one.

mod calls;
mod jute;
mod login;
mod pump;
mod sasl;
mod watches;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, oneshot, watch};

pub(super) use self::calls::*;
use self::jute::{Reader, Writer};
pub(super) use self::login::{Greeting, Login, Route};
pub(super) use self::pump::silence_limit;
pub(super) use self::watches::Event;
use self::watches::{Slot, Watches};
use crate::runtime::Runtime;
use crate::runtime::watched::lock;

const CLOSE: i32 = -11;
const REMOVE_WATCHES: i32 = 18;
const SET_WATCHES: i32 = 101;

pub(super) struct Wire {
    exchange: Mutex<Exchange>,
    /// Tells the pump that there is something to send.
    sendable: Notify,
    status: watch::Sender<Status>,
}

#[derive(Clone, Default)]
pub(super) struct Status {
    /// A member that has cut the session's timeout at a reconnect, and what it granted.
    pub(super) shortened: Option<(String, Duration)>,
    /// Why the session is over, if it is.
    pub(super) ending: Option<Code>,
}

#[derive(Default)]
struct Exchange {
    outbox: Vec<u8>,
    /// The requests that are not answered yet, in order.
    pending: VecDeque<Pending>,
    last_xid: i32,
    watches: Watches,
    is_closing: bool,
    ending: Option<Code>,
}

struct Pending {
    xid: i32,
    opcode: i32,
    reply: oneshot::Sender<Answer<Bytes>>,
    /// The watch that it asks for, and whether a missing node gets it too.
    watch: Option<(Arc<Slot>, bool)>,
}

type Reply = oneshot::Receiver<Answer<Bytes>>;

impl Wire {
    /// Keeps the session that `greeting` began, until it is closed or has expired.
    pub(super) fn start(route: Route, greeting: Greeting, runtime: &dyn Runtime) -> Arc<Self> {
        let status = watch::Sender::default();
        let wire = Arc::new(Self { exchange: Mutex::default(), sendable: Notify::new(), status });
        runtime.spawn(Box::pin(pump::run(wire.clone(), route, greeting)));
        wire
    }

    /// Reports each lost connection from now on, and any other change.
    pub(super) fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Dropping the future does not take the request back.
    pub(super) fn send<C: Call>(&self, call: &C) -> impl Future<Output = Answer<C::Reply>> + use<C> {
        decode::<C>(self.push(&mut lock(&self.exchange), C::OPCODE, None, |out| call.encode(out)))
    }

    /// Like [`send`](Self::send), with a watch. That never fires if the answer did not set it.
    pub(super) fn watch<R: Read>(
        self: &Arc<Self>,
        read: &R,
    ) -> (impl Future<Output = Answer<R::Reply>> + use<R>, Watch) {
        let mut exchange = lock(&self.exchange);
        let slot = exchange.watches.add(read.path(), R::WATCHES);
        let watch = Some((slot.clone(), R::WATCHES_MISSING));
        let reply = self.push(&mut exchange, R::OPCODE, watch, |out| _ = out.bytes(read.path()).flag(true));
        (decode::<R>(reply), Watch { wire: self.clone(), slot })
    }

    /// Watches nodes without reading them: those that are `present`, and then one that is `missing`. A watch on
    /// the former fires before the reply if its node is gone by then, or has changed after `zxid`.
    pub(super) fn watch_since(
        self: &Arc<Self>,
        zxid: i64,
        present: &[&str],
        missing: Option<&str>,
    ) -> (impl Future<Output = Answer<()>> + use<>, Vec<Watch>) {
        let mut exchange = lock(&self.exchange);
        let mut slots: Vec<_> = present.iter().map(|path| exchange.watches.add(path, Aspect::Data)).collect();
        slots.iter().for_each(|slot| slot.is_set.store(true, Ordering::Relaxed));
        let awaited = missing.map(|path| exchange.watches.add(path, Aspect::Data));
        slots.extend(awaited.clone());
        let reply = self.push(&mut exchange, SET_WATCHES, awaited.map(|slot| (slot, true)), |out| {
            out.long(zxid);
            // The last list is for watches on children.
            for paths in [present, missing.as_slice(), &[]] {
                paths.iter().fold(out.int(paths.len() as i32), |out, path| out.bytes(path));
            }
        });
        let watches = slots.into_iter().map(|slot| Watch { wire: self.clone(), slot }).collect();
        (async { reply.await.unwrap_or(Err(Code::SESSION_EXPIRED)).map(drop) }, watches)
    }

    /// Has the server end the session, behind the requests made so far and across reconnects.
    pub(super) fn close(&self) {
        let mut exchange = lock(&self.exchange);
        self.push(&mut exchange, CLOSE, None, |_| {});
        exchange.is_closing = true;
    }

    fn push(
        &self,
        exchange: &mut Exchange,
        opcode: i32,
        watch: Option<(Arc<Slot>, bool)>,
        encode: impl FnOnce(&mut Writer<'_>),
    ) -> Reply {
        let (reply, receiver) = oneshot::channel();
        if let Some(ending) = exchange.ending.or(exchange.is_closing.then_some(Code::SESSION_EXPIRED)) {
            let _ = reply.send(Err(ending));
            return receiver;
        }
        // The negative ones are the server's.
        let xid = exchange.last_xid.checked_add(1).unwrap_or(1);
        exchange.last_xid = xid;
        Writer::frame(&mut exchange.outbox, |out| encode(out.int(xid).int(opcode)));
        exchange.pending.push_back(Pending { xid, opcode, reply, watch });
        self.sendable.notify_one();
        receiver
    }

    /// Hands a reply to the oldest request, and gives its opcode. `None` means that it is not that one's.
    fn answer(&self, xid: i32, answer: Answer<Bytes>) -> Option<i32> {
        let mut exchange = lock(&self.exchange);
        let Pending { opcode, reply, watch, .. } =
            exchange.pending.pop_front_if(|oldest| oldest.xid == xid)?;
        if let Some((slot, watches_missing)) = watch {
            if answer.is_ok() || (watches_missing && answer == Err(Code::NO_NODE)) {
                slot.is_set.store(true, Ordering::Relaxed);
            } else if answer == Err(Code::NO_NODE) {
                exchange.watches.remove(&slot);
            }
        }
        let _ = reply.send(answer);
        Some(opcode)
    }

    /// Fails all that the connection had, or with `ending` all that the session has and will be asked.
    fn hang_up(&self, ending: Option<Code>) {
        // First, so that the heartbeat on the next connection goes ahead of the watches that are set again.
        self.status.send_modify(|status| status.ending = ending);
        let mut exchange = lock(&self.exchange);
        exchange.ending = ending;
        exchange.outbox.clear();
        let failure = ending.unwrap_or(Code::CONNECTION_LOSS);
        exchange.pending.drain(..).for_each(|pending| _ = pending.reply.send(Err(failure)));
        exchange.watches.end_all();
        if std::mem::take(&mut exchange.is_closing) {
            drop(exchange);
            self.close();
        }
    }
}

async fn decode<C: Call>(reply: Reply) -> Answer<C::Reply> {
    let body = reply.await.unwrap_or(Err(Code::SESSION_EXPIRED))?;
    C::decode(&mut Reader(&body)).unwrap_or(Err(Code::CONNECTION_LOSS))
}

/// Fires once. The server forgets it when it is dropped.
pub(super) struct Watch {
    wire: Arc<Wire>,
    slot: Arc<Slot>,
}

impl Watch {
    /// `None` shows that the node has not changed as of the latest reply or event on this session.
    pub(super) fn event(&self) -> Option<Event> {
        self.slot.event.read(|event| *event)
    }

    pub(super) async fn fired(&self) -> Event {
        self.slot.event.when(Option::is_some).await;
        self.event().unwrap_or(Event::Other)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (mut exchange, slot) = (lock(&self.wire.exchange), &self.slot);
        if exchange.watches.remove(slot) {
            let encode = |out: &mut Writer<'_>| _ = out.bytes(&*slot.path).int(slot.aspect as i32);
            self.wire.push(&mut exchange, REMOVE_WATCHES, None, encode);
        }
    }
}
