//! Fence the writes to a SQL database, and see a paused holder refused.
//!
//! No lock can stop a holder that pauses between checking its guard and writing. The database can: it
//! keeps the highest fence that it has seen, in the same transaction as the write.

use std::error::Error;
use std::time::Duration;

use rusqlite::Connection;

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let mutex = fairlock::blocking::Client::connect(&address)?.mutex("example/price")?;
    let mut database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE fences (lock TEXT PRIMARY KEY, fence INTEGER NOT NULL);
         CREATE TABLE prices (cents INTEGER NOT NULL);
         INSERT INTO prices VALUES (0);",
    )?;

    // The first holder writes, and then pauses for longer than it may hold the lock.
    let paused = mutex.lock().max_hold(Duration::from_millis(200)).wait()?;
    assert!(set_price(&mut database, &paused, 100)?);

    let next = mutex.lock().wait()?;
    assert!(set_price(&mut database, &next, 200)?);
    next.release()?;

    // It wakes up, and carries on where it was.
    assert!(!set_price(&mut database, &paused, 150)?);
    let cents: i64 = database.query_row("SELECT cents FROM prices", [], |row| row.get(0))?;
    println!("the price is {cents}");
    assert_eq!(cents, 200);
    Ok(())
}

/// Returns whether the write was admitted.
fn set_price(database: &mut Connection, guard: &fairlock::Guard, cents: i64) -> rusqlite::Result<bool> {
    let transaction = database.transaction()?;
    let admitted = transaction.execute(
        "INSERT INTO fences VALUES (?1, ?2) ON CONFLICT (lock) DO UPDATE SET fence = ?2 WHERE fence <= ?2",
        (guard.name(), guard.fence()),
    )? == 1;
    if admitted {
        transaction.execute("UPDATE prices SET cents = ?1", [cents])?;
        transaction.commit()?;
    }
    println!("fence {} sets {cents}: {}", guard.fence(), if admitted { "admitted" } else { "refused" });
    Ok(admitted)
}

#[test]
fn runs() {
    main().unwrap();
}
