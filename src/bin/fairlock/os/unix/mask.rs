//! Signal masks and dispositions.

use std::mem::MaybeUninit;
use std::ptr::null;

/// The signals that ask a job to end.
pub const ENDING: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

#[derive(Clone, Copy)]
pub struct Mask(pub libc::sigset_t);

impl Mask {
    pub fn of(signals: impl IntoIterator<Item = i32>) -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: `sigemptyset` initialises the set.
        let empty = unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            set.assume_init()
        };
        Self(empty).with(signals)
    }

    pub fn with(mut self, signals: impl IntoIterator<Item = i32>) -> Self {
        for signal in signals {
            // SAFETY: the set is initialised.
            unsafe { libc::sigaddset(&mut self.0, signal) };
        }
        self
    }

    /// Blocks these signals too, and returns the mask from before.
    pub fn block(&self) -> Self {
        self.change(libc::SIG_BLOCK)
    }

    pub fn unblock(&self) {
        self.change(libc::SIG_UNBLOCK);
    }

    pub fn apply(&self) {
        self.change(libc::SIG_SETMASK);
    }

    fn change(&self, how: i32) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both sets are initialised and outlive the call.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only writes to `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal, null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Returns only in the first process of a container, which the kernel shields from its own signals.
pub fn die_by(signal: i32) {
    set_ignored(signal, false);
    Mask::of([signal]).unblock();
    // SAFETY: `raise` takes no pointer.
    unsafe { libc::raise(signal) };
}
