//! The supervisor's way to the caller's standard error, which is through the front.

use std::sync::Arc;

use tokio::sync::Notify;

use super::message::ToFront;
use super::screen;
use crate::log;
use crate::os::channel::Link;

const LONGEST_LINE: usize = 1000;

#[derive(Clone)]
pub struct Reporter {
    pub(super) link: Arc<Link>,
    pub(super) refresh: Arc<Notify>,
}

impl Reporter {
    pub(super) fn say(&self, message: &str) {
        let message: String = message.chars().take(2 * LONGEST_LINE).collect();
        if !self.link.send(&ToFront::Say(message.clone())) && screen::is_writable() {
            let _ = rustix::io::write(rustix::stdio::stderr(), log::line(&message).as_bytes());
        }
    }

    /// Waits until someone is looking at the live line, and it is due.
    pub async fn line_wanted(&self) {
        self.refresh.notified().await;
    }

    /// The first of these that fits is shown.
    pub fn show(&self, lines: &[String]) {
        self.link.send(&ToFront::Show(
            lines.iter().map(|line| line.chars().take(LONGEST_LINE).collect()).collect(),
        ));
    }
}
