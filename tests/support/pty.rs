//! A program on a pseudo-terminal, with a user's keyboard and a record of the screen.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{default_signals, spawn_bound, wait_for};

pub const COLUMNS: u16 = 100;
pub const PROMPT: &str = "prompt> ";

pub struct Terminal {
    keyboard: File,
    written: Arc<Mutex<Vec<u8>>>,
    seen: usize,
    pub program: Child,
}

impl Terminal {
    /// An interactive `bash`, at its prompt.
    pub fn shell(mut bash: Command) -> Self {
        bash.args(["--norc", "--noprofile", "--noediting", "-i"]).env("PS1", PROMPT).env("HISTFILE", "");
        let mut terminal = Self::open(bash);
        terminal.expect(PROMPT);
        terminal
    }

    /// The command leads the terminal's session.
    pub fn open(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: 24, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let side = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        command
            .stdin(side())
            .stdout(side())
            .stderr(side())
            .env("TERM", "xterm")
            .env("LC_ALL", "C")
            .env_remove("LESS");
        default_signals(&mut command);
        // SAFETY: the closure makes two system calls, and does not allocate.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            });
        }
        let (program, written) = (spawn_bound(command), Arc::new(Mutex::new(Vec::new())));
        let (mut screen, record) = (keyboard.try_clone().unwrap(), written.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut bytes) {
                record.lock().unwrap().extend(&bytes[..length]);
            }
        });
        Self { keyboard, written, seen: 0, program }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types a line, and passes over its echo.
    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\n")).expect(&format!("{line}\r\n"))
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    /// Waits for `text`, and returns what came between the last text that was expected and this.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let (at, before) = wait_for(text, || {
            let fresh = &self.written.lock().unwrap()[self.seen..];
            let at = fresh.windows(text.len()).position(|window| window == text.as_bytes())?;
            Some((at, String::from_utf8_lossy(&fresh[..at]).into_owned()))
        });
        self.seen += at + text.len();
        before
    }

    #[track_caller]
    pub fn expect_code(&mut self, code: u8) -> &mut Self {
        self.expect(PROMPT).enter("echo $?");
        assert_eq!(self.until(PROMPT), format!("{code}\r\n"));
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let written = self.written.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            eprintln!("the terminal got {:?}", String::from_utf8_lossy(&written));
        }
        let _ = self.program.kill();
        let _ = self.program.wait();
    }
}
