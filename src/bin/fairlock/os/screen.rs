//! A waiter's standard error: messages, and the live line below them.
//!
//! Output waits here until it can be written, so a full pipe or a paused terminal holds up nothing else.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write, stderr};

#[cfg(unix)]
use super::unix::terminal;
#[cfg(windows)]
use super::windows::terminal;
use crate::{log, text};

const ERASE: &str = "\r\x1b[K";
const MOST_PENDING: usize = 1000;

pub struct Screen {
    pending: VecDeque<String>,
    line_shown: bool,
}

impl Screen {
    pub const fn new() -> Self {
        Self { pending: VecDeque::new(), line_shown: false }
    }

    pub fn can_show_line() -> bool {
        stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn is_ours() -> bool {
        terminal::is_ours()
    }

    pub fn say(&mut self, message: &str) {
        self.erase_line();
        if self.pending.len() == MOST_PENDING {
            self.pending.pop_front();
        }
        self.write(log::line(message));
    }

    pub fn show_line(&mut self, forms: &[String], details: &str) {
        if self.pending.is_empty() && Self::is_ours() {
            let columns = terminal_size::terminal_size_of(stderr()).map_or(0, |(width, _)| width.0.into());
            // Room is left for the echo of ^C: a line that wraps cannot be erased.
            let room = if columns == 0 { 80 } else { usize::max(columns, 4) } - 3;
            let forms: Vec<_> = forms.iter().map(|form| text::escape(form)).collect();
            let line = forms.iter().find(|form| text::fit(form, room) == **form).or(forms.last());
            let line = line.cloned().unwrap_or_default() + &text::escape(details);
            self.write(format!("\r{}\x1b[K", text::fit(&line, room)));
            self.line_shown = true;
        }
    }

    pub fn erase_line(&mut self) {
        if std::mem::take(&mut self.line_shown) && Self::is_ours() {
            self.write(ERASE.into());
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.pending.is_empty()
    }

    fn write(&mut self, output: String) {
        self.pending.push_back(output);
        self.catch_up();
    }

    pub fn catch_up(&mut self) {
        while self.is_behind() && terminal::is_writable() {
            self.write_next();
        }
    }

    /// Writes the rest, however long that takes.
    pub fn finish(&mut self) {
        while self.is_behind() {
            self.write_next();
        }
    }

    fn write_next(&mut self) {
        let _ = stderr().write_all(self.pending.pop_front().unwrap_or_default().as_bytes());
    }
}
