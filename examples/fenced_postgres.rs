//! Fence the writes to the PostgreSQL database that keeps the locks, and see a paused holder refused.
//!
//! `check_grant` fails unless the grant holds, and then keeps the lock from passing on until the transaction ends.
//! It needs no table of fences, and refuses a stale holder even before its successor has written.
//!
//! Set `DATABASE_URL` to run it. The example's own connection has no TLS.

use std::error::Error;
use std::time::Duration;

use tokio_postgres::{Client, NoTls};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    run(&std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a postgres:// address")?).await
}

pub(crate) async fn run(address: &str) -> Result<(), Box<dyn Error>> {
    let locks = fairlock::Client::connect(address).await?;
    let mutex = locks.mutex("example/price")?;
    let (mut database, connection) = tokio_postgres::connect(address, NoTls).await?;
    tokio::spawn(connection);
    database.batch_execute("CREATE TEMPORARY TABLE prices AS SELECT 0 AS cents").await?;

    // The first holder writes, and then pauses for longer than it may hold the lock.
    let paused = mutex.lock().max_hold(Duration::from_secs(2)).await?;
    assert!(set_price(&mut database, &paused, 100).await?);

    let next = mutex.lock().await?;
    assert!(set_price(&mut database, &next, 200).await?);

    // It wakes up, and carries on where it was.
    assert!(!set_price(&mut database, &paused, 150).await?);
    assert_eq!(database.query_one("SELECT cents FROM prices", &[]).await?.get::<_, i32>(0), 200);
    next.release().await?;
    Ok(locks.close().await?)
}

/// Returns whether the write was admitted.
async fn set_price(
    database: &mut Client,
    guard: &fairlock::Guard,
    cents: i32,
) -> Result<bool, Box<dyn Error>> {
    let (transaction, fence) = (database.transaction().await?, i64::try_from(guard.fence())?);
    let admitted =
        match transaction.execute("SELECT fairlock.check_grant($1, $2)", &[&guard.name(), &fence]).await {
            Err(error) if error.code().is_some_and(|code| code.code() == fairlock::postgres::STALE) => false,
            checked => checked.map(|_| true)?,
        };
    if admitted {
        transaction.execute("UPDATE prices SET cents = $1", &[&cents]).await?;
        transaction.commit().await?;
    }
    println!("fence {fence} sets {cents}: {}", if admitted { "admitted" } else { "refused" });
    Ok(admitted)
}
