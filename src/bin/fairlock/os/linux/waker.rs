//! Keeps a process from staying stopped, so that no lease runs out under a running job.
//!
//! A timer's CONT continues a process like any other's, so nobody else has to be awake for it. A STOP discards a
//! CONT that is still pending, so there are later timers too.

use std::io;
use std::ptr::null_mut;
use std::time::Duration;

/// When each timer fires, in periods.
const DELAYS: [u32; 3] = [1, 3, 9];

pub struct Waker {
    timers: Vec<libc::timer_t>,
    period: Duration,
}

impl Waker {
    pub fn new(period: Duration) -> io::Result<Self> {
        let timers = DELAYS.iter().map(|_| create_timer()).collect::<io::Result<_>>()?;
        let waker = Self { timers, period };
        waker.wind();
        Ok(waker)
    }

    /// A period of zero turns it off.
    pub fn set_period(&mut self, period: Duration) {
        self.period = period;
        self.wind();
    }

    /// Call this after each CONT, or at least once a period.
    pub fn wind(&self) {
        for (&timer, periods) in self.timers.iter().zip(DELAYS) {
            let delay = self.period * periods;
            // SAFETY: the setting is plain integers and outlives the call, and the timer is never deleted.
            unsafe {
                let mut setting: libc::itimerspec = std::mem::zeroed();
                setting.it_value.tv_sec = delay.as_secs() as _;
                setting.it_value.tv_nsec = delay.subsec_nanos() as _;
                libc::timer_settime(timer, 0, &setting, null_mut());
            }
        }
    }
}

fn create_timer() -> io::Result<libc::timer_t> {
    // SAFETY: zeros are a valid event, and both pointers are to live locals.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGCONT;
        let mut timer = null_mut();
        match libc::timer_create(libc::CLOCK_BOOTTIME, &mut event, &mut timer) {
            0 => Ok(timer),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
