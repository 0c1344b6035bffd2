//! What PostgreSQL can do without fairlock. Each contender has a connection, and prepares its statements once.

use tokio_postgres::{Client, NoTls, Statement};

use super::{Contender, NO_TICKET, Result};
use crate::driver::Program;

pub struct Statements {
    client: Client,
    acquire: Statement,
    release: Option<Statement>,
}

impl Statements {
    /// `key` tells this contestant's lock or table from the others.
    pub async fn prepare(program: Program, endpoint: &str, key: &str) -> Result<Statements> {
        let (client, connection) =
            tokio_postgres::connect(&format!("postgres://app@{endpoint}"), NoTls).await?;
        tokio::spawn(connection);
        if program == Program::AdvisoryLock {
            let call = |function| format!("SELECT {function}(hashtext('{key}'))");
            let acquire = client.prepare(&call("pg_advisory_lock")).await?;
            let release = Some(client.prepare(&call("pg_advisory_unlock")).await?);
            return Ok(Statements { client, acquire, release });
        }
        client.batch_execute(&format!("CREATE TABLE \"{key}\" (at timestamptz)")).await?;
        let acquire = client.prepare(&format!("INSERT INTO \"{key}\" VALUES (now())")).await?;
        Ok(Statements { client, acquire, release: None })
    }
}

impl Contender for Statements {
    async fn acquire(&mut self) -> Result<i64> {
        self.client.execute(&self.acquire, &[]).await?;
        Ok(NO_TICKET)
    }

    async fn release(&mut self) -> Result<()> {
        if let Some(release) = &self.release {
            self.client.execute(release, &[]).await?;
        }
        Ok(())
    }
}
