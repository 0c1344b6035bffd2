//! A fault waits for one request, and fires once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::super::eventually;
use super::frame::Frame;
use super::link::Link;

/// Which request a fault waits for, counted over all connections from when it is armed.
#[derive(Clone, Debug, Default)]
pub struct Pick {
    skip: usize,
    opcodes: Vec<i32>,
    pattern: Vec<u8>,
}

impl Pick {
    /// The next request that passes the filters below.
    pub fn next() -> Pick {
        Pick::default()
    }

    /// The `n`th request, from 1, that passes the filters below.
    pub fn nth(n: usize) -> Pick {
        Pick { skip: n - 1, ..Pick::default() }
    }

    /// Counts only ZooKeeper requests with one of these [`opcode`](super::opcode)s.
    pub fn opcodes(self, opcodes: &[i32]) -> Pick {
        Pick { opcodes: opcodes.to_vec(), ..self }
    }

    /// Counts only requests that contain these bytes: a path, say, or a label.
    pub fn containing(self, pattern: impl AsRef<[u8]>) -> Pick {
        Pick { pattern: pattern.as_ref().to_vec(), ..self }
    }

    /// Counts the request, and tells whether it is the one.
    pub(super) fn takes(&mut self, request: &Frame) -> bool {
        let counts = (self.opcodes.is_empty()
            || request.opcode.is_some_and(|opcode| self.opcodes.contains(&opcode)))
            && (self.pattern.is_empty()
                || request.bytes.windows(self.pattern.len()).any(|bytes| bytes == self.pattern));
        if counts && self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        counts
    }
}

/// What happens to the picked request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The server gets it. When the reply comes, the connection is cut instead.
    LoseReply,
    /// The same, and then the proxy refuses connections until healed.
    LoseReplyAndRefuse,
    /// The connection is cut, and the server never gets it.
    LoseRequest,
    /// It waits for [`Fault::deliver`]. The connection's later requests wait behind it, but on
    /// etcd other calls overtake it.
    Hold,
    /// The same, but the client's side is cut at once, while the server's stays open.
    HoldAndCut,
}

/// The test's view of an armed fault.
#[derive(Clone, Default)]
pub struct Fault(Arc<Progress>);

#[derive(Default)]
struct Progress {
    fired: AtomicBool,
    link: OnceLock<Arc<Link>>,
}

impl Fault {
    /// Whether the reply or request has been lost, or the request is being held.
    pub fn fired(&self) -> bool {
        self.0.fired.load(Ordering::SeqCst)
    }

    /// Waits until it has fired.
    #[track_caller]
    pub fn wait(&self) {
        eventually("the fault to fire", || self.fired());
    }

    /// Sends the connection's oldest held request on to the server, and those behind it up to the next hold.
    #[track_caller]
    pub fn deliver(&self) {
        self.0.link.get().expect("the fault has not fired").deliver();
    }

    pub(super) fn fire(&self, link: &Arc<Link>) {
        let _ = self.0.link.set(link.clone());
        self.0.fired.store(true, Ordering::SeqCst);
    }
}
