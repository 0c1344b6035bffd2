//! Ctrl-C and Ctrl-Break.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

use crate::exit::Exit;

/// Either of them.
pub struct Interrupt;

pub struct Interrupts(RefCell<(CtrlC, CtrlBreak)>);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(RefCell::new((ctrl_c()?, ctrl_break()?))))
    }

    /// Cancel safe.
    pub async fn next_signal(&self) -> Interrupt {
        poll_fn(|context| {
            let (c, break_key) = &mut *self.0.borrow_mut();
            let has_come = c.poll_recv(context).is_ready() || break_key.poll_recv(context).is_ready();
            if has_come { Poll::Ready(Interrupt) } else { Poll::Pending }
        })
        .await
    }

    /// Waits for one, and says how to end. Cancel safe.
    pub async fn next(&self) -> Exit {
        self.next_signal().await;
        Exit::Interrupted
    }
}
