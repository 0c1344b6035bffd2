//! A caller runs some of the library's steps on its own thread, which must suit any executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fairlock::{Client, Mutex};

use crate::support::LIMIT;

fn mutex(name: &str) -> Mutex {
    Client::builder("mem://executors").build().unwrap().mutex(name).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_next_holder_runs_though_the_releaser_never_yields() {
    for _ in 0..50 {
        let mutex = mutex("never yields");
        let (guard, ticket) = (mutex.lock().await.unwrap(), mutex.enqueue().await.unwrap());
        let (holds, heard) = std::sync::mpsc::channel();
        let (waits, is_waiting) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let (guard, _) = tokio::join!(biased; ticket, async { waits.send(()) });
            holds.send(guard.unwrap()).unwrap();
        });
        let releaser = tokio::spawn(async move {
            is_waiting.await.unwrap();
            guard.release().await.unwrap();
            heard.recv_timeout(LIMIT).expect("the next holder is stuck behind us")
        });
        releaser.await.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_loop_over_a_free_lock_lets_other_tasks_run() {
    let (mutex, has_run) = (mutex("loop"), Arc::new(AtomicBool::new(false)));
    for _ in 0..100 {
        let flag = has_run.clone();
        tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
        let mut rounds = 0;
        while !has_run.swap(false, Ordering::Relaxed) {
            mutex.lock().await.unwrap().release().await.unwrap();
            rounds += 1;
            // Only an answer that the background thread gives within a few instructions is had with no pause.
            assert!(rounds < 1000, "the other task is starved");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn another_executor_inside_a_tokio_task_does_not_run_out_of_its_budget() {
    let (done, is_done) = std::sync::mpsc::channel();
    tokio::spawn(async move {
        let client = Client::builder("mem://executors").build().unwrap();
        let mutex = client.mutex("budget").unwrap();
        for _ in 0..1000 {
            futures_executor::block_on(async { mutex.lock().await?.release().await }).unwrap();
            assert!(futures_executor::block_on(client.queue("budget")).unwrap().is_empty());
        }
        done.send(()).unwrap();
    });
    is_done.recv_timeout(LIMIT).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_callers_paused_clock_does_not_stop_a_timeout() {
    let mutex = mutex("paused");
    let _guard = mutex.lock().await.unwrap();
    let (timeout, start) = (Duration::from_millis(50), std::time::Instant::now());
    assert_eq!(mutex.lock().timeout(timeout).await.unwrap_err().kind(), fairlock::ErrorKind::Busy);
    assert!(start.elapsed() >= timeout);
}
