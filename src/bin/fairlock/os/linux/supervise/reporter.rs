//! The supervisor's way to the caller's standard error, which is through the front.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::message::ToFront;
use crate::log;
use crate::os::linux::channel::Link;
use crate::os::linux::procfs::Process;
use crate::os::linux::tree;
use crate::os::unix::terminal;

const LONGEST_LINE: usize = 1000;

#[derive(Clone)]
pub struct Reporter {
    pub(super) link: Arc<Link>,
    pub(super) refresh: Arc<Notify>,
    /// A keeper has no front, and keeps no stream open. It speaks to the process of `--pid`.
    pub(super) script: Arc<OnceLock<Process>>,
}

impl Reporter {
    pub(super) fn say(&self, message: &str) {
        let message: String = message.chars().take(2 * LONGEST_LINE).collect();
        if let Some(script) = self.script.get() {
            script.tell(&log::line(&message));
        } else if !self.link.send(&ToFront::Say(message.clone())) && terminal::is_writable() {
            let _ = rustix::io::write(rustix::stdio::stderr(), log::line(&message).as_bytes());
        }
    }

    /// Tells of a run that has entered our locks.
    pub fn note_nested_run(&self, pid: i32) {
        if !tree::is_descendant(pid) {
            self.link.send(&ToFront::LeaveTickets);
        }
    }

    /// Waits until someone is looking at the live line, and it is due.
    pub async fn line_wanted(&self) {
        self.refresh.notified().await;
    }

    /// The first of the `forms` that fits is shown, with as much of the `details` as does.
    pub fn show(&self, forms: &[String], details: &str) {
        let cut = |text: &str| text.chars().take(LONGEST_LINE / 2).collect();
        self.link.send(&ToFront::Show(forms.iter().map(|form| cut(form)).collect(), cut(details)));
    }
}
