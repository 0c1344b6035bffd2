//! The requests of one connection, and their replies.
//!
//! A request is queued when it is made, and the server answers in order. Replies and events are delivered in
//! the order in which they arrive.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, oneshot};

use super::calls::{Answer, Aspect, Call, Close, Code, Read};
use super::jute::{Reader, Writer};
use super::login::{self, Frames, Greeting};
use super::watches::{Event, Slot, Watches};
use crate::runtime::watched::lock;

const NOTIFICATION: i32 = -1;
const REMOVE_WATCHES: i32 = 18;
const SET_WATCHES: i32 = 101;

#[derive(Default)]
pub(crate) struct Wire {
    exchange: Mutex<Exchange>,
    sendable: Notify,
}

#[derive(Default)]
struct Exchange {
    outbox: Vec<u8>,
    /// The requests that are not answered yet, in order.
    pending: VecDeque<Pending>,
    last_xid: i32,
    watches: Watches,
    is_closed: bool,
}

struct Pending {
    xid: i32,
    reply: oneshot::Sender<Answer<Bytes>>,
    /// The watch that it asks for, and whether a missing node gets it too.
    watch: Option<(Arc<Slot>, bool)>,
}

type Reply = oneshot::Receiver<Answer<Bytes>>;

impl Wire {
    /// Moves the bytes until the connection or the session is over, and says which. `hear` is told of every part
    /// that arrives, and `see` of the latest change that each reply shows.
    pub(crate) async fn serve(&self, greeting: Greeting, hear: impl Fn(), see: impl Fn(i64)) -> Code {
        let (Greeting { mut frames, mut output, .. }, _hang_up) = (greeting, HangUp(self));
        let Err(why) = tokio::select! {
            biased;
            failed = self.receive(&mut frames, hear, see) => failed,
            failed = self.transmit(&mut output) => failed,
        };
        if why == Code::TOO_LONG {
            lock(&self.exchange)
                .pending
                .pop_front()
                .into_iter()
                .for_each(|oldest| _ = oldest.reply.send(Err(why)));
        }
        why
    }

    async fn receive(&self, frames: &mut Frames, hear: impl Fn(), see: impl Fn(i64)) -> Answer<Infallible> {
        loop {
            let (header, answer) = frames.next_reply(&hear).await?;
            if header.xid == NOTIFICATION {
                let body = answer.unwrap_or_default();
                let mut body = Reader(&body);
                let mut fields = || Some((body.int()?, body.int()?, body.text()?));
                let (kind, _state, path) = fields().ok_or(Code::CONNECTION_LOSS)?;
                lock(&self.exchange).watches.deliver(kind, &path);
            } else {
                see(header.zxid);
                self.answer(header.xid, answer).ok_or(Code::CONNECTION_LOSS)?;
            }
        }
    }

    /// All the requests that were made since the last write go in one.
    async fn transmit(&self, output: &mut (impl AsyncWrite + Unpin)) -> Answer<Infallible> {
        loop {
            let bytes = std::mem::take(&mut lock(&self.exchange).outbox);
            if bytes.is_empty() {
                self.sendable.notified().await;
            } else {
                login::write(output, &bytes).await?;
            }
        }
    }

    /// Dropping the future does not take the request back.
    pub(crate) fn send<C: Call>(&self, call: &C) -> impl Future<Output = Answer<C::Reply>> + use<C> {
        decode::<C>(self.push(&mut lock(&self.exchange), C::OPCODE, None, |out| call.encode(out)))
    }

    /// Like [`send`](Self::send), with a watch. That never fires if the answer did not set it.
    pub(crate) fn watch<R: Read>(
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
    pub(crate) fn watch_since(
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
        (async { reply.await.unwrap_or(Err(Code::CONNECTION_LOSS)).map(drop) }, watches)
    }

    fn push(
        &self,
        exchange: &mut Exchange,
        opcode: i32,
        watch: Option<(Arc<Slot>, bool)>,
        encode: impl FnOnce(&mut Writer<'_>),
    ) -> Reply {
        let (reply, receiver) = oneshot::channel();
        if exchange.is_closed {
            return receiver;
        }
        exchange.is_closed = opcode == Close::OPCODE;
        // The negative ones are the server's.
        let xid = exchange.last_xid.checked_add(1).unwrap_or(1);
        exchange.last_xid = xid;
        Writer::frame(&mut exchange.outbox, |out| encode(out.int(xid).int(opcode)));
        exchange.pending.push_back(Pending { xid, reply, watch });
        self.sendable.notify_one();
        receiver
    }

    /// Hands a reply to the oldest request. `None` means that it is not that one's.
    fn answer(&self, xid: i32, answer: Answer<Bytes>) -> Option<()> {
        let mut exchange = lock(&self.exchange);
        let Pending { reply, watch, .. } = exchange.pending.pop_front_if(|oldest| oldest.xid == xid)?;
        if let Some((slot, watches_missing)) = watch {
            if answer.is_ok() || (watches_missing && answer == Err(Code::NO_NODE)) {
                slot.is_set.store(true, Ordering::Relaxed);
            } else if answer == Err(Code::NO_NODE) {
                exchange.watches.remove(&slot);
            }
        }
        let _ = reply.send(answer);
        Some(())
    }
}

/// Fails all that a connection had, and ends its watches.
struct HangUp<'a>(&'a Wire);

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        let closed = Exchange { is_closed: true, ..Exchange::default() };
        std::mem::replace(&mut *lock(&self.0.exchange), closed).watches.end_all();
    }
}

async fn decode<C: Call>(reply: Reply) -> Answer<C::Reply> {
    let body = reply.await.unwrap_or(Err(Code::CONNECTION_LOSS))?;
    C::decode(&mut Reader(&body)).unwrap_or(Err(Code::CONNECTION_LOSS))
}

/// Fires once. The server forgets it when it is dropped.
pub(crate) struct Watch {
    wire: Arc<Wire>,
    slot: Arc<Slot>,
}

impl Watch {
    /// `None` shows that the node has not changed as of the latest reply or event on its connection.
    pub(crate) fn event(&self) -> Option<Event> {
        self.slot.event.read(|event| *event)
    }

    pub(crate) async fn fired(&self) -> Event {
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
