//! The options that say where the locks live, and the clients that they give.

use std::path::Path;
use std::time::Duration;

use fairlock::{Client, ClientBuilder};

use crate::duration;
use crate::exit::{self, Failure};
use crate::os::machine::{self, DEFAULT_DIRECTORY, URL_FILE};

const WHERE: &str =
    "Where the locks live: a directory, postgres://HOSTS/DATABASE, zk://HOSTS/ROOT or etcd://HOSTS/ROOT";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection", next_display_order = 100)]
pub struct Connection {
    #[arg(long, global = true, value_name = "ADDRESS", env = "FAIRLOCK_URL", hide_env_values = true)]
    #[arg(help = WHERE, long_help = format!(
        "{WHERE}\n\nThe default is the address in {URL_FILE}. Without that file it is {DEFAULT_DIRECTORY}, where each user \
         and each container has locks of their own."
    ))]
    pub url: Option<String>,

    /// How long to wait for the service before calling it unreachable
    #[arg(long, global = true, value_name = "DUR", default_value = "10s", value_parser = duration::parse)]
    #[arg(allow_hyphen_values = true)]
    pub connect_timeout: Duration,
}

impl Connection {
    /// Starts no thread, so it is safe before a fork.
    pub fn builder(&self) -> ClientBuilder {
        self.url
            .as_deref()
            .map_or_else(ClientBuilder::local, Client::builder)
            .connect_timeout(self.connect_timeout)
    }

    /// Making a client reads the files that its address names, and one may be a pipe that nobody writes. Cancel safe.
    pub async fn build_within(&self, builder: ClientBuilder, limit: Duration) -> Result<Client, Failure> {
        let is_directory = match &self.url {
            Some(url) => url.starts_with(['/', '.']),
            None => !machine::may_have_url_file(),
        };
        if is_directory {
            return Ok(builder.build()?);
        }
        let (sender, built) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().spawn(move || sender.send(builder.build()));
        thread.map_err(|error| Failure::io("start a thread", error))?;
        let late =
            "a file that the address names could not be read in time; is it a pipe that nobody writes?";
        match tokio::time::timeout(limit, built).await {
            Ok(Ok(client)) => Ok(client?),
            _ => Err(Failure::new(exit::UNREACHABLE, late)),
        }
    }

    /// For an address that an earlier command has resolved. Only the one that was given to us can have a password.
    pub async fn client_at(&self, address: &str) -> Result<Client, Failure> {
        match self.build_within(self.builder(), Duration::MAX).await {
            Ok(given) if given.address() == address => Ok(given),
            _ => Ok(Client::builder(address).connect_timeout(self.connect_timeout).build()?),
        }
    }

    /// Refuses an address where a lock would not exclude those whom it seems to.
    pub fn check(&self, client: &Client) -> Result<(), Failure> {
        refuse(self.slip(client))
    }

    /// For a ticket that is known to have been taken. To find no store must then not pass for success.
    pub async fn check_store(&self, client: &Client) -> Result<(), Failure> {
        self.check(client)?;
        refuse(self.missing_store(client).await?)
    }

    /// A client for reading and revoking, which makes no store.
    pub fn client(&self) -> Result<Client, Failure> {
        let client = self.builder().build()?;
        if let Some(warning) = self.slip(&client).or(pollster::block_on(self.missing_store(&client))?) {
            tracing::warn!("{warning}");
        }
        Ok(client)
    }

    fn slip(&self, client: &Client) -> Option<String> {
        let address = client.address();
        if address.starts_with("mem:") {
            return Some(
                "a mem:// lock lives in one process, and excludes nobody else; use a directory".into(),
            );
        }
        let theirs = machine::sudoers_directory()?;
        let message = format!(
            "under sudo it is not clear whose locks are meant; give --url {theirs} for your own, or --url {address} \
             for this user's, or put one address for all in {URL_FILE}"
        );
        (self.is_users_own(client) && Path::new(&theirs).exists()).then_some(message)
    }

    /// Whether nobody has chosen the address.
    fn is_users_own(&self, client: &Client) -> bool {
        self.url.is_none() && machine::is_default_directory(client.address())
    }

    pub async fn missing_store(&self, client: &Client) -> fairlock::Result<Option<String>> {
        let address = client.address();
        let is_missing = !self.is_users_own(client) && !client.has_store().await?;
        Ok(is_missing.then(|| {
            format!("there is no such store: no lock was ever taken at {address}; check the address")
        }))
    }
}

fn refuse(message: Option<String>) -> Result<(), Failure> {
    message.map_or(Ok(()), |message| Err(Failure::new(exit::BAD_INPUT, message)))
}

pub fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Failure::io("start the event loop", error))
}
