//! The queue before a file's lock: join it, at the front wait for the kernel, and with the lock in hand leave it.
//!
//! Success always means that the kernel has granted the lock. The queue gives only order, so whatever goes wrong
//! with it, the request joins again or goes on without it, and never fails for that.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::late_file::LateFile;
use super::stuck;
use crate::api::builder::ClientBuilder;
use crate::api::client::Client;
use crate::api::info::TicketInfo;
use crate::backend::Address;
use crate::model::data::MAX_LABEL_BYTES;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Mode;
use crate::runtime::os::{self, ByteRange, Held, Identity, LockKind, Lockable};
use crate::runtime::{BorrowingWait, Moment, Runtime, background};

/// How long a queue may keep silent before a request goes on without it.
const PATIENCE: Duration = Duration::from_secs(2);
/// When a waiter first looks for one that is stuck at the front, and how seldom it comes to.
const FIRST_LOOK: Duration = Duration::from_millis(100);
const RAREST_LOOK: Duration = Duration::from_secs(15);

/// A directory of queues. It has a client only once somebody has had to wait.
#[derive(Clone, Debug)]
pub(super) struct Queues {
    address: Address,
    /// Without this, each wait has a client of its own, which leaves nothing behind at `exec`.
    shares_a_client: bool,
}

impl Queues {
    /// Any address but a directory's stands for the default one.
    pub(super) fn at(address: Option<Address>) -> Self {
        let address = address.filter(|address| matches!(address, Address::Local(_)));
        Self { address: address.unwrap_or(Address::Local(None)), shares_a_client: false }
    }

    pub(super) fn sharing_a_client(self) -> Self {
        Self { shares_a_client: true, ..self }
    }

    fn client(&self) -> Result<Client> {
        let builder = ClientBuilder::new(Ok(self.address.clone())).connect_timeout(PATIENCE);
        if self.shares_a_client { builder.shared() } else { builder.build() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) kind: LockKind,
    pub(super) timeout: Option<Duration>,
    pub(super) queues: Queues,
}

impl Terms {
    /// Starts the clock.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.timeout.map(|timeout| Moment(os::time_since_boot()) + timeout)
    }

    /// Locks `file` if that takes no wait. `None` means to [`wait`](Self::wait), and false to give up. `is_new`
    /// says that it can have no lock yet.
    pub(super) fn take_at_once(&self, file: Lockable<'_>, is_new: bool) -> Result<Option<bool>> {
        let kind = self.kind;
        let failed = |error| cannot_lock(shown(file), error);
        let identity = os::identity_of_lockable(file).map_err(failed)?;
        // Those who queue wait for such a lock, so to wait behind them would be to wait for ever.
        let has_lock = || !is_new && os::held(file, kind) != Held::No;
        let is_nested = || kind.is_shared && os::is_under_shared_lock(identity, kind);
        if self.queues.address.has_tickets(&queue_name(identity, kind)?) && !has_lock() && !is_nested() {
            return Ok(None);
        }
        let is_taken = os::try_take(file, kind).map_err(failed)?;
        Ok((is_taken || self.timeout == Some(Duration::ZERO)).then_some(is_taken))
    }

    /// Waits for the lock on `file`, and returns false if the time ran out. With `late`, that gets the lock, and
    /// `file` only stands in for it.
    pub(super) async fn wait(
        &self,
        file: Lockable<'_>,
        late: Option<&LateFile<'_>>,
        deadline: Option<Moment>,
    ) -> Result<bool> {
        let kind = self.kind;
        let failed = |error| cannot_lock(shown(file), error);
        let name = queue_name(os::identity_of_lockable(file).map_err(failed)?, kind)?;
        let keeps_its_lock = kind.is_fcntl() && os::held(file, kind) != Held::No;
        let queues = Some(self.queues.clone()).filter(|_| !keeps_its_lock);
        match background() {
            Ok(runtime) => {
                let waiter = Waiter { file, late, kind, name, deadline, runtime: runtime.clone() };
                BorrowingWait::new(runtime, waiter.wait(queues)).await
            }
            Err(_) if os::try_take(to_lock(file, late)?, kind).map_err(failed)? => Ok(true),
            Err(_) if self.timeout == Some(Duration::ZERO) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn queue_name((device, inode): Identity, kind: LockKind) -> Result<Name> {
    let suffix = match kind.range {
        None => String::new(),
        Some(ByteRange { start: 0, length: 0 }) => "-fcntl".into(),
        Some(ByteRange { start, length }) => format!("-fcntl-{start}-{length}"),
    };
    Name::parse(&format!("fairlock.flock/{device}-{inode}{suffix}"))
}

fn to_lock<'a>(file: Lockable<'a>, late: Option<&'a LateFile<'_>>) -> Result<Lockable<'a>> {
    late.map_or(Ok(file), LateFile::open)
}

struct Waiter<'a> {
    file: Lockable<'a>,
    late: Option<&'a LateFile<'a>>,
    kind: LockKind,
    name: Name,
    deadline: Option<Moment>,
    runtime: Arc<dyn Runtime>,
}

impl Waiter<'_> {
    async fn wait(self, queues: Option<Queues>) -> Result<bool> {
        let Some(queues) = queues else { return self.wait_for_kernel().await };
        let queued = async {
            let client = queues.client()?;
            let taken = self.queue(&client).await;
            if !queues.shares_a_client {
                let _ = client.close().await;
            }
            taken
        };
        match queued.await {
            Ok(taken) => taken,
            Err(cause) => {
                tracing::warn!(%cause, "waiting for {} in no order: {cause}", shown(self.file));
                self.wait_for_kernel().await
            }
        }
    }

    /// The outer error is the queue's, and the inner one the file's.
    async fn queue(&self, client: &Client) -> Result<Result<bool>> {
        let path = os::path_of(self.file).unwrap_or_default().to_string_lossy().into_owned();
        let label = &path[..path.floor_char_boundary(MAX_LABEL_BYTES)];
        let lock = client.rwlock(self.name.as_str())?;
        while self.time_left() != Some(Duration::ZERO) {
            let request = if self.kind.is_shared { lock.read() } else { lock.write() }.label(label);
            let request = self.time_left().into_iter().fold(request, |request, left| request.timeout(left));
            let front = tokio::select! {
                biased;
                front = request.into_future() => match front {
                    Err(error) if matches!(error.kind(), ErrorKind::Revoked | ErrorKind::Busy) => continue,
                    front => front?,
                },
                () = self.keep_moving(client) => return Ok(Ok(true)),
            };
            let taken = tokio::select! {
                biased;
                taken = self.wait_for_kernel() => Some(taken),
                () = front.revoked() => None,
                _ = front.lost() => None,
            };
            // A `try` that follows must not find this ticket.
            let _ = front.release().await;
            if let Some(taken) = taken {
                return Ok(taken);
            }
        }
        // A `try` takes no ticket, which could make another fail although the lock is free for both.
        let conflicts = |ticket: &TicketInfo| !self.kind.is_shared || ticket.mode() != Mode::Shared;
        let is_behind = self.pass_the_stuck(client).await?.iter().any(conflicts);
        Ok(if is_behind && !self.has_lock() { Ok(false) } else { self.try_take() })
    }

    /// Ends the waits that the kernel alone would not have. It returns only with the lock.
    async fn keep_moving(&self, client: &Client) {
        let mut pause = self.time_left().map_or(FIRST_LOOK, |left| FIRST_LOOK.min(left / 2));
        while self.runtime.sleep(pause).await.is_ok() {
            if self.has_lock() && self.try_take().unwrap_or(false) {
                return;
            }
            // Reading a long queue costs far more, and nobody is stuck while a writer holds.
            if stuck::is_free(self.file, LockKind { is_shared: true, ..self.kind }) {
                let look = self.pass_the_stuck(client);
                match self.late {
                    Some(late) => late.look_for_all(look).await,
                    None => drop(look.await),
                }
            }
            pause = (pause * 4).clamp(FIRST_LOOK, RAREST_LOOK);
        }
        std::future::pending().await
    }

    async fn pass_the_stuck(&self, client: &Client) -> Result<Vec<TicketInfo>> {
        stuck::pass(client, self.name.as_str(), self.file, self.kind.range).await
    }

    async fn wait_for_kernel(&self) -> Result<bool> {
        if self.try_take()? {
            return Ok(true);
        } else if self.time_left() == Some(Duration::ZERO) {
            return Ok(false);
        }
        let time_is_up = self.runtime.within(self.deadline, std::future::pending::<()>());
        os::wait_for_lock(to_lock(self.file, self.late)?, self.kind, time_is_up)
            .await?
            .map_err(|error| cannot_lock(shown(self.file), error))
    }

    /// What another process has taken for the same open file while we waited.
    fn held(&self) -> Held {
        if self.late.is_some() { Held::No } else { os::held(self.file, self.kind) }
    }

    fn has_lock(&self) -> bool {
        matches!(self.held(), Held::Shared | Held::Exclusive)
    }

    fn try_take(&self) -> Result<bool> {
        // If it failed, flock(2) would take that process's lock away.
        if !self.kind.is_shared && !self.kind.is_fcntl() && self.held() == Held::Shared {
            return Ok(false);
        }
        os::try_take(to_lock(self.file, self.late)?, self.kind)
            .map_err(|error| cannot_lock(shown(self.file), error))
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline - self.runtime.now())
    }
}

pub(super) fn shown(file: Lockable<'_>) -> String {
    os::path_of(file).map_or("the file".into(), |path| format!("{path:?}"))
}

pub(super) fn cannot_lock(file: impl Display, error: io::Error) -> Error {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let kind = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => ErrorKind::Denied,
        InvalidFilename | InvalidInput | NotADirectory => ErrorKind::InvalidInput,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot lock {file}: {error}")).with_source(error)
}
