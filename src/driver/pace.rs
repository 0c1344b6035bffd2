//! How long the driver waits for things. Each time follows from the TTL, since a holder that loses its member
//! must have found another before its lease runs short.

use std::sync::Mutex;
use std::time::Duration;

use crate::runtime::watched::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Pace {
    /// How long a heartbeat may take before other members are tried: 1.5 s at the default TTL.
    pub(super) patience: Duration,
    /// How long an attempt to connect may take. A lease that runs from its start must still be of use.
    pub(super) attempt: Duration,
    /// How long an attempt has to itself before the next member is tried as well.
    pub(super) stagger: Duration,
    dice: Mutex<fastrand::Rng>,
}

impl Pace {
    pub(super) fn new(ttl: Duration, seed: u64) -> Self {
        let seconds = Duration::from_secs;
        let patience = (ttl / 10).clamp(seconds(1), seconds(3)).min(ttl.max(seconds(1)) / 4);
        Self {
            patience,
            attempt: (ttl / 4).clamp(seconds(3), seconds(10)),
            stagger: (patience / 4).min(Duration::from_millis(250)),
            dice: Mutex::new(fastrand::Rng::with_seed(seed)),
        }
    }

    /// From the start of one round of the members to the next, while some are silent. TCP's own retries grow
    /// seconds apart, so only a new attempt finds a service soon after it is back.
    pub(super) fn round(&self) -> Duration {
        self.jitter(self.patience * 2 / 3)
    }

    /// The pause after `failures` quick failures in a row, and one more.
    pub(super) fn back_off(&self, failures: u32) -> Duration {
        self.jitter((FIRST_PAUSE * (1 << failures.min(8))).min(self.patience / 3))
    }

    pub(super) fn any_number(&self) -> usize {
        lock(&self.dice).u16(..).into()
    }

    /// Clients that lost their server together must not all come back together.
    fn jitter(&self, longest: Duration) -> Duration {
        longest.mul_f64(1.0 - lock(&self.dice).f64() / 3.0)
    }
}
