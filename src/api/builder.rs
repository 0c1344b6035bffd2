//! The settings of a client.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::api::client::{Client, check_ttl};
use crate::api::shared;
use crate::backend::{self, Address, url_file};
use crate::driver::secret::Password;
use crate::model::data::Owner;
use crate::model::error::{Error, Result};
use crate::queue::sessions::{Sessions, Settings};
use crate::runtime::{Threads, os};
use crate::store::lease::DEFAULT_TTL;

/// Sets up a [`Client`]. A setting that is not valid is reported when the client is made.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::builder("mem://builder").ttl(Duration::from_secs(30)).connect().await?;
/// # client.close().await }
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it makes a client"]
pub struct ClientBuilder {
    address: Result<Address>,
    is_from_url_file: bool,
    ttl: Duration,
    connect_timeout: Duration,
    password: Option<Password>,
    pid: Option<u32>,
}

impl ClientBuilder {
    pub(crate) fn new(address: Result<Address>) -> Self {
        Self {
            address,
            is_from_url_file: false,
            ttl: DEFAULT_TTL,
            connect_timeout: Duration::from_secs(10),
            password: None,
            pid: None,
        }
    }

    /// A builder for this machine's default locks, as in [`Client::local`]. It reads `/etc/fairlock/url` now.
    pub fn local() -> Self {
        match url_file::address() {
            Ok(Some(address)) => {
                Self { is_from_url_file: true, ..Self::new(backend::check_default(address)) }
            }
            Ok(None) => Self::new(backend::check_default(Address::Local(None))),
            Err(error) => Self::new(Err(error)),
        }
    }

    /// A builder for the locks in a directory, as in [`Client::directory`].
    pub fn directory(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let bytes = path.as_os_str().as_encoded_bytes();
        // A stray line end, say, would silently give other locks.
        Self::new(if bytes.is_empty() || bytes.iter().any(u8::is_ascii_control) {
            Err(Error::invalid(format!("invalid directory {path:?}: it is empty or has a control character")))
        } else {
            Ok(Address::Local(Some(path.into())))
        })
    }

    /// How long a lock outlives a holder that has died or is cut off: 15 s by default, from 100 ms to a day.
    ///
    /// The service may grant another TTL. A local directory needs none.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// How long to wait for the service before calling it unreachable: 10 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// The password of the address's user, in place of any that the address gives.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(Password::Given(password.into()));
        self
    }

    /// The process that tickets name as their owner, for a helper that locks on behalf of another. It is
    /// only shown: tickets still live and die with this process.
    pub fn owner_pid(mut self, pid: u32) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Makes the client and waits for its first session.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.sessions.ask(|session| async move { session.has_store(true).await }).await?;
        Ok(client)
    }

    /// Makes a client that connects on first use, so that a request's timeout covers connecting too.
    pub fn build(self) -> Result<Client> {
        self.build_with(Threads::Start)
    }

    /// Makes a client that is closed from the start, and so has no thread and no descriptor.
    ///
    /// It checks these settings, resolves the [address](Client::address), and checks the names, slots and members
    /// of the locks that it is asked for. Its requests fail as [`Closed`](crate::ErrorKind::Closed).
    pub fn build_closed(self) -> Result<Client> {
        self.build_with(Threads::None)
    }

    /// This process's client with these settings, which is made if there is none. A forked child gets its own.
    ///
    /// It ends within 4 s once no clone, lock, ticket or guard is left, and at most 16 such clients are kept. So
    /// call this for each piece of work, and keep the builder.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
    /// let locks = fairlock::Client::builder("mem://shared");
    /// let guard = locks.shared()?.mutex("deploy")?.lock().await?;
    /// # guard.release().await }
    /// ```
    pub fn shared(&self) -> Result<Client> {
        shared::client(self)
    }

    fn build_with(self, threads: Threads) -> Result<Client> {
        let Self { address, is_from_url_file, ttl, connect_timeout, password, pid } = self;
        let name_the_file = |error: Error| {
            if !is_from_url_file {
                return error;
            }
            Error::new(error.kind(), format!("{error} (the address is from {})", url_file::shown()))
        };
        let address = with_password(address?, password).map_err(name_the_file)?;
        if connect_timeout.is_zero() {
            return Err(Error::invalid("the connect timeout is zero; give the service time to answer"));
        }
        let owner =
            Owner { host: os::host_name(), pid: pid.unwrap_or_else(std::process::id), user: os::user_name() };
        let settings = Settings { ttl: check_ttl(ttl)?, connect_timeout, owner };
        let (runtime, backend) = backend::select(address, threads).map_err(name_the_file)?;
        Ok(Client { sessions: Sessions::new(runtime, backend, settings) })
    }
}

fn with_password(mut address: Address, password: Option<Password>) -> Result<Address> {
    #[cfg(feature = "postgres")]
    if let Address::Postgres(options) = &mut address {
        password.into_iter().for_each(|password| options.set_password(password));
        return Ok(address);
    }
    match address.cluster_mut() {
        Some(cluster) if cluster.user.is_some() => {
            cluster.password = password.or(cluster.password.take());
            let missing = || {
                Error::invalid(format!(
                    "{cluster} has a user but no password; add password_file=FILE or password_env=NAME to its options"
                ))
            };
            cluster.password.as_ref().ok_or_else(missing)?.reveal()?;
        }
        _ if password.is_some() => return Err(Error::invalid("a password needs a user in the address")),
        _ => {}
    }
    Ok(address)
}

/// Equal builders have the same address and settings. One whose address is not valid equals none.
impl PartialEq for ClientBuilder {
    fn eq(&self, other: &Self) -> bool {
        matches!((&self.address, &other.address), (Ok(ours), Ok(theirs)) if ours == theirs)
            && self.ttl == other.ttl
            && self.connect_timeout == other.connect_timeout
            && self.password == other.password
            && self.pid == other.pid
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("ttl", &self.ttl)
            .field("connect_timeout", &self.connect_timeout)
            .finish_non_exhaustive()
    }
}
