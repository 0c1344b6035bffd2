//! Share out two GPUs among six jobs, first come, first served.

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let gpus = fairlock::Client::connect(&address).await?.semaphore("example/gpus", 2)?;
    let mut jobs = tokio::task::JoinSet::new();
    for job in 0..6 {
        let ticket = gpus.acquire().label(format!("job {job}")).enqueue().await?;
        jobs.spawn(async move {
            let guard = ticket.await?;
            println!("job {job} runs on GPU {}", guard.slot().expect("a semaphore's guard has a slot"));
            tokio::time::sleep(Duration::from_millis(50)).await;
            guard.release().await
        });
    }
    Ok(jobs.join_all().await.into_iter().collect::<fairlock::Result<()>>()?)
}

#[test]
fn runs() {
    main().unwrap();
}
