//! A job whose input is not there yet lets a later job pass, in place of holding it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[tokio::main(flavor = "current_thread")]
async fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let mutex = fairlock::Client::connect(&address).await?.mutex("example/warehouse")?;
    let downloaded = Arc::new(AtomicBool::new(false));

    let seen = downloaded.clone();
    let is_ready = move || std::future::ready(seen.load(Ordering::Relaxed));
    let import = mutex.lock().ready_when(is_ready).enqueue().await?;
    let vacuum = mutex.enqueue().await?;

    let import = async {
        let guard = import.await?;
        println!("the import runs once its download is there");
        guard.release().await
    };
    let vacuum = async {
        let guard = vacuum.await?;
        println!("the vacuum came second and runs first");
        downloaded.store(true, Ordering::Relaxed);
        guard.release().await
    };
    tokio::try_join!(import, vacuum).map(drop)
}

#[test]
fn runs() {
    main().unwrap();
}
