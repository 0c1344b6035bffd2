//! The supervisor before and after its job.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use super::probe::Prober;
use super::reporter::Reporter;
use crate::exit::Exit;
use crate::log;
use crate::os::caller::Caller;
use crate::os::ending;
use crate::os::interrupts::Interrupts;

/// The supervisor before it has a runtime.
pub struct Forked {
    pub(super) caller: Caller,
    pub(super) argv: Vec<OsString>,
    pub(super) live_line: bool,
}

pub struct TicketId {
    pub name: String,
    pub id: String,
}

pub struct Supervisor {
    pub(super) caller: Caller,
    pub(super) argv: Vec<OsString>,
    pub(super) interrupts: Interrupts,
    reporter: Reporter,
    called_off: Option<Exit>,
}

impl Supervisor {
    /// Call this inside the runtime.
    pub fn new(Forked { caller, argv, live_line }: Forked, _enclosing: Vec<i32>) -> io::Result<Self> {
        let interrupts = Interrupts::catch()?;
        let reporter = Reporter::start(live_line)?;
        let messenger = reporter.clone();
        log::divert(move |message| messenger.say(message));
        // Unwinding would release the lock under the job. Dying leaves both to the guard.
        std::panic::set_hook(Box::new(|panic| {
            eprint!("{}", log::line(&format!("{panic}; please report this")));
            std::process::abort();
        }));
        Ok(Self { caller, argv, interrupts, reporter, called_off: None })
    }

    pub fn front(&self) -> i32 {
        std::process::id().cast_signed()
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    pub fn prober(&self) -> Prober {
        Prober(self.caller)
    }

    /// How the run ends if something has called the job off before its start.
    pub fn called_off(&self) -> Option<Exit> {
        self.called_off
    }

    /// Resolves when that has happened. Cancel safe.
    pub async fn until_called_off(&mut self) -> Exit {
        match self.called_off {
            Some(exit) => exit,
            None => *self.called_off.insert(self.interrupts.next().await),
        }
    }

    /// Resolves when one comes that asks the run to end. Cancel safe.
    pub async fn next_signal(&mut self) {
        self.interrupts.next().await;
    }

    /// Clears the screen. Returns false if the job is called off.
    pub async fn prepare(&mut self, _tickets: Vec<TicketId>) -> io::Result<bool> {
        let reporter = self.reporter();
        tokio::select! {
            biased;
            _ = self.until_called_off() => Ok(false),
            () = reporter.clear() => Ok(true),
        }
    }

    /// Nothing is left behind to end the session later.
    pub fn detach(&mut self, _: Exit) -> bool {
        false
    }

    pub fn exit(self, exit: Exit) -> ! {
        fairlock::flush_events();
        self.reporter.finish();
        ending::end(exit)
    }

    // The guard comes and goes with the job, and no other process needs telling.

    pub fn wake_within(&mut self, _: Option<Duration>) {}

    pub fn wait_again(&mut self) {}

    pub fn dismiss_guard(&mut self) {}

    pub async fn clear_up(&mut self) {}
}
