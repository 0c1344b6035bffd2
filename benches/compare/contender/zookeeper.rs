//! What runs straight on zookeeper-client: its own lock, serial writes, and three textbook designs.
//!
//! The designs handle no faults. They are here to be measured, not used.

use zookeeper_client::{Acls, Client, CreateMode, Error, LockPrefix, OneshotWatcher};

use super::{Contender, NO_TICKET, Result};
use crate::driver::Program;

pub struct Recipe {
    program: Program,
    client: Client,
    parent: String,
    /// What a release deletes.
    held: Option<String>,
    /// Kept until the release fires it, since dropping it would cost a request.
    spare_watch: Option<OneshotWatcher>,
}

impl Recipe {
    pub fn new(program: Program, client: Client, parent: String) -> Recipe {
        Recipe { program, client, parent, held: None, spare_watch: None }
    }

    async fn library_lock(&self) -> Result<String> {
        let prefix = LockPrefix::new_curator(&self.parent, "lock-")?;
        let lock = self.client.lock(prefix, b"", Acls::anyone_all()).await?;
        let node = lock.lock_path().into();
        // Its drop deletes in the background, and every contestant waits for its release.
        std::mem::forget(lock);
        Ok(node)
    }

    /// Whoever creates the one node wins. The losers wait for it to go, and all try again.
    async fn race(&self) -> Result<String> {
        let node = format!("{}/holder", self.parent);
        loop {
            match self.client.create(&node, b"", &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).await {
                Ok(_) => return Ok(node),
                Err(Error::NodeExists) => self.wait_on(&node).await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// A queue in which every change wakes every waiter.
    async fn watch_parent(&mut self) -> Result<String> {
        let own = self.take_ticket().await?;
        loop {
            let (queue, watch) = self.client.list_and_watch_children(&self.parent).await?;
            if queue.iter().min() == Some(&own) {
                self.spare_watch = Some(watch);
                return Ok(format!("{}/{own}", self.parent));
            }
            watch.changed().await;
        }
    }

    /// A queue in which each waiter watches the ticket ahead, and lists again when that goes.
    async fn list_on_wake(&self) -> Result<String> {
        let own = self.take_ticket().await?;
        loop {
            let queue = self.client.list_children(&self.parent).await?;
            match queue.iter().filter(|&ticket| *ticket < own).max() {
                Some(ahead) => self.wait_on(&format!("{}/{ahead}", self.parent)).await?,
                None => return Ok(format!("{}/{own}", self.parent)),
            }
        }
    }

    async fn take_ticket(&self) -> Result<String> {
        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        let (_, sequence) = self.client.create(&format!("{}/lock-", self.parent), b"", &options).await?;
        Ok(format!("lock-{sequence}"))
    }

    async fn wait_on(&self, node: &str) -> Result<()> {
        match self.client.get_and_watch_data(node).await {
            Ok((_, _, watch)) => drop(watch.changed().await),
            Err(Error::NoNode) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Contender for Recipe {
    async fn acquire(&mut self) -> Result<i64> {
        let node = match self.program {
            Program::ZookeeperClient => self.library_lock().await?,
            Program::Race => self.race().await?,
            Program::WatchParent => self.watch_parent().await?,
            Program::ListOnWake => self.list_on_wake().await?,
            Program::ZookeeperWrites => {
                self.client.set_data(&self.parent, b"", None).await?;
                return Ok(NO_TICKET);
            }
            other => return Err(format!("{other:?} has no driver here").into()),
        };
        let ticket = node.rsplit_once("lock-").map_or(Ok(NO_TICKET), |(_, number)| number.parse())?;
        self.held = Some(node);
        Ok(ticket)
    }

    async fn release(&mut self) -> Result<()> {
        if let Some(node) = self.held.take() {
            self.client.delete(&node, None).await?;
        }
        Ok(())
    }
}
