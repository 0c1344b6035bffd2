//! `fairlock acquire`: a run whose supervisor starts no job, and stays behind as the keeper of the hold.
//!
//! The lock passes on only once no nested run is left. A process that the hold is tied to is not ours to kill: it gets
//! TERM and the time of `--grace`.

use std::io::Write;
use std::time::{Duration, Instant};

use fairlock::{Client, Guard, Outcome};
use tokio::time::sleep;

use super::enclose::{NestListener, NestedRuns};
use super::entries::Entries;
use super::grant::{Grant, Lease};
use super::hold::LONGEST_NAP;
use super::nest::{Chain, ENTERED, Kept, Reply};
use super::{Args, FAREWELL, Refusal};
use crate::exit::{self, Exit, Failure};
use crate::os::other::OtherProcess;
use crate::supervise::Supervisor;

/// How long after `--max-hold` a step may still come that nobody has told.
const LATE_STEPS: Duration = Duration::from_secs(3600);

/// Wait for a lock, and keep it for later commands
///
/// It waits as `fairlock run` does, leaves a process behind that holds the ticket, and prints KEY=VALUE lines
/// that need no quoting: the variables of `fairlock run`, but for FAIRLOCK_NAME. With those in the environment, `fairlock run` of this lock enters at once,
/// `fairlock check` checks it and `fairlock release` ends it.
///
/// The hold also ends with PID, or at --max-hold. One of the two is required, so that none is forgotten for ever.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  held=$(fairlock acquire deploy --pid $$) && export $held
  fairlock acquire deploy --supersede --max-hold 1h >> \"$GITHUB_ENV\"")]
#[command(mut_arg("max_hold", |limit| limit.help("End the hold after DUR")))]
pub struct AcquireArgs {
    #[command(flatten)]
    pub args: Args,

    /// End the hold when this process ends. It gets TERM if the hold is lost, revoked or overdue
    #[arg(long, value_name = "PID", help_heading = "Holding", value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
}

impl AcquireArgs {
    pub fn check_bound(&self) -> Result<(), Failure> {
        let message = "a hold needs a bound; give --pid PID, as in --pid $$, or --max-hold DUR";
        if self.pid.is_some() || self.args.max_hold.is_some() {
            Ok(())
        } else {
            Err(Failure::new(exit::BAD_INPUT, message))
        }
    }
}

pub(super) fn find(pid: i32) -> Result<OtherProcess, Failure> {
    let found =
        OtherProcess::find(pid).map_err(|error| Failure::io(&format!("watch process {pid}"), error))?;
    found.ok_or_else(|| Failure::new(exit::BAD_INPUT, format!("there is no process {pid} for --pid")))
}

enum End {
    Released,
    /// The process that it was tied to has ended.
    Abandoned,
    Lost(String),
}

pub(super) struct Keeper<'a> {
    pub supervisor: &'a mut Supervisor,
    pub client: &'a Client,
    pub args: &'a Args,
    pub process: Option<&'a OtherProcess>,
}

pub(super) async fn ended(process: Option<&OtherProcess>) {
    match process {
        Some(process) => process.ended().await,
        None => std::future::pending().await,
    }
}

impl Keeper<'_> {
    /// Returns the fence of a grant whose release is not confirmed.
    pub async fn keep(
        mut self,
        mut grant: Grant,
        chain: &Chain,
        listener: NestListener,
    ) -> Result<Option<u64>, Refusal> {
        let (client, nested) = (self.client, &NestedRuns::default());
        self.hand_over(&mut grant, chain, &listener).await?;
        let limit = self.args.max_hold.map(|limit| Instant::now() + limit);
        let hold = async {
            let end = self.watch(&grant, nested, limit).await;
            self.wind_down(&grant, nested, &end).await;
            end
        };
        let end = tokio::select! {
            biased;
            end = hold => end,
            never = listener.serve(client, &grant, nested) => match never {},
        };
        if matches!(end, End::Released) {
            grant.set_outcome(if nested.has_failed.get() { Outcome::Failed } else { Outcome::Ok }, None);
        }
        let is_dismissed = self.supervisor.signal.is_some();
        let released = super::release(self.supervisor, &grant).await;
        grant.entries = Entries::default();
        let unconfirmed = (!matches!(released, Some(Ok(())))).then_some(grant.held.fence);
        let is_lost = matches!(end, End::Lost(_));
        let verdict = match (end, released) {
            (End::Lost(why), _) => Failure::new(exit::LOST, why),
            (_, Some(released)) => released.map_or_else(Failure::from, |()| Failure::silent(0)),
            (_, None) => Failure::new(exit::UNREACHABLE, super::unconfirmed(client)),
        };
        if is_lost && !is_dismissed {
            // The later steps are to learn of the loss, and must not take the lock anew.
            let asked = async {
                while nested.releasers.borrow().is_empty() {
                    nested.left().await;
                }
            };
            let left = limit
                .filter(|_| self.process.is_none())
                .map(|limit| (limit + LATE_STEPS).saturating_duration_since(Instant::now()));
            tokio::select! {
                biased;
                () = asked => {}
                () = ended(self.process) => {}
                () = sleep(left.unwrap_or(Duration::MAX)) => {}
                () = super::next_signal(self.supervisor) => {}
                never = listener.serve(client, &grant, nested) => match never {},
            }
        }
        let reply = Reply::Checked(verdict.code, verdict.message);
        nested.releasers.borrow().iter().for_each(|link| _ = link.send(&reply));
        Ok(unconfirmed)
    }

    /// Prints the variables, and lets the caller go on.
    async fn hand_over(
        &mut self,
        grant: &mut Grant,
        chain: &Chain,
        listener: &NestListener,
    ) -> Result<(), Refusal> {
        super::clear_up(self.supervisor).await;
        if let Some(signal) = self.supervisor.signal.or(self.supervisor.front_gone.then_some(libc::SIGKILL)) {
            return Err(Refusal::CalledOff(Exit::by_signal(signal)));
        }
        if !grant.tickets.contains_key(&grant.name) {
            tracing::warn!(
                "{:?} is held already, by an enclosing run or an earlier acquire; this only enters that hold",
                grant.name
            );
            // With the enclosing run's id, a release would end that run's hold.
            grant.held.id = format!("{ENTERED}{}", listener.token());
        }
        let kept = Kept {
            address: self.client.address().into(),
            name: grant.name.clone(),
            id: grant.held.id.clone(),
        };
        let variables = grant.variables(chain.with(listener.token(), Some(kept)));
        // A name can have any character.
        let line = |(key, value): (String, Option<String>)| {
            value.filter(|_| key != "FAIRLOCK_NAME").map(|value| format!("{key}={value}\n"))
        };
        let lines: String = variables.into_iter().filter_map(line).collect();
        std::io::stdout()
            .write_all(lines.as_bytes())
            .map_err(|error| Failure::io("write to standard output", error))?;
        self.supervisor.detach(Exit::Code(0));
        Ok(())
    }

    async fn watch(&mut self, grant: &Grant, nested: &NestedRuns, limit: Option<Instant>) -> End {
        let own = grant.own();
        let lost = |why: &str| End::Lost(format!("the hold of {:?} was lost: {why}", grant.name));
        loop {
            let left = limit.map(|limit| limit.saturating_duration_since(Instant::now()));
            if own.iter().any(|guard| guard.is_revoked() && !guard.is_asked_to_release()) {
                return lost("it was revoked");
            } else if left == Some(Duration::ZERO) {
                return lost("--max-hold has passed");
            } else if self.supervisor.signal.take_if(|signal| *signal == libc::SIGHUP).is_none()
                && self.supervisor.signal.is_some()
            {
                return lost("its keeper was told to end");
            } else if grant.lease().is_some() && !grant.has_time_to_spare() && !grant.is_lost() {
                return lost(&format!("no answer from {}", self.client.address()));
            } else if !grant.is_lost()
                && (own.iter().any(Guard::is_revoked) || !nested.releasers.borrow().is_empty())
            {
                return End::Released;
            }
            let nap =
                grant.lease().map(|lease| lease.until_term().min(LONGEST_NAP)).into_iter().chain(left).min();
            tokio::select! {
                biased;
                why = own.lost() => return End::Lost(format!("{:?}: {why}", grant.name)),
                order = grant.entries.order() => return lost(order.reason()),
                () = ended(self.process) => return End::Abandoned,
                () = own.revoked() => {}
                () = nested.left() => {}
                () = self.supervisor.step() => {}
                () = sleep(nap.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    /// Returns when the lock may pass on.
    async fn wind_down(&self, grant: &Grant, nested: &NestedRuns, end: &End) {
        let _ = nested.ending.set(if let End::Lost(why) = end { Some(why.clone()) } else { None });
        let mut told = self.process.filter(|_| matches!(end, End::Lost(_)));
        told.inspect(|process| process.terminate());
        nested.ask_to_leave(&[]);
        let (own, kill_at) = (grant.own(), Instant::now() + self.args.grace);
        loop {
            let lease = if own.is_lost() || grant.entries.check().is_err() {
                Duration::ZERO
            } else {
                grant.lease().map_or(Duration::MAX, Lease::until_kill)
            };
            let left = kill_at.saturating_duration_since(Instant::now()).min(lease);
            if left.is_zero() {
                nested.dismiss();
            }
            // A process that asks for the release has stopped its work.
            if nested.is_empty()
                && (told.is_none() || left.is_zero() || !nested.releasers.borrow().is_empty())
            {
                return;
            }
            tokio::select! {
                biased;
                () = nested.left() => {}
                () = ended(told) => told = None,
                _ = own.lost(), if !left.is_zero() => {}
                _ = grant.entries.order(), if !left.is_zero() => nested.dismiss(),
                () = sleep(left.min(FAREWELL)), if !left.is_zero() => {}
            }
        }
    }
}
