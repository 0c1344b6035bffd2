//! Runs readiness checks.

use std::ffi::OsStr;
use std::io;
use std::process::Stdio;

use super::guard::Guard;
use crate::os::caller::Caller;
use crate::os::family::Family;
use crate::os::program;

#[derive(Clone)]
pub struct Prober(pub(super) Caller);

/// A check whose answer is no longer wanted is killed.
struct Probe(Option<Family>);

impl Prober {
    /// Whether the shell text succeeds. It gets neither the job's input nor its output.
    pub async fn succeeds(&self, text: &OsStr) -> io::Result<bool> {
        let mut command = self.0.command(&program::shell(text.into()));
        command.stdin(Stdio::null()).stdout(io::stderr());
        let mut probe = Probe(None);
        let family = probe.0.insert(Family::new()?);
        let guard = Guard::start(family, None)?;
        family.start(&mut command, &guard.input)?;
        while family.status().is_none() {
            family.changed().await;
        }
        let has_succeeded = family.status().is_some_and(|status| status.success());
        drop(guard);
        probe.0.take().into_iter().for_each(Family::let_go);
        Ok(has_succeeded)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Family::kill);
    }
}
