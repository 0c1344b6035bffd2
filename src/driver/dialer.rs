//! Finding a member that works. Attempts start one after another and overlap, so a silent member delays the
//! next by a moment only, and a slow one can still win.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::credentials::Credentials;
use super::pace::Pace;
use super::service::{Fault, Service, Way};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::lock;
use crate::runtime::{Moment, Runtime};

pub(crate) const NO_ANSWER: &str = "no answer; check the servers and the network";
/// For how long a member's trouble is taken to explain a stall.
const RECENT: Duration = Duration::from_secs(5);

pub(super) struct Dialer<S: Service> {
    pub(super) service: Arc<S>,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) members: Vec<String>,
    credentials: Credentials<S>,
    last_trouble: Mutex<Option<(Moment, String)>>,
}

/// What went wrong during one search.
pub(super) struct Troubles {
    /// The latest cause for each member.
    causes: Vec<String>,
    /// The latest round in which each has failed.
    rounds: Vec<u32>,
    refusal: Option<Error>,
    /// Whether any member has been full or electing.
    is_passing: bool,
}

impl<S: Service> Dialer<S> {
    pub(super) fn new(service: S, runtime: Arc<dyn Runtime>) -> Result<Self> {
        let service = Arc::new(service);
        let (members, credentials) = (service.members(), Credentials::load(&*service)?);
        Ok(Self { service, runtime, members, credentials, last_trouble: Mutex::default() })
    }

    pub(super) fn no_troubles(&self) -> Troubles {
        let count = self.members.len();
        Troubles {
            causes: vec![NO_ANSWER.into(); count],
            rounds: vec![0; count],
            refusal: None,
            is_passing: false,
        }
    }

    /// Tries the members from `first` on until one succeeds, and says which. It fails if the session has
    /// expired, or if a round ends with a refusal and no member to hope for.
    pub(super) async fn search<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        (first, stagger): (usize, Duration),
        pace: &Pace,
        troubles: &mut Troubles,
        attempt: impl Fn(Way<S::Credentials>) -> F,
    ) -> Result<(usize, T), Fault> {
        let (count, mut running, mut round) = (self.members.len(), FuturesUnordered::new(), 0);
        loop {
            let credentials = self.credentials.reload(&self.service, pace.stagger).await;
            let (began, mut has_hope) = (Instant::now(), false);
            for place in first..first + count {
                let (member, turn) = (place % count, place / count + round as usize);
                let way = Way { member, turn, credentials: credentials.clone(), began: self.runtime.now() };
                let trying = timeout(pace.attempt, attempt(way));
                running.push(async move { (round, member, trying.await) });
                let is_last = place + 1 == first + count;
                let next = (Instant::now() + stagger).max(if is_last { began + pace.round() } else { began });
                while let Ok(Some((of_round, failed, outcome))) = timeout_at(next, running.next()).await {
                    troubles.causes[failed] = match outcome {
                        Ok(Ok(made)) => return Ok((failed, made)),
                        Ok(Err(Fault::Expired)) => return Err(Fault::Expired),
                        Ok(Err(Fault::Refused(error))) => troubles.refusal.insert(error).to_string(),
                        Ok(Err(Fault::Passing(cause))) => {
                            (has_hope, troubles.is_passing) = (true, true);
                            cause
                        }
                        Ok(Err(Fault::Unknown(cause))) => cause,
                        // A later attempt may have found out why.
                        Err(_) if of_round < troubles.rounds[failed] => troubles.causes[failed].clone(),
                        Err(_) => NO_ANSWER.into(),
                    };
                    troubles.rounds[failed] = troubles.rounds[failed].max(of_round);
                    self.note_trouble(failed, &troubles.causes[failed]);
                    if !is_last && (of_round, failed) == (round, member) {
                        break;
                    }
                }
            }
            if let Some(refusal) = troubles.refusal.take_if(|_| !has_hope) {
                return Err(refusal.into());
            }
            sleep_until(began + pace.back_off(round)).await;
            round += 1;
        }
    }

    pub(super) fn note_trouble(&self, member: usize, cause: &str) {
        let member = &self.members[member];
        tracing::debug!(%member, cause, "a member of {} failed: {member}: {cause}", self.service.address());
        if cause != NO_ANSWER {
            self.explain_stall(format!("{member}: {cause}"));
        }
    }

    /// For a while, a request that runs out of time is put down to this.
    pub(super) fn explain_stall(&self, cause: String) {
        *lock(&self.last_trouble) = Some((self.runtime.now(), cause));
    }

    /// The error for a search that has run out of time.
    pub(super) fn unreachable(&self, Troubles { causes, refusal, is_passing, .. }: Troubles) -> Error {
        let each = self.members.iter().zip(&causes).map(|(member, cause)| format!("{member}: {cause}"));
        let is_alike = causes.iter().all(|cause| *cause == causes[0]);
        let cause = if is_alike { causes[0].clone() } else { Vec::from_iter(each).join(". ") };
        let error =
            Error::new(ErrorKind::Unreachable, format!("cannot reach {}: {cause}", self.service.address()));
        refusal.unwrap_or(if is_passing { error.passing() } else { error })
    }

    /// The error for an open session that has stopped answering.
    pub(super) fn stalled(&self) -> Error {
        let recent = lock(&self.last_trouble).clone().filter(|(at, _)| self.runtime.now() - *at < RECENT);
        let cause = recent.map_or("check the servers and the network".into(), |(_, cause)| cause);
        Error::new(ErrorKind::Unreachable, format!("no answer from {}; {cause}", self.service.address()))
    }
}
