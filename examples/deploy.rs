//! Serialise deploys: wait in line, show the position, and stop at once if the lock is lost.

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let client = fairlock::Client::connect(&address).await?;
    tokio::try_join!(deploy(&client, "v41"), deploy(&client, "v42"), deploy(&client, "v43"))?;
    client.close().await
}

async fn deploy(client: &fairlock::Client, version: &str) -> fairlock::Result<()> {
    let request = client.mutex("example/deploy")?.lock().label(version).timeout(Duration::from_secs(60));
    let ticket = request.enqueue().await?;
    println!("{version}: {} ahead", ticket.position().await?);

    let guard = ticket.await?;
    tokio::select! {
        () = tokio::time::sleep(Duration::from_millis(100)) => println!("{version}: deployed, fence {}", guard.fence()),
        () = guard.revoked() => println!("{version}: stopped by an operator"),
        why = guard.lost() => return Err(why),
    }
    guard.release().await
}

#[test]
fn runs() {
    main().unwrap();
}
