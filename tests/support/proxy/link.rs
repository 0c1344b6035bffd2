//! One proxied connection: a thread for each direction, which forwards whole frames or nothing.

use std::collections::VecDeque;
use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::frame::{Frame, Reader};
use super::{Action, Fault, Protocol, Shared};

pub(super) struct Link {
    client: TcpStream,
    server: TcpStream,
    origin: Mutex<Option<SocketAddr>>,
    /// Also locked around every write to the server, so that frames do not interleave.
    held: Mutex<VecDeque<Frame>>,
    /// The call whose reply is to be lost.
    doomed: Mutex<Option<(Option<i32>, Action, Fault)>>,
}

impl Link {
    /// Carries a connection until it ends.
    pub fn serve(shared: &Arc<Shared>, client: TcpStream) -> io::Result<()> {
        let server = connect(shared)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (origin, held, doomed) = Default::default();
        let link = Arc::new(Link { client, server, origin, held, doomed });
        if !shared.admit(&link) {
            link.cut();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _ = link.carry_requests(shared);
                // Silence hides a close too. A held request still needs the server's side.
                shared.pass(&link, true);
                if link.held.lock().unwrap().is_empty() {
                    let _ = link.server.shutdown(Shutdown::Write);
                }
            });
            let _ = link.carry_replies(shared);
            shared.pass(&link, false);
            link.cut();
        });
        shared.state().links.retain(|other| !Arc::ptr_eq(other, &link));
        Ok(())
    }

    pub fn origin(&self) -> Option<SocketAddr> {
        *self.origin.lock().unwrap()
    }

    pub fn cut(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }

    pub fn deliver(&self) {
        let mut held = self.held.lock().unwrap();
        if let Some(frame) = held.pop_front() {
            let _ = (&self.server).write_all(&frame.bytes);
        }
    }

    fn carry_requests(self: &Arc<Self>, shared: &Shared) -> io::Result<()> {
        let mut reader = Reader::new(BufReader::new(&self.client), shared.protocol, true);
        loop {
            let frame = reader.read()?;
            if frame.origin.is_some() {
                *self.origin.lock().unwrap() = frame.origin;
            }
            shared.pass(self, true);
            let mut held = self.held.lock().unwrap();
            if let Some(last) = held.back_mut()
                && (matches!(shared.protocol, Protocol::ZooKeeper | Protocol::Postgres)
                    || last.call == frame.call)
            {
                match shared.take_hold(&frame) {
                    Some(fault) => {
                        held.push_back(frame);
                        fault.fire(self);
                    }
                    None => last.bytes.extend(frame.bytes),
                }
                continue;
            }
            match shared.count_request(&frame) {
                None => {}
                Some((action @ (Action::LoseReply | Action::LoseReplyAndRefuse), fault)) => {
                    *self.doomed.lock().unwrap() = Some((frame.call, action, fault));
                }
                Some((Action::LoseRequest, fault)) => {
                    self.cut();
                    fault.fire(self);
                    return Ok(());
                }
                Some((action @ (Action::Hold | Action::HoldAndCut), fault)) => {
                    assert!(held.is_empty(), "one held call per connection");
                    held.push_back(frame);
                    if action == Action::HoldAndCut {
                        let _ = self.client.shutdown(Shutdown::Both);
                    }
                    fault.fire(self);
                    continue;
                }
            }
            (&self.server).write_all(&frame.bytes)?;
        }
    }

    fn carry_replies(self: &Arc<Self>, shared: &Shared) -> io::Result<()> {
        let mut reader = Reader::new(BufReader::new(&self.server), shared.protocol, false);
        loop {
            let frame = reader.read()?;
            shared.pass(self, false);
            let doomed = self.doomed.lock().unwrap().take_if(|(call, ..)| *call == frame.call);
            if let Some((_, action, fault)) = doomed {
                if action == Action::LoseReplyAndRefuse {
                    shared.refuse();
                }
                self.cut();
                fault.fire(self);
                return Ok(());
            }
            shared.count_reply(&frame);
            // A client that has gone is noticed by the other thread.
            let _ = (&self.client).write_all(&frame.bytes);
        }
    }
}

/// A follower may call before its new leader listens. Refused, it would call again; accepted by us and then
/// dropped, it leaves the leader waiting for `initLimit`. So we call again for it.
fn connect(shared: &Shared) -> io::Result<TcpStream> {
    let retries = if shared.protocol == Protocol::ZooKeeperQuorum { 150 } else { 0 };
    for _ in 0..retries {
        match TcpStream::connect(shared.target) {
            Ok(server) => return Ok(server),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    TcpStream::connect(shared.target)
}
