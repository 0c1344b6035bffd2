//! The fair flock of both versions has one queue for a file.

use super::site::Version::{self, Released, Today};
use super::site::{BOTH_WAYS, Job, Site};
use crate::support::eventually;

const JOB: &str = "echo up; exec cat";

fn start(site: &Site, version: Version, mode: &str, script: &str) -> Job {
    Job::start(site.command(version, &["flock", "-w", "60", mode, "file", "-c", script]))
}

/// The processes that wait for the file, in order.
fn waiters(site: &Site, version: Version) -> Vec<u32> {
    let status = site.json(version, &["status"]);
    let queues = status["locks"].as_array().unwrap();
    let tickets = queues.iter().flat_map(|queue| queue["tickets"].as_array().unwrap());
    tickets.map(|ticket| ticket["pid"].as_u64().unwrap() as u32).collect()
}

fn queue(site: &Site, version: Version, mode: &str, script: &str) -> Job {
    let job = start(site, version, mode, script);
    eventually("its ticket", || waiters(site, version).contains(&job.0.id()));
    job
}

#[test]
#[ignore = "needs the last release"]
fn waiters_are_served_in_one_order() {
    let site = Site::local();
    let mut holder = start(&site, Today, "-x", JOB);
    holder.line();
    let mut jobs = Vec::new();
    for (arrival, version) in [Released, Today, Today, Released, Released, Today].into_iter().enumerate() {
        let script = format!("mkdir inside && echo {arrival} >> log && rmdir inside");
        jobs.push(queue(&site, version, "-x", &script));
    }
    let arrivals = Vec::from_iter(jobs.iter().map(|job| job.0.id()));
    assert_eq!(waiters(&site, Released), arrivals);
    assert_eq!(waiters(&site, Today), arrivals);

    holder.finish();
    jobs.into_iter().for_each(Job::finish);
    assert_eq!(std::fs::read_to_string(site.path("log")).unwrap(), "0\n1\n2\n3\n4\n5\n");
}

#[test]
#[ignore = "needs the last release"]
fn a_reader_does_not_pass_the_others_writer() {
    for (one, other) in BOTH_WAYS {
        let site = Site::local();
        let mut reader = start(&site, other, "-s", JOB);
        reader.line();
        site.expect(one, 0, &["flock", "-n", "-s", "file", "true"]);
        site.expect(one, 1, &["flock", "-n", "-x", "file", "true"]);

        let mut writer = queue(&site, one, "-x", JOB);
        // The kernel alone would let this one in.
        site.expect(other, 1, &["flock", "-n", "-s", "file", "true"]);
        reader.finish();
        writer.line();
        site.expect(other, 1, &["flock", "-n", "-s", "file", "true"]);
        writer.finish();
    }
}
