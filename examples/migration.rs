//! Reports read together, and a migration waits only for those that came before it.

#[tokio::main(flavor = "current_thread")]
async fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let client = fairlock::Client::connect(&address).await?;
    let schema = client.rwlock("example/schema")?;

    let reports = (schema.read().label("daily").await?, schema.read().label("weekly").await?);
    let migration = schema.write().label("migration").enqueue().await?;
    let late_report = schema.read().label("monthly").enqueue().await?;
    for ticket in client.queue(schema.name()).await? {
        let state = if ticket.is_holding() { "holds" } else { "waits" };
        println!("{} {state}", ticket.label().unwrap_or("someone"));
    }

    drop(reports);
    let guard = migration.await?;
    println!("migrating, alone");
    guard.release().await?;
    late_report.await?.release().await
}

#[test]
fn runs() {
    main().unwrap();
}
