//! The local peer and floor. They block their thread, which is theirs alone.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{CWD, FlockOperation, Mode, flock, mkfifoat};

use super::{Contender, NO_TICKET, Result};

pub struct Flock(File);

impl Flock {
    pub fn open(path: &str) -> Result<Flock> {
        Ok(Flock(File::create(path)?))
    }
}

impl Contender for Flock {
    async fn acquire(&mut self) -> Result<i64> {
        flock(&self.0, FlockOperation::LockExclusive)?;
        Ok(NO_TICKET)
    }

    async fn release(&mut self) -> Result<()> {
        Ok(flock(&self.0, FlockOperation::Unlock)?)
    }
}

/// One byte goes round the processes: the least that a fair lock whose waiters sleep must do.
pub struct Ring {
    path: String,
    number: usize,
    from: File,
    to: Option<File>,
}

impl Ring {
    pub fn join(path: &str, number: usize) -> Result<Ring> {
        mkfifoat(CWD, pipe(path, number), Mode::RUSR | Mode::WUSR)?;
        let mut from = open(&pipe(path, number))?;
        if number == 0 {
            from.write_all(&[0])?;
        }
        Ok(Ring { path: path.into(), number, from, to: None })
    }
}

impl Contender for Ring {
    async fn acquire(&mut self) -> Result<i64> {
        self.from.read_exact(&mut [0])?;
        Ok(NO_TICKET)
    }

    async fn release(&mut self) -> Result<()> {
        let to = match &mut self.to {
            Some(to) => to,
            // Everyone has joined before the first release.
            None => {
                let next = pipe(&self.path, self.number + 1);
                self.to.insert(open(&if Path::new(&next).exists() { next } else { pipe(&self.path, 0) })?)
            }
        };
        Ok(to.write_all(&[0])?)
    }
}

fn pipe(path: &str, number: usize) -> String {
    format!("{path}-{number}")
}

/// For both reading and writing, so that neither end waits for the other or outlives it.
fn open(pipe: &str) -> Result<File> {
    Ok(File::options().read(true).write(true).open(pipe)?)
}
