//! Ending the tickets of others. A reservation has nobody to ask, so whatever would ask it deletes it.

use std::time::Duration;

use super::client::Client;
use super::info::TicketInfo;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Mode, Plea};
use crate::queue::record;

/// How long the owner of a ticket that is to be deleted gets to read why.
const NOTICE: Duration = Duration::from_millis(300);

impl Client {
    /// Asks the ticket with this id to leave, or else every holder. Returns those that were asked.
    ///
    /// A holder sees [`Guard::revoked`](crate::Guard::revoked) and keeps the lock until it releases. A
    /// waiter leaves, with the error [`Revoked`](crate::ErrorKind::Revoked). Both can tell who has asked, and so can
    /// the lock's [history](Self::history). A reservation is lifted, if it is named or is the only holder. This never breaks exclusion.
    pub async fn revoke(&self, name: &str, ticket: Option<&str>) -> Result<Vec<TicketInfo>> {
        self.plead(name, ticket, Plea::Revoke, Some(self.revocation(None)?)).await
    }

    /// Like [`revoke`](Self::revoke), and says why, in one line of up to 256 bytes.
    pub async fn revoke_with_reason(
        &self,
        name: &str,
        ticket: Option<&str>,
        reason: &str,
    ) -> Result<Vec<TicketInfo>> {
        self.plead(name, ticket, Plea::Revoke, Some(self.revocation(Some(reason))?)).await
    }

    /// Revokes the ticket with this id because its work is done, as `fairlock release` does. Returns whether there
    /// was one. Its holder can tell by [`Guard::is_asked_to_release`](crate::Guard::is_asked_to_release).
    pub async fn ask_to_release(&self, name: &str, ticket: &str) -> Result<bool> {
        Ok(!self.plead(name, Some(ticket), Plea::Release, None).await?.is_empty())
    }

    /// Deletes the ticket with this id, or else those of every holder. Returns those that were deleted. A reservation
    /// counts as in [`revoke`](Self::revoke).
    ///
    /// **The next holder may start before the old one has stopped.** The old one is told promptly, but
    /// only its fence protects the resource.
    pub async fn force_revoke(&self, name: &str, ticket: Option<&str>) -> Result<Vec<TicketInfo>> {
        let chosen = self.choose(name, ticket).await?;
        for info in &chosen {
            self.remove(name, info).await?;
        }
        Ok(chosen)
    }

    /// Like [`force_revoke`](Self::force_revoke), but it first gives fairlock's own holders and waiters up to 0.3 s to
    /// learn who does this and why, as [`revoke_with_reason`](Self::revoke_with_reason) tells them.
    pub async fn force_revoke_with_notice(
        &self,
        name: &str,
        ticket: Option<&str>,
        reason: Option<&str>,
    ) -> Result<Vec<TicketInfo>> {
        let why = self.revocation(reason)?.by_force();
        let chosen = self.choose(name, ticket).await?;
        let mut told = Vec::new();
        for info in chosen.iter().filter(|info| info.pid().is_some() && !info.is_reserved()) {
            match self.plead_with(name, info, Plea::Revoke, Some(why.clone())).await {
                // The right to delete a ticket may come without the right to write to it.
                Err(error) if error.kind() == ErrorKind::Denied => {}
                asked => asked.map(|()| told.push(info.id()))?,
            }
        }
        let runtime = &self.sessions.runtime;
        let due = runtime.now() + NOTICE;
        while runtime.now() < due && self.queue(name).await?.iter().any(|info| told.contains(&info.id())) {
            runtime.sleep(NOTICE / 15).await?;
        }
        for info in &chosen {
            self.remove(name, info).await?;
        }
        Ok(chosen)
    }

    /// Ends the [reservation](crate::Acquire::reserve) with this id. Returns whether it stood. Any other ticket's
    /// id, a text that can be no id, and an address with no store are errors.
    pub async fn lift(&self, name: &str, ticket: &str) -> Result<bool> {
        if ticket.is_empty() || !ticket.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::invalid(format!("{ticket:?} is no ticket's id")));
        }
        let queue = self.queue(name).await?;
        let is_meant = |info: &&TicketInfo| info.id() == ticket || info.sequence().to_string() == ticket;
        let problem = match queue.iter().find(is_meant) {
            Some(info) if !info.is_reserved() => {
                format!("the ticket {ticket} of {name:?} is no reservation; revoke it")
            }
            Some(info) if info.id() != ticket => {
                format!("{ticket} is a ticket's number; give its id, {}", info.id())
            }
            Some(info) => return self.remove(name, info).await.map(|()| true),
            None if self.has_store().await? => return Ok(false),
            None => format!("there is no such store: no lock was ever taken at {}", self.address()),
        };
        Err(Error::invalid(problem))
    }

    fn revocation(&self, reason: Option<&str>) -> Result<Revocation> {
        let owner = &self.sessions.settings.owner;
        Revocation::new(&owner.user, &owner.host, reason)
    }

    /// They are chosen once, so that a retry cannot reach the next holder.
    async fn choose(&self, name: &str, ticket: Option<&str>) -> Result<Vec<TicketInfo>> {
        let mut chosen = self.queue(name).await?;
        chosen.retain(|info| ticket.map_or(info.is_holding(), |id| info.id() == id));
        // Whoever means to stop the jobs must not also put a broken GPU back.
        if chosen.len() > 1 {
            chosen.retain(|info| !info.is_reserved());
        }
        Ok(chosen)
    }

    async fn remove(&self, name: &str, info: &TicketInfo) -> Result<()> {
        self.sessions.remove(&Name::parse(name)?, &info.entry).await
    }

    async fn plead(
        &self,
        name: &str,
        ticket: Option<&str>,
        plea: Plea,
        why: Option<Revocation>,
    ) -> Result<Vec<TicketInfo>> {
        let chosen = self.choose(name, ticket).await?;
        if chosen.is_empty() {
            return Ok(chosen);
        }
        for info in chosen.iter().filter(|info| !info.is_reserved()) {
            self.plead_with(name, info, plea, why.clone()).await?;
        }
        // One of them may have become a reservation just before it was asked.
        let is_chosen = |info: &TicketInfo| chosen.iter().any(|other| other.id() == info.id());
        for info in self.queue(name).await?.iter().filter(|info| info.is_reserved() && is_chosen(info)) {
            self.remove(name, info).await?;
        }
        Ok(chosen)
    }

    async fn plead_with(
        &self,
        name: &str,
        info: &TicketInfo,
        plea: Plea,
        why: Option<Revocation>,
    ) -> Result<()> {
        let entry = info.entry.clone();
        let recordable = info.fence().filter(|_| info.mode() == Mode::Exclusive);
        let plead = self.ask(Name::parse(name)?, move |session, name| {
            let (entry, why) = (entry.clone(), why.clone());
            async move {
                // The holder closes its entry as soon as it is asked. A record that we cannot write must not stop us.
                if let Some((fence, why)) = recordable.zip(why.as_ref())
                    && let Err(error) = record::note_revocation(&*session, &name, fence, why).await
                {
                    tracing::debug!("could not say in the record of {name:?} who has revoked it: {error}");
                }
                session.plead(&name, &entry, plea, why.as_ref()).await
            }
        });
        plead.await
    }
}
