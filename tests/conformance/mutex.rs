//! Exclusion, order and fences, on the plainest lock.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use fairlock::ErrorKind::{Busy, InvalidInput};
use fairlock::{Client, Mode};
use futures_util::future::{join_all, try_join_all};

use super::rig::{Rig, Section, answered, fails, ok, soon, waits};

cases! { everywhere:
    clients_never_overlap,
    tasks_of_one_client_never_overlap,
    tasks_of_several_clients_never_overlap,
    tickets_are_served_in_order_of_arrival,
    a_holder_that_locks_again_goes_to_the_back,
    try_takes_only_a_free_lock,
    try_never_overtakes_an_unclaimed_ticket,
    try_succeeds_straight_after_a_drop,
    one_of_many_simultaneous_tries_wins,
    a_timeout_ends_as_busy_and_leaves_the_queue,
    a_timeout_holds_in_a_churning_queue,
    a_timeout_does_not_end_a_hold,
    extreme_durations_are_taken_in_stride,
    a_ticket_keeps_its_place_and_reports_it,
    a_waiter_that_leaves_lets_nobody_past_the_holder,
    the_queue_describes_its_tickets,
    labels_stay_text,
    fences_rise_across_clients_and_removal_of_the_lock,
    a_fence_is_current_only_while_its_ticket_stands,
}

/// Each task takes the lock ten times. Fences must rise in the order of the holds.
async fn contend(clients: impl IntoIterator<Item = Client>) {
    let (section, fences) = (Section::default(), Arc::new(Mutex::new(Vec::new())));
    let tasks = clients.into_iter().map(|client| {
        let (section, fences) = (section.clone(), fences.clone());
        tokio::spawn(async move {
            for round in 0..10 {
                let guard = ok(client.mutex("job").unwrap().lock()).await;
                fences.lock().unwrap().push(guard.fence());
                section.visit().await;
                assert!(!guard.is_lost());
                if round % 2 == 0 {
                    ok(guard.release()).await;
                }
            }
        })
    });
    let tasks = try_join_all(tasks).await.unwrap().len();
    let fences = fences.lock().unwrap();
    assert_eq!(fences.len(), tasks * 10);
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn clients_never_overlap(rig: &Rig) {
    contend((0..8).map(|_| rig.client())).await;
}

async fn tasks_of_one_client_never_overlap(rig: &Rig) {
    contend(vec![rig.client(); 8]).await;
}

async fn tasks_of_several_clients_never_overlap(rig: &Rig) {
    contend((0..3).flat_map(|_| vec![rig.client(); 4])).await;
}

async fn tickets_are_served_in_order_of_arrival(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job"), rig.mutex("job")];
    let holder = ok(mutexes[0].lock()).await;
    let mut tickets = Vec::new();
    // Neighbours are sometimes of one client and sometimes not.
    for client in [0, 0, 1, 0, 2, 2, 2, 1, 0, 1, 1, 2] {
        tickets.push(ok(mutexes[client].enqueue()).await);
    }
    let served = Mutex::new(Vec::new());
    let turns = tickets.into_iter().enumerate().rev().map(async |(arrival, ticket)| {
        let guard = ok(ticket).await;
        served.lock().unwrap().push(arrival);
        ok(guard.release()).await;
    });
    tokio::join!(join_all(turns), ok(holder.release()));
    assert_eq!(served.into_inner().unwrap(), Vec::from_iter(0..12));
}

async fn a_holder_that_locks_again_goes_to_the_back(rig: &Rig) {
    let mutex = rig.mutex("job");
    let holder = ok(mutex.lock()).await;
    let other = ok(rig.mutex("job").enqueue()).await;
    drop(holder);
    let mut again = ok(mutex.enqueue()).await;
    let other = ok(other).await;
    waits(&mut again).await;
    ok(other.release()).await;
    drop(ok(again).await);
}

async fn try_takes_only_a_free_lock(rig: &Rig) {
    let (ours, theirs) = (rig.mutex("job"), rig.mutex("job"));
    let holder = ok(ours.try_lock()).await;
    for mutex in [&ours, &theirs] {
        assert!(fails(Busy, mutex.try_lock()).await.to_string().contains("job"));
        fails(Busy, mutex.lock().timeout(Duration::ZERO)).await;
    }
    rig.queue_reaches("job", 1).await;
    ok(holder.release()).await;
    drop(ok(theirs.try_lock()).await);
}

async fn try_never_overtakes_an_unclaimed_ticket(rig: &Rig) {
    let mutex = rig.mutex("job");
    let holder = ok(mutex.lock()).await;
    let next = ok(rig.mutex("job").enqueue()).await;
    ok(holder.release()).await;
    fails(Busy, mutex.try_lock()).await;
    drop(ok(next).await);
}

async fn try_succeeds_straight_after_a_drop(rig: &Rig) {
    let mutex = rig.mutex("job");
    for _ in 0..20 {
        drop(ok(mutex.try_lock()).await);
    }
}

async fn one_of_many_simultaneous_tries_wins(rig: &Rig) {
    let mutexes: Vec<_> = (0..4).flat_map(|_| vec![rig.mutex("job"); 2]).collect();
    for _ in 0..5 {
        let tries = soon(join_all(mutexes.iter().map(|mutex| mutex.try_lock().into_future()))).await;
        assert_eq!(tries.iter().flatten().count(), 1, "{tries:?}");
        assert!(tries.iter().filter_map(|result| result.as_ref().err()).all(|error| error.kind() == Busy));
        drop(tries);
        rig.queue_reaches("job", 0).await;
    }
}

async fn a_timeout_ends_as_busy_and_leaves_the_queue(rig: &Rig) {
    let ours = rig.mutex("job");
    let holder = ok(ours.lock()).await;
    let timeout = Duration::from_secs(1);
    let attempts = [ours, rig.mutex("job")].map(async |mutex| {
        fails(Busy, mutex.try_lock()).await;
        let mut start = Instant::now();
        let request = || {
            start = Instant::now();
            mutex.lock().timeout(timeout)
        };
        fails(Busy, answered(request)).await;
        assert!(start.elapsed() >= timeout);
    });
    join_all(attempts).await;
    rig.queue_reaches("job", 1).await;
    ok(holder.release()).await;
}

async fn a_timeout_holds_in_a_churning_queue(rig: &Rig) {
    let churner = rig.mutex("job");
    let mutex = rig.mutex("job");
    let _holder = ok(mutex.lock()).await;
    let behind_leavers = || async {
        let mut ahead = Vec::new();
        for _ in 0..60 {
            ahead.push(ok(churner.enqueue()).await);
        }
        let churn = async {
            while ahead.pop().is_some() {
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        };
        tokio::select! {
            () = churn => panic!("each wake-up started the timeout again"),
            outcome = mutex.lock().timeout(Duration::from_secs(2)) => outcome,
        }
    };
    fails(Busy, answered(behind_leavers)).await;
}

async fn a_timeout_does_not_end_a_hold(rig: &Rig) {
    let mutex = rig.mutex("job");
    ok(ok(mutex.lock()).await.release()).await;
    let guard = ok(answered(|| mutex.lock().timeout(Duration::from_secs(1)))).await;
    assert!(tokio::time::timeout(Duration::from_secs(2), guard.lost()).await.is_err());
    ok(guard.release()).await;
}

async fn extreme_durations_are_taken_in_stride(rig: &Rig) {
    let patient = rig.keep(crate::conformance::rig::builder(&rig.url()).connect_timeout(Duration::MAX));
    let holder = ok(rig.mutex("job").lock()).await;
    let request = patient.mutex("job").unwrap().lock();
    let request = request.timeout(Duration::MAX).max_hold(Duration::MAX).claim_within(Duration::MAX);
    let mut ticket = ok(request.enqueue()).await;
    waits(&mut ticket).await;
    assert_eq!(ok(ticket.position()).await, 1);
    ok(holder.release()).await;
    let guard = ok(ticket).await;
    waits(guard.lost()).await;
    ok(guard.release()).await;
}

async fn a_ticket_keeps_its_place_and_reports_it(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock()).await;
    let second = ok(rig.mutex("job").enqueue()).await;
    let mut third = ok(rig.mutex("job").enqueue()).await;
    let (id, sequence) = (third.id(), third.sequence());
    assert!(holder.sequence() < second.sequence() && second.sequence() < sequence);
    waits(&mut third).await;
    assert_eq!(rig.ids("job").await, [holder.id(), &second.id(), &id]);
    assert_eq!((ok(second.position()).await, ok(third.position()).await), (1, 2));

    ok(holder.release()).await;
    assert_eq!(ok(third.position()).await, 1);
    waits(&mut third).await;
    ok(ok(second).await.release()).await;
    let guard = ok(&mut third).await;
    assert_eq!((guard.name(), guard.id(), guard.sequence(), guard.slot()), ("job", &*id, sequence, None));
    fails(InvalidInput, third).await;
    ok(guard.release()).await;
}

async fn a_waiter_that_leaves_lets_nobody_past_the_holder(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job"), rig.mutex("job")];
    for [holder, leaver, last] in [[0, 1, 2], [0, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0]] {
        let holder = ok(mutexes[holder].lock()).await;
        let leaver = ok(mutexes[leaver].enqueue()).await;
        let mut last = ok(mutexes[last].enqueue()).await;
        drop(leaver);
        rig.queue_reaches("job", 2).await;
        waits(&mut last).await;
        ok(holder.release()).await;
        ok(ok(last).await.release()).await;
    }
}

async fn the_queue_describes_its_tickets(rig: &Rig) {
    assert_eq!(ok(rig.observer().queue("job")).await, []);
    let before = SystemTime::now() - Duration::from_secs(1);
    let holder = ok(rig.mutex("job").lock().label("v42")).await;
    let reader = rig.keep(crate::conformance::rig::builder(&rig.url()).owner_pid(7)).rwlock("job").unwrap();
    let reader = ok(reader.read().enqueue()).await;

    let [first, second] = <[_; 2]>::try_from(ok(rig.observer().queue("job")).await).unwrap();
    assert_eq!((first.id(), first.sequence()), (holder.id(), holder.sequence()));
    assert_eq!((first.mode(), first.is_holding(), first.is_revoked()), (Mode::Exclusive, true, false));
    assert_eq!((first.fence(), first.slot(), first.label()), (Some(holder.fence()), None, Some("v42")));
    assert_eq!(first.host(), Some(&*crate::support::host_name()));
    assert_eq!(first.pid(), Some(std::process::id()));
    assert!(first.user().is_some_and(|user| !user.is_empty()));
    assert!((before..=SystemTime::now()).contains(&first.since().unwrap()));
    assert_eq!((second.id(), second.mode(), second.is_holding()), (&*reader.id(), Mode::Shared, false));
    assert_eq!((second.fence(), second.label(), second.pid()), (None, None, Some(7)));
}

async fn labels_stay_text(rig: &Rig) {
    let mutex = rig.mutex("job");
    let (longest, escaped) = ("é".repeat(2048), "\u{1}".repeat(4096));
    for label in ["", "a\n\0\u{1b}[2J😀", r#"","revoked":true,"x":""#, "__REVOKE__", &longest, &escaped] {
        let guard = ok(mutex.lock().label(label)).await;
        let queue = ok(rig.observer().queue("job")).await;
        assert_eq!(
            (queue[0].label(), queue[0].is_revoked(), guard.is_revoked()),
            (Some(label), false, false)
        );
        ok(guard.release()).await;
    }
}

async fn fences_rise_across_clients_and_removal_of_the_lock(rig: &Rig) {
    let mut last = None;
    for _ in 0..4 {
        let client = rig.client();
        let guard = ok(client.mutex("job").unwrap().lock()).await;
        assert!(Some(guard.fence()) > last);
        last = Some(guard.fence());
        ok(guard.release()).await;
        ok(client.close()).await;
        rig.remove_empty_lock("job").await;
    }
}

async fn a_fence_is_current_only_while_its_ticket_stands(rig: &Rig) {
    let is_current = async |name, fence| ok(rig.observer().is_current(name, fence)).await;
    let first = ok(rig.mutex("job").lock()).await;
    let next = ok(rig.mutex("job").enqueue()).await;
    let fence = first.fence();
    assert!(is_current("job", fence).await);
    assert!(!is_current("other", fence).await);
    assert!(!is_current("job", u64::MAX).await);
    ok(first.release()).await;
    assert!(!is_current("job", fence).await);
    let next = ok(next).await;
    assert!(is_current("job", next.fence()).await);
    assert!(!is_current("job", fence).await);
}
