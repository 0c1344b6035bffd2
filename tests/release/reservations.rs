//! The release waits behind a reservation or is refused, and never passes it.

use super::site::Version::{Released, Today};
use super::site::{Job, Site};
use crate::support::eventually;

everywhere!(a_newcomer_never_passes, nor_does_one_that_was_waiting);

/// A directory refuses the release, since that would take a ticket with no owner for dead.
fn is_refused(site: &Site) -> bool {
    !site.url.contains("://")
}

fn lift(site: &Site, printed: &str) {
    site.expect(Today, 0, &["release", "job", printed.trim().strip_prefix("FAIRLOCK_TICKET=").unwrap()]);
}

fn a_newcomer_never_passes(site: &Site) {
    for draw in [&[][..], &["--pool", "0"], &["--slots", "1"]] {
        let ticket = site.expect(Today, 0, &[&["reserve", "job", "--label", "sale"], draw].concat());
        // This sweeps what it takes for unused.
        site.command(Released, &["status"]).output().unwrap();
        for sharing in [&[][..], &["--shared"], &["--slots", "1"]] {
            let run = [&["run", "-n"], sharing, &["job", "true"]].concat();
            site.expect(Released, if is_refused(site) { 74 } else { 75 }, &run);
        }
        site.expect(Today, 75, &["run", "-n", "job", "true"]);
        lift(site, &ticket);
        site.expect(Released, 0, &["run", "-w", "60", "job", "true"]);
    }
}

fn nor_does_one_that_was_waiting(site: &Site) {
    let mut holder = site.join(Released, &[]);
    holder.started();
    let mut reserving = Job::start(site.command(Today, &["reserve", "job", "--label", "sale"]));
    eventually("its ticket", || site.tickets(Today).len() == 2);
    let mut waiter = site.join(Released, &[]);
    holder.finish();
    let ticket = reserving.line();
    reserving.exits(0);
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
    assert!(!site.path("inside").exists());
    lift(site, &ticket);
    if is_refused(site) {
        return waiter.exits(76);
    }
    waiter.started();
    waiter.finish();
}
