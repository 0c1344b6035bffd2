//! The same locks from plain threads and from another executor, with no Tokio runtime in reach.

use std::future::ready;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fairlock::ErrorKind::{Busy, Closed, Lost};
use fairlock::blocking::Client;

use super::rig::{Rig, answered, soon};

cases! { everywhere:
    threads_never_overlap,
    tickets_and_guards_block,
    every_primitive_blocks,
    another_executor_can_await_everything,
}

const MOMENT: Duration = Duration::from_millis(100);

async fn on_a_plain_thread(work: impl FnOnce() + Send + 'static) {
    let (done, finished) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        work();
        done.send(())
    });
    soon(finished).await.expect("the thread panicked");
}

async fn threads_never_overlap(rig: &Rig) {
    let clients = [rig.client(), rig.client()].map(Client::from);
    on_a_plain_thread(move || {
        let inside = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for client in clients.iter().cycle().take(6) {
                scope.spawn(|| {
                    for _ in 0..10 {
                        let _guard = client.mutex("job").unwrap().lock().wait().unwrap();
                        assert!(!inside.swap(true, SeqCst), "two holders at once");
                        std::thread::sleep(Duration::from_millis(1));
                        inside.store(false, SeqCst);
                    }
                });
            }
        });
    })
    .await;
}

async fn tickets_and_guards_block(rig: &Rig) {
    let url = rig.url();
    on_a_plain_thread(move || {
        let (client, other) = (Client::connect(&url).unwrap(), Client::connect(&url).unwrap());
        let holder = client.mutex("job").unwrap().lock().label("v42").wait().unwrap();
        let mutex = other.mutex("job").unwrap();
        assert_eq!(mutex.try_lock().wait().unwrap_err().kind(), Busy);
        let timed_out = answered(|| ready(mutex.lock().timeout(MOMENT * 10).wait()));
        assert_eq!(futures_executor::block_on(timed_out).unwrap_err().kind(), Busy);
        crate::support::eventually("the holder alone", || other.queue("job").unwrap().len() == 1);
        let mut ticket = mutex.enqueue().unwrap();
        assert!(ticket.wait_for(MOMENT).unwrap().is_none());
        assert_eq!(ticket.position().unwrap(), 1);
        assert_eq!(other.queue("job").unwrap()[0].label(), Some("v42"));
        assert_eq!(other.names().unwrap(), ["job"]);
        assert!(other.is_current("job", holder.fence()).unwrap() && holder.lost_within(MOMENT).is_none());

        other.revoke("job", None).unwrap();
        holder.revoked();
        other.force_revoke("job", Some(holder.id())).unwrap();
        assert_eq!(holder.lost().kind(), Lost);
        assert_eq!(holder.release().unwrap_err().kind(), Lost);
        let id = ticket.id();
        let guard = ticket.wait().unwrap();
        assert_eq!(guard.id(), id);
        guard.release().unwrap();
        other.close().unwrap();
        assert_eq!(mutex.lock().wait().unwrap_err().kind(), Closed);
    })
    .await;
}

async fn every_primitive_blocks(rig: &Rig) {
    let client = Client::from(rig.client());
    on_a_plain_thread(move || {
        let owner = client.reentrant_mutex("owner").unwrap();
        let (outer, inner) = (owner.lock().wait().unwrap(), owner.try_lock().wait().unwrap());
        assert_eq!(outer.fence(), inner.fence());

        let lock = client.rwlock("schema").unwrap();
        let readers = (lock.read().wait().unwrap(), lock.try_read().wait().unwrap());
        assert_eq!(lock.try_write().wait().unwrap_err().kind(), Busy);
        drop(readers);
        assert_eq!(lock.write().max_hold(MOMENT).wait().unwrap().lost().kind(), Lost);

        let slots = client.semaphore("gpus", 2).unwrap();
        let (first, second) = (slots.acquire().wait().unwrap(), slots.acquire().also(["z"]).wait().unwrap());
        assert_eq!((first.slot(), second.get("gpus").unwrap().slot()), (Some(0), Some(1)));
        assert_eq!(slots.try_acquire().wait().unwrap_err().kind(), Busy);

        assert_eq!(client.try_lock_all(["a", "z"]).wait().unwrap_err().kind(), Busy);
        second.release().unwrap();
        let mut answers = [false, true].into_iter();
        let both = client.lock_all(["a", "z"]).ready_when(move || answers.next().unwrap());
        both.wait().unwrap().release().unwrap();

        let election = client.election("leader").unwrap();
        let mut changes = election.observe().map(|leader| leader.unwrap().map(|leader| leader.fence()));
        assert_eq!(changes.next(), Some(None));
        let leadership = election.campaign("a").wait().unwrap();
        assert_eq!(changes.next(), Some(Some(Some(leadership.fence()))));
        assert_eq!(election.leader().unwrap().unwrap().label(), Some("a"));
        assert_eq!(election.try_campaign("b").wait().unwrap_err().kind(), Busy);
        leadership.resign().unwrap();
        assert_eq!(changes.next(), Some(None));
    })
    .await;
}

async fn another_executor_can_await_everything(rig: &Rig) {
    let url = rig.url();
    let work = async move {
        let client = fairlock::Client::connect(&url).await.unwrap();
        let mutex = client.mutex("job").unwrap();
        let holder = mutex.lock().await.unwrap();
        assert_eq!(answered(|| mutex.lock().timeout(MOMENT * 10)).await.unwrap_err().kind(), Busy);
        let ticket = mutex.lock().max_hold(MOMENT).enqueue().await.unwrap();
        assert!(ticket.position().await.unwrap() >= 1);
        let mut observer = client.election("job").unwrap().observe();
        assert_eq!(observer.next().await.unwrap().unwrap().unwrap().id(), holder.id());
        holder.release().await.unwrap();
        assert_eq!(ticket.await.unwrap().lost().await.kind(), Lost);
        let mut answers = [false, true].into_iter();
        let both = client.lock_all(["job", "z"]).ready_when(move || ready(answers.next().unwrap()));
        both.await.unwrap().release().await.unwrap();
        client.close().await.unwrap();
    };
    on_a_plain_thread(move || futures_executor::block_on(work)).await;
}
