//! Long queues, long names and long labels.

use super::site::{Site, lock, try_lock};
use crate::support::LIMIT;

#[test]
fn ten_thousand_waiters_need_no_descriptors() {
    let site = Site::new();
    let mut helper = site.helper();
    helper.order("descriptors 32");
    helper.order("lock a");
    // In parts, since the limit on a reply is for one step and not for the whole work.
    for part in 1..=10 {
        assert_eq!(helper.order("join a 1000"), 1 + part * 1000);
    }
    for parts_left in (0..10).rev() {
        assert_eq!(helper.order("serve 1000"), parts_left * 1000);
    }
}

#[test]
fn too_many_names_for_the_descriptor_limit_is_a_named_error() {
    let site = Site::new();
    let mut helper = site.helper();
    helper.order("descriptors 32");
    let mut replies = (0..32).map(|name| helper.ask(&format!("lock {name}")));
    let refusal = replies.find(|reply| reply.starts_with("Io")).unwrap();
    assert!(refusal.contains("ulimit -n"), "{refusal}");
    helper.order("descriptors 64");
    helper.order("lock more");
    helper.order("close");
    site.wait_until_tidy();
}

#[test]
fn every_valid_name_is_a_lock_of_its_own() {
    let site = Site::new();
    let longest = format!("{}{}", format!("{}/", "é".repeat(100)).repeat(5), "x".repeat(19));
    let odd =
        ["a", "A", "a/b", "a_b", "a b", "counter", "fairlock.d", "a.queue", "0000000001.bell", "-", "..."];
    let mut names: Vec<_> = odd.into_iter().chain([&longest[..], &longest[..1023]]).collect();
    let client = site.client();
    let guards: Vec<_> = names.iter().map(|name| try_lock(&client, name).unwrap()).collect();
    names.sort();
    assert_eq!(site.client().names().unwrap(), names);
    guards.into_iter().for_each(|guard| guard.release().unwrap());
    assert!(client.names().unwrap().is_empty());
}

#[test]
fn long_labels_survive_the_reuse_of_cells() {
    let site = Site::new();
    let (client, mut rng) = (site.client(), fastrand::Rng::with_seed(1));
    let (_holder, mutex) = (lock(&site.client(), "a"), client.mutex("a").unwrap());
    let mut waiters = Vec::new();
    for round in 0..120 {
        let label = format!("{round:03}{}", ["x", "\u{1}"][round % 2].repeat(rng.usize(..4093)));
        waiters.push((mutex.lock().label(&label).timeout(LIMIT).enqueue().unwrap(), label));
        if waiters.len() > 6 {
            drop(waiters.remove(rng.usize(..6)));
        }
    }
    site.wait_for_queue("a", 7);
    let queue = client.queue("a").unwrap();
    assert!(
        queue[1..].iter().map(|ticket| ticket.label().unwrap()).eq(waiters.iter().map(|(_, label)| label))
    );
}
