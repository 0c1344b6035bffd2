//! Passing signals on to the job, so that it gets each once.

use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::Supervisor;
use crate::os::linux::pause::Pause;
use crate::os::linux::relay::Recipient;
use crate::os::linux::signals::{self, Caught, ENDING, HARMLESS, Origin, STOPPING};
use crate::os::linux::supervise::message::Phase;
use crate::os::linux::{sweep, tree};

impl Supervisor {
    pub(super) fn relay_signals(&mut self) {
        if self.relay.listen() && self.job.has_started {
            self.ask(if self.status.is_none() { Phase::Running } else { Phase::Ended });
        }
        if self.relay.socket().is_none() {
            self.witness_news = None;
        }
        if self.has_answered() {
            self.relay.front_has_reported();
        }
        for sending in self.relay.settled() {
            if sending.is_owed(self.job_is_apart()) {
                self.pass_on(sending.signal, signals::forward);
            }
            if asks_to_end(sending.signal) && sending.has_reached_fairlock() {
                self.was_job_asked_to_end |= sending.has_reached(false) || self.relay.may_have_missed();
            }
            if sending.signal == libc::SIGTERM && sending.has_reached(false) {
                self.wide_term = Some(sending);
            }
        }
    }

    /// `timeout` and shells make a group of their own.
    fn job_is_apart(&self) -> bool {
        signals::group_of(self.job.pid) != signals::group_of(self.front)
    }

    fn pass_on(&mut self, signal: i32, send: fn(Pid, i32)) {
        if self.job.has_started && self.status.is_none() {
            tracing::debug!("passing signal {signal} on to the job");
            self.must_end_tree |= asks_to_end(signal);
            self.was_job_asked_to_end |= asks_to_end(signal);
            send(self.job.pid, signal);
        }
    }

    pub(super) fn take(&mut self, Caught { signal, origin }: Caught, recipient: Recipient) {
        let enclosing = matches!(origin, Origin::Process(sender) if self.enclosing.contains(&sender));
        let to_tree = enclosing && matches!(signal, libc::SIGTERM | libc::SIGCONT);
        let to_group = origin == Origin::Terminal || (enclosing && !to_tree);
        let job_has_it = to_tree || (to_group && !self.job_is_apart());
        if asks_to_end(signal) {
            self.signal = Some(signal);
            let too_late_for_job = self.status.is_some() && self.has_answered();
            self.must_end_tree |= origin != Origin::Terminal || too_late_for_job;
            self.was_job_asked_to_end |= to_tree || to_group;
        }
        if !signals::is_for_program(signal) {
            if !job_has_it {
                self.stop_or_continue(signal, origin);
            }
        } else if !self.job.has_started {
            if !HARMLESS.contains(&signal) && !signals::is_ignored(signal) {
                self.signal = Some(signal);
            }
        } else if to_tree {
            self.tree_term = Some(Instant::now());
        } else if let (Origin::Process(sender), false) = (origin, to_group) {
            self.relay.note(signal, sender, recipient);
        } else if !job_has_it {
            self.pass_on(signal, if to_group { signals::send_to_group } else { signals::forward });
        }
    }

    /// The pause leaves out the witness, which must go on telling whom a signal has reached.
    pub(in crate::os::linux) fn begin_pause(&mut self) -> Pause {
        self.holds_tree_still = true;
        self.signal = None;
        Pause::sparing(self.relay.witness())
    }

    pub(in crate::os::linux) fn end_pause(&mut self) {
        self.holds_tree_still = false;
        if let Some((signal, origin)) = self.deferred.take() {
            self.stop_or_continue(signal, origin);
        }
    }

    fn stop_or_continue(&mut self, signal: i32, origin: Origin) {
        if self.holds_tree_still || self.status.is_some() {
            self.deferred = Some((signal, origin));
            return;
        }
        let (stop, apart) = (STOPPING.contains(&signal), self.job_is_apart());
        let missed_by_fg = apart && self.front_follows && origin != Origin::Other;
        if stop || self.stop_forwarded || missed_by_fg {
            self.stop_forwarded = stop;
            if apart {
                // With its parent in another session that group is orphaned, and heeds no stop but STOP.
                signals::send_to_group(self.job.pid, if stop { libc::SIGSTOP } else { signal });
            } else {
                signals::forward(self.job.pid, signal);
            }
        }
    }

    /// Whether it is not yet known who else has had a signal.
    pub(in crate::os::linux) fn is_settling(&self) -> bool {
        self.relay.due().is_some()
    }

    /// Sends TERM to the tree, but not to the part that someone else has sent it to `within` this time.
    pub(in crate::os::linux) fn terminate_tree(&self, within: Duration) -> Vec<i32> {
        let wide = self.wide_term.as_ref().filter(|term| term.age() < within);
        let ours = signals::group_of(self.front);
        let all_have_had_it = self.tree_term.is_some_and(|sent| sent.elapsed() < within);
        let have_had_it = |group| all_have_had_it || wide.is_some_and(|term| term.has_reached(group != ours));
        sweep::terminate(tree::walk(&[], drop), have_had_it)
    }
}

/// One that the caller ignores, as under `nohup`, means nothing to us. The job may still have a handler for it.
fn asks_to_end(signal: i32) -> bool {
    ENDING.contains(&signal) && !signals::is_ignored(signal)
}
