//! Functions that each take the lock can call each other.

use fairlock::blocking::{Client, ReentrantMutex};

fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let catalogue = Client::connect(&address)?.reentrant_mutex("example/catalogue")?;
    add(&catalogue, "anvil")?;

    let batch = catalogue.lock().wait()?;
    add(&catalogue, "bellows")?;
    add(&catalogue, "chisel")?;
    batch.release()
}

fn add(catalogue: &ReentrantMutex, item: &str) -> fairlock::Result<()> {
    let guard = catalogue.lock().wait()?;
    println!("adding {item} under the fence {}", guard.fence());
    guard.release()
}

#[test]
fn runs() {
    main().unwrap();
}
