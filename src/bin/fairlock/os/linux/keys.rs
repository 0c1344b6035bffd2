//! Ending the command when `q` is pressed. However it ends, the terminal is left as it was found.

use std::io::stdin;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

use super::process::is_in_foreground;
use super::signals::{self, ENDING, Inbox, Mask};

pub struct QuitKey(Termios);

impl QuitKey {
    /// `None` if standard input is not our terminal. The process must have no other thread yet.
    pub fn listen() -> Option<Self> {
        let before = tcgetattr(stdin()).ok().filter(|_| is_in_foreground())?;
        let mask =
            Mask::of(ENDING.into_iter().filter(|&signal| !signals::is_ignored(signal))).with([libc::SIGCONT]);
        let (mut keys, restore) = (before.clone(), before.clone());
        keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        keys.special_codes[SpecialCodeIndex::VMIN] = 1;
        // A thread of its own, since the command may be waiting for its service.
        let listening = Inbox::open(&mask).and_then(|inbox| {
            set(&keys);
            std::thread::Builder::new().spawn(move || {
                let signal = until_quit(&inbox, &keys);
                set(&restore);
                signal.into_iter().for_each(signals::die_by);
                std::process::exit(signal.map_or(0, |signal| 128 + signal));
            })
        });
        let this = Self(before);
        listening.inspect_err(|_| mask.unblock()).ok().map(|_| this)
    }
}

impl Drop for QuitKey {
    fn drop(&mut self) {
        set(&self.0);
    }
}

fn set(modes: &Termios) {
    if is_in_foreground() {
        let _ = tcsetattr(stdin(), OptionalActions::Now, modes);
    }
}

/// Returns the signal, unless it was the key or the end of the terminal.
fn until_quit(inbox: &Inbox, keys: &Termios) -> Option<i32> {
    let (input, mut key) = (stdin(), [0]);
    loop {
        let mut awaited = [PollFd::new(&inbox.0, PollFlags::IN), PollFd::new(&input, PollFlags::IN)];
        let _ = poll(&mut awaited, None);
        match inbox.next().map(|caught| caught.signal) {
            // The shell has put its own modes in place meanwhile.
            Some(libc::SIGCONT) => set(keys),
            Some(signal) => return Some(signal),
            None if awaited[1].revents().is_empty() => {}
            None if rustix::io::read(&input, &mut key) != Ok(1) || key.eq_ignore_ascii_case(b"q") => {
                return None;
            }
            None => {}
        }
    }
}
