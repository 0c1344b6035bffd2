//! A loopback TCP proxy that breaks on request.
//!
//! It does only what a network can: bytes arrive in order or not at all. Silence therefore holds
//! traffic back, and healing delivers it late, as retransmission would. Cut first to discard it.

mod fault;
mod frame;
mod link;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

pub use fault::{Action, Fault, Pick};
use frame::Frame;
pub use frame::{Protocol, opcode};
use link::Link;

use super::{Port, Service};

/// Totals since the proxy started. [`Protocol`] says what a request is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub connections: u64,
    pub requests: u64,
    /// Replies and watch events.
    pub replies: u64,
    /// Of the requests, ZooKeeper's reads of a node's children. A `multi` read counts as one.
    pub listings: u64,
    /// Of the requests, ZooKeeper's that set several watches at once.
    pub bulk_watches: u64,
    /// Of the replies, ZooKeeper's watch events or PostgreSQL's notifications.
    pub notifications: u64,
    pub bytes_to_server: u64,
    pub bytes_to_client: u64,
}

/// Dropping it closes its port and its connections.
pub struct Proxy(Arc<Shared>);

struct Shared {
    port: Port,
    target: SocketAddr,
    protocol: Protocol,
    state: Mutex<State>,
    healed: Condvar,
}

#[derive(Default)]
struct State {
    listener: Option<Arc<TcpListener>>,
    links: Vec<Arc<Link>>,
    silence: Silence,
    armed: Vec<(Pick, Action, Fault)>,
    counters: Counters,
}

#[derive(Default)]
struct Silence {
    requests: bool,
    replies: bool,
    origins: Vec<SocketAddr>,
}

impl Proxy {
    /// For a server's client port, [`Member::proxy`](super::Member::proxy) is shorter.
    pub fn start(target: SocketAddr, protocol: Protocol) -> Proxy {
        assert!(target.ip().is_loopback(), "faults are for our own servers");
        let (state, healed) = Default::default();
        let proxy = Proxy(Arc::new(Shared { port: Port::reserve(), target, protocol, state, healed }));
        proxy.heal();
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.0.port.address()
    }

    /// The fairlock address of `root` through this proxy.
    pub fn url(&self, root: &str) -> String {
        let service = match self.0.protocol {
            Protocol::ZooKeeper => Service::ZooKeeper,
            Protocol::Etcd => Service::Etcd,
            Protocol::Postgres => Service::Postgres,
            other => panic!("{other:?} has no fairlock address"),
        };
        service.url([self.address()], root)
    }

    /// Closes every connection. New ones are accepted.
    pub fn cut(&self) {
        self.0.state().links.iter().for_each(|link| link.cut());
    }

    /// Closes every connection and the port, until healed.
    pub fn refuse(&self) {
        self.0.refuse();
    }

    /// Forwards nothing either way, not even a close, until healed. New connections hang.
    pub fn swallow(&self) {
        let silence = &mut self.0.state().silence;
        (silence.requests, silence.replies) = (true, true);
    }

    /// Lets requests through, and nothing back, until healed.
    pub fn swallow_replies(&self) {
        self.0.state().silence.replies = true;
    }

    /// Silences the connections of the etcd member that advertises `origin`.
    pub(super) fn swallow_from(&self, origin: SocketAddr) {
        self.0.state().silence.origins.push(origin);
    }

    /// Ends silence and refusal. Armed faults stay armed.
    pub fn heal(&self) {
        let mut state = self.0.state();
        state.silence = Silence::default();
        self.0.healed.notify_all();
        if state.listener.is_none() {
            let listener = Arc::new(TcpListener::bind(self.address()).expect("bind the proxy"));
            state.listener = Some(listener.clone());
            let shared = self.0.clone();
            std::thread::spawn(move || {
                while let Ok((client, _)) = listener.accept() {
                    let shared = shared.clone();
                    std::thread::spawn(move || Link::serve(&shared, client));
                }
            });
        }
    }

    /// Does `action` to the request that `pick` chooses, once.
    pub fn arm(&self, pick: Pick, action: Action) -> Fault {
        let fault = Fault::default();
        self.0.state().armed.push((pick, action, fault.clone()));
        fault
    }

    /// Forgets the faults that have not met their request.
    pub fn disarm(&self) {
        self.0.state().armed.clear();
    }

    pub fn counters(&self) -> Counters {
        self.0.state().counters
    }

    /// The number of connections open now.
    pub fn open_connections(&self) -> usize {
        self.0.state().links.len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        self.0.state().silence = Silence::default();
        self.0.healed.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn refuse(&self) {
        let mut state = self.state();
        if let Some(listener) = state.listener.take() {
            super::process::stop_listening(&listener);
        }
        state.links.iter().for_each(|link| link.cut());
    }

    /// False if the proxy began to refuse after this connection was accepted.
    fn admit(&self, link: &Arc<Link>) -> bool {
        let mut state = self.state();
        state.links.push(link.clone());
        state.counters.connections += 1;
        state.listener.is_some()
    }

    /// Waits until traffic may pass in this direction.
    fn pass(&self, link: &Link, to_server: bool) {
        let silent = |State { silence, .. }: &mut State| {
            (if to_server { silence.requests } else { silence.replies })
                || link.origin().is_some_and(|origin| silence.origins.contains(&origin))
        };
        drop(self.healed.wait_while(self.state(), silent));
    }

    /// Gives the fault that this frame sets off, if any.
    fn count_request(&self, frame: &Frame) -> Option<(Action, Fault)> {
        let mut state = self.state();
        state.counters.bytes_to_server += frame.bytes.len() as u64;
        if !frame.is_message {
            return None;
        }
        state.counters.requests += 1;
        let listings = [opcode::GET_CHILDREN, opcode::GET_CHILDREN2, opcode::MULTI_READ];
        state.counters.bulk_watches += u64::from(frame.opcode == Some(opcode::SET_WATCHES));
        state.counters.listings += u64::from(frame.opcode.is_some_and(|code| listings.contains(&code)));
        let index = state.armed.iter_mut().position(|(pick, ..)| pick.takes(frame))?;
        let (_, action, fault) = state.armed.remove(index);
        Some((action, fault))
    }

    /// The next hold, if it is for this frame, which waits behind a held one.
    fn take_hold(&self, frame: &Frame) -> Option<Fault> {
        let armed = &mut self.state().armed;
        let is_for_it =
            |(pick, action, _): &mut (Pick, Action, Fault)| *action == Action::Hold && pick.takes(frame);
        let index = armed.iter_mut().position(is_for_it).filter(|_| frame.is_message)?;
        Some(armed.remove(index).2)
    }

    fn count_reply(&self, frame: &Frame) {
        let counters = &mut self.state().counters;
        counters.notifications += u64::from(frame.call == Some(frame::NOTIFICATION));
        counters.bytes_to_client += frame.bytes.len() as u64;
        counters.replies += u64::from(frame.is_message);
    }
}
