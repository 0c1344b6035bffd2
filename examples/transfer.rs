//! Two transfers lock the same accounts in opposite orders, and do not deadlock.

#[tokio::main(flavor = "current_thread")]
async fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let client = fairlock::Client::connect(&address).await?;
    tokio::try_join!(transfer(&client, 3, 7), transfer(&client, 7, 3))?;
    client.close().await
}

async fn transfer(client: &fairlock::Client, from: u32, to: u32) -> fairlock::Result<()> {
    let accounts = client.lock_all([from, to].map(|account| format!("example/account/{account}"))).await?;
    println!("moving money from account {from} to account {to}");
    accounts.release().await
}

#[test]
fn runs() {
    main().unwrap();
}
