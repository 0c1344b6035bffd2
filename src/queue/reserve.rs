//! Making a reservation of a ticket that holds. It stays where it is, so the rule knows no difference.
//!
//! A reservation outlives everyone, so none may be left that its maker has not been told of.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::sessions::{SETTLE, Sessions};
use crate::model::data::Note;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::store::OwnTicket;

/// What the caller leaves for the ticket's task.
pub(super) struct Order {
    reply: oneshot::Sender<Result<Unclaimed>>,
    unsettled: Unsettled,
}

/// Keeps the client from closing while a reservation may stand that nobody knows of.
struct Unsettled(Arc<Sessions>);

impl Drop for Unsettled {
    fn drop(&mut self) {
        if !self.0.runtime.is_inherited() {
            self.0.unsettled.update(|count| *count -= 1);
        }
    }
}

/// A reservation on its way to the caller. It is lifted if that has gone.
pub(crate) struct Unclaimed(Option<(Unsettled, Name, Entry)>);

impl Unclaimed {
    pub(crate) fn claim(mut self) {
        self.0 = None;
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        let Some((unsettled, name, ticket)) = self.0.take() else { return };
        let runtime = unsettled.0.runtime.clone();
        if runtime.is_inherited() {
            return;
        }
        // A close that has stopped waiting for the lift still waits for its warning.
        unsettled.0.tasks.update(|tasks| *tasks += 1);
        runtime.spawn(Box::pin(async move {
            let lifted = tokio::select! {
                biased;
                lifted = unsettled.0.remove(&name, &ticket) => lifted,
                never = warn_if_slow(&unsettled.0, &name, &ticket) => match never {},
            };
            if let Err(cause) = lifted {
                tracing::warn!("{}", in_doubt(&name, &ticket, &cause));
            }
            unsettled.0.tasks.update(|tasks| *tasks -= 1);
            drop(unsettled);
        }));
    }
}

impl Order {
    pub(super) fn new(sessions: &Arc<Sessions>) -> (Self, oneshot::Receiver<Result<Unclaimed>>) {
        sessions.unsettled.update(|count| *count += 1);
        let (reply, answer) = oneshot::channel();
        (Self { reply, unsettled: Unsettled(sessions.clone()) }, answer)
    }

    /// Ends the ticket's life as one of ours: it becomes a reservation, or is deleted.
    pub(super) async fn carry_out(self, name: &Name, own: &dyn OwnTicket) {
        let Self { mut reply, unsettled } = self;
        let abandoned = async {
            reply.closed().await;
            warn_if_slow(&unsettled.0, name, own.entry()).await
        };
        let converted = tokio::select! {
            biased;
            converted = convert(&unsettled.0, name, own) => converted,
            never = abandoned => match never {},
        };
        let answer = converted.map(|()| Unclaimed(Some((unsettled, name.clone(), own.entry().clone()))));
        if let Err(Err(unheard)) = reply.send(answer) {
            tracing::warn!("{unheard}");
        }
    }
}

async fn convert(sessions: &Arc<Sessions>, name: &Name, own: &dyn OwnTicket) -> Result<()> {
    let note = Note::Held { since: SystemTime::now(), deadline: None };
    let refusal =
        |failure: Error| Error::new(failure.kind(), format!("could not reserve {name:?}: {failure}"));
    let revoked =
        || Error::new(ErrorKind::Revoked, format!("the ticket for {name:?} was revoked at its turn"));
    let error = match own.note(&note).await {
        Ok(true) => match own.reserve().await {
            Ok(true) => return Ok(()),
            Ok(false) => revoked(),
            // Only a removal by its id is sure to reach what it may have become, also after its session.
            Err(failure) => match sessions.remove(name, own.entry()).await {
                Ok(()) => refusal(failure),
                Err(cause) => in_doubt(name, own.entry(), &cause),
            },
        },
        Ok(false) => revoked(),
        Err(failure) => refusal(failure),
    };
    let _ = own.release(false).await;
    Err(error)
}

/// For while a reservation is being taken back. The process may be ended before that has failed.
async fn warn_if_slow(sessions: &Sessions, name: &Name, ticket: &Entry) -> Infallible {
    sleep(SETTLE).await;
    tracing::warn!("{}", in_doubt(name, ticket, &sessions.backend.stalled()));
    std::future::pending().await
}

pub(crate) fn in_doubt(name: &Name, ticket: &Entry, cause: &Error) -> Error {
    let message = format!(
        "a reservation of {name:?} may stand, with the ticket {}; release that before you reserve again: {cause}",
        ticket.id
    );
    Error::new(cause.kind(), message)
}
