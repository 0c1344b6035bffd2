//! How the library's threads wake an event loop: through a descriptor.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::os::{self, Socket};
use crate::{lock, process};

#[pyclass(frozen)]
pub struct Bell(Arc<Shared>);

struct Shared {
    /// A forked child shares the sockets, and must neither ring nor take the ring of its parent.
    pid: u32,
    ear: Socket,
    clapper: Socket,
    rung: Mutex<Vec<u64>>,
}

struct Ring(Arc<Shared>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        if self.0.pid != process::pid() {
            return;
        }
        let mut rung = lock(&self.0.rung);
        rung.push(self.1);
        if rung.len() == 1 {
            // There is never more than this one byte, so it has room.
            let _ = (&self.0.clapper).write(&[0]);
        }
    }
}

impl Bell {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(Ring(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let (ear, clapper) = os::socket_pair()?;
        ear.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { pid: process::pid(), ear, clapper, rung: Mutex::default() })))
    }

    fn fileno(&self) -> i64 {
        os::number_of(&self.0.ear)
    }

    fn rung(&self) -> Vec<u64> {
        if self.0.pid != process::pid() {
            return Vec::new();
        }
        let mut rung = lock(&self.0.rung);
        let _ = (&self.0.ear).read(&mut [0]);
        std::mem::take(&mut rung)
    }
}
