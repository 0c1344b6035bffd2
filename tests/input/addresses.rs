//! An address means what its writer meant, or is refused with the cause.

use super::{expect, run, works};
use crate::support::{Cluster, Port, Service, scratch_dir, unique_root};

crate::input::on_both_services!(no_slip_enters_beside_the_holder);

fn no_slip_enters_beside_the_holder(service: Service) {
    let (cluster, root) = (Cluster::shared(service), unique_root());
    let (url, host) = (cluster.url(&root), cluster.endpoints());
    let client = fairlock::blocking::Client::connect(&url).unwrap();
    let _holder = client.mutex("job").unwrap().lock().wait().unwrap();

    for (slip, cause) in [
        (format!(",{host}{root}"), "hosts go before the root"),
        (format!(",{host}"), "hosts go before the root"),
        (format!(" {host}{root}"), "hosts go before the root"),
        ("\u{200b}".into(), "U+200B"),
        ("\u{a0}/".into(), "U+00A0"),
        (" /".into(), "a space"),
        (" # staging".into(), "a comment"),
    ] {
        expect(&mut run(&format!("{url}{slip}")), 64, cause);
    }
    for harmless in ["\r", " \n", "/"] {
        expect(&mut run(&format!("{url}{harmless}")), 75, "");
    }
    works(&format!("{url}%2C{}", host.replace(':', "%3A")));
}

#[test]
fn a_directory_with_an_unseen_character_is_refused_and_not_made() {
    let parent = scratch_dir();
    let locks = format!("{}/locks", parent.path().display());
    for (url, cause) in [
        (format!("{locks}\r"), "carriage return (U+000D)"),
        (format!("{locks}\r/app"), "carriage return (U+000D)"),
        (format!("file://{locks}\r/app"), "carriage return (U+000D)"),
        (format!("{locks}\n"), "U+000A"),
        (format!("{locks}\t"), "U+0009"),
        (format!("{locks}\u{a0}"), "U+00A0"),
        (format!("{locks}\u{200e}"), "U+200E"),
        (format!("\u{feff}{locks}"), "byte order mark"),
        (format!("{locks} "), "a space"),
        (format!(" {locks}"), "a space"),
    ] {
        expect(run(&url).current_dir(&parent), 64, cause);
    }
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);

    works(&format!("file://{locks}%0D"));
    assert!(parent.path().join("locks\r").is_dir());
}

#[test]
fn a_slip_in_the_schemes_slashes_gets_the_address_that_was_meant() {
    let port = Port::reserve();
    for (scheme, slip) in [("etcd", ":/"), ("etcd", ":"), ("zk", "//"), ("zks", ":\\\\")] {
        let advice = format!("write {scheme}://{}/app\n", port.address());
        expect(&mut run(&format!("{scheme}{slip}{}/app", port.address())), 64, &advice);
    }
}
