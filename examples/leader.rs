//! Elect a leader, follow it from elsewhere, and hand over.

#[tokio::main(flavor = "current_thread")]
async fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let election = fairlock::Client::connect(&address).await?.election("example/scheduler")?;
    let mut observer = election.observe();

    for node in ["node-a:8080", "node-b:8080"] {
        let leadership = election.campaign(node).await?;
        tokio::select! {
            Some(leader) = observer.next() => match leader? {
                Some(leader) => println!("the leader is {}", leader.label().unwrap_or("unnamed")),
                None => println!("there is no leader"),
            },
            why = leadership.lost() => return Err(why),
        }
        leadership.resign().await?;
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
