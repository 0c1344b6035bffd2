//! A scheduled job that skips its turn if the last run is still going, with no async runtime.

use fairlock::ErrorKind;
use fairlock::blocking::Client;

fn main() -> fairlock::Result<()> {
    let address = std::env::var("FAIRLOCK_URL").unwrap_or("mem://example".into());
    let client = Client::connect(&address)?;
    let guard = match client.mutex("example/backup")?.try_lock().wait() {
        Err(error) if error.kind() == ErrorKind::Busy => {
            println!("the last backup is still running");
            return Ok(());
        }
        guard => guard?,
    };
    for table in ["users", "orders"] {
        if guard.is_lost() {
            break;
        }
        println!("backing up {table}");
    }
    // This fails if the hold was broken at any point.
    guard.release()
}

#[test]
fn runs() {
    main().unwrap();
}
