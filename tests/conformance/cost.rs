//! What a grant costs does not grow with the queue, and what has ended costs nothing.
//!
//! Everything here is a count or CPU time, which a loaded machine changes little.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fairlock::{Acquire, Client, ErrorKind, Guard, Ticket};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::rig::{Backend, Helper, Rig, Role, builder, eventually, hear, ok, pause, say};
use crate::heap;
use crate::support::{count_open_files, count_threads, processor_time};

cases! { everywhere by run_alone:
    a_release_wakes_one_of_a_thousand_on_one_client,
    a_release_wakes_one_of_a_thousand_on_many_clients,
}

cases! { everywhere:
    idle_waiters_burn_no_cpu_and_need_no_threads,
    timed_out_requests_leave_no_watch_descriptor_or_memory,
}

cases! { on_services by run_alone:
    a_mutex_grant_takes_the_same_packets_with_8_and_64_waiting,
    a_slot_grant_takes_the_same_packets_with_8_and_64_waiting,
}

/// The messages that the server has received and sent, by its own count if it keeps one.
fn packets(rig: &Rig) -> f64 {
    let names = match rig.backend {
        Backend::ZooKeeper => ["zk_packets_received", "zk_packets_sent"],
        Backend::Etcd => ["grpc_server_msg_received_total", "grpc_server_msg_sent_total"],
        Backend::Postgres => {
            return (rig.meter().counters().requests + rig.meter().counters().replies) as f64;
        }
        Backend::Memory | Backend::Local => return 0.0,
    };
    names.map(|name| rig.cluster().member(0).metric(name)).iter().sum()
}

/// The count once work in the background has died down. On etcd it is of notifications alone: a busy server gets
/// thousands of heartbeats and late requests for watches.
async fn settled_packets(rig: &Rig) -> f64 {
    let mut last = f64::MIN;
    eventually("the server to go quiet", async || {
        pause().await;
        let now = match rig.backend {
            Backend::Etcd => rig.cluster().member(0).metric("etcd_debugging_mvcc_events_total"),
            _ => packets(rig),
        };
        now - std::mem::replace(&mut last, now) < 50.0
    })
    .await;
    last
}

fn watches(rig: &Rig) -> f64 {
    match rig.backend {
        Backend::ZooKeeper => rig.cluster().member(0).metric("zk_watch_count"),
        Backend::Etcd => rig.cluster().member(0).metric("etcd_debugging_mvcc_watcher_total"),
        Backend::Postgres => {
            rig.sql("SELECT coalesce(sum(cardinality(watchers)), 0) FROM tickets").parse().unwrap()
        }
        Backend::Memory | Backend::Local => 0.0,
    }
}

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

async fn a_release_wakes_one_of_a_thousand_on_one_client(rig: &Rig) {
    a_release_wakes_one_of_a_thousand(rig, 1).await;
}

async fn a_release_wakes_one_of_a_thousand_on_many_clients(rig: &Rig) {
    a_release_wakes_one_of_a_thousand(rig, 100).await;
}

async fn a_release_wakes_one_of_a_thousand(rig: &Rig, clients: usize) {
    rig.measured_server();
    let mutexes = Vec::from_iter((0..clients).map(|_| rig.mutex("job")));
    let mut holder = ok(rig.mutex("job").lock()).await;
    let mut tickets = Vec::new();
    for _ in 0..10 {
        tickets.extend(join_all(mutexes.iter().cycle().take(100).map(|mutex| ok(mutex.enqueue()))).await);
    }
    tickets.sort_by_key(Ticket::sequence);
    let before = settled_packets(rig).await;

    let mut rest = tickets.split_off(20);
    let woken = Arc::new(WakeCount::default());
    let waker = Waker::from(woken.clone());
    assert!(rest.iter_mut().all(|ticket| ticket.poll_unpin(&mut Context::from_waker(&waker)).is_pending()));
    for ticket in tickets {
        ok(holder.release()).await;
        holder = ok(ticket).await;
    }
    let per_grant = (settled_packets(rig).await - before) / 20.0;
    println!("{per_grant} packets per grant");
    // Waking each of 100 sessions would take 100 notifications, before any of them asks anything.
    assert!(per_grant < 100.0, "{per_grant} packets per grant");
    assert_eq!(woken.0.load(SeqCst), 0, "waiters woke before their turn");
    // From the back, so that nobody is woken on the way out.
    rest.into_iter().rev().for_each(drop);
}

async fn a_mutex_grant_takes_the_same_packets_with_8_and_64_waiting(rig: &Rig) {
    compare_depths(rig, 1, |client, name| client.mutex(name).unwrap().lock()).await;
}

async fn a_slot_grant_takes_the_same_packets_with_8_and_64_waiting(rig: &Rig) {
    compare_depths(rig, 3, |client, name| client.semaphore(name, 3).unwrap().acquire()).await;
}

type Request = fn(&Client, &str) -> Acquire;

async fn compare_depths(rig: &Rig, holders: usize, request: Request) {
    rig.measured_server();
    let mut shallow = Rotation::fill(rig, request, holders, 8).await;
    let mut deep = Rotation::fill(rig, request, holders, 64).await;
    // A slow round catches more heartbeats and timers, so the two queues take turns, and meet the same load on the
    // machine. Waking the whole queue would cost more in every round.
    eventually("a round that costs no more", async || {
        let mut shallow_costs = Vec::new();
        let mut least_deep_cost = f64::MAX;
        for _ in 0..3 {
            shallow_costs.push(shallow.packets_per_grant(rig).await);
            least_deep_cost = least_deep_cost.min(deep.packets_per_grant(rig).await);
        }
        shallow_costs.sort_by(f64::total_cmp);
        let median = shallow_costs[1];
        assert!(median >= 4.0);
        least_deep_cost <= median * 1.15
    })
    .await;
}

/// A queue in which each contender has a session, and joins again as soon as it has released.
struct Rotation {
    name: String,
    request: Request,
    holding: VecDeque<(Guard, Client)>,
    waiting: VecDeque<(Ticket, Client)>,
}

impl Rotation {
    async fn fill(rig: &Rig, request: Request, holders: usize, depth: usize) -> Rotation {
        let name = format!("depth{depth}");
        let mut holding = VecDeque::new();
        for client in (0..holders).map(|_| rig.client()) {
            holding.push_back((ok(request(&client, &name)).await, client));
        }
        let mut waiting = VecDeque::new();
        for client in (0..depth).map(|_| rig.client()) {
            waiting.push_back((ok(request(&client, &name).enqueue()).await, client));
        }
        Rotation { name, request, holding, waiting }
    }

    async fn packets_per_grant(&mut self, rig: &Rig) -> f64 {
        const GRANTS: u32 = 8;
        pause().await;
        let before = packets(rig);
        for _ in 0..GRANTS {
            let (guard, leaver) = self.holding.pop_front().unwrap();
            let (ticket, next) = self.waiting.pop_front().unwrap();
            ok(guard.release()).await;
            self.holding.push_back((ok(ticket).await, next));
            let ticket = ok((self.request)(&leaver, &self.name).enqueue()).await;
            self.waiting.push_back((ticket, leaver));
        }
        pause().await;
        let per_grant = (packets(rig) - before) / f64::from(GRANTS);
        println!("{per_grant} packets per grant with {} waiting", self.waiting.len());
        per_grant
    }
}

const IDLE_MILLIS: u128 = 50;

async fn idle_waiters_burn_no_cpu_and_need_no_threads(rig: &Rig) {
    if rig.backend == Backend::Postgres {
        rig.measured_server();
    }
    let report = Helper::start(rig, Role::Idler).hear().await;
    let (cpu_ms, threads) = report.split_once(' ').unwrap();
    assert!(cpu_ms.parse::<u128>().unwrap() < IDLE_MILLIS, "{cpu_ms} ms of CPU in an idle second");
    assert!(threads.parse::<u32>().unwrap() < 12, "{threads} threads for 50 clients");
}

/// Queues 200 tickets on 50 clients, and says the CPU time of its quietest second and its thread count.
pub fn idler(url: &str) {
    let clients =
        Vec::from_iter((0..50).map(|_| fairlock::blocking::Client::from(builder(url).build().unwrap())));
    let enqueue = |client: &fairlock::blocking::Client| client.mutex("job").unwrap().enqueue().unwrap();
    let _tickets = Vec::from_iter(clients.iter().cycle().take(200).map(enqueue));
    let mut quietest = u128::MAX;
    // The clients' heartbeats come in a burst, which a slow start stretches. Six seconds span their period.
    for _ in 0..6 {
        let before = processor_time();
        std::thread::sleep(Duration::from_secs(1));
        quietest = quietest.min((processor_time() - before).as_millis());
        if quietest < IDLE_MILLIS {
            break;
        }
    }
    let threads = count_threads();
    clients.iter().rev().for_each(|client| client.close().unwrap());
    say(format!("{quietest} {threads}"));
}

async fn timed_out_requests_leave_no_watch_descriptor_or_memory(rig: &Rig) {
    rig.own_server();
    let mut helper = Helper::start(rig, Role::Impatient);
    assert_eq!(helper.hear().await, "connected");
    let baseline = watches(rig);
    helper.say("go");
    let mut progress = helper.hear().await;
    while progress == "working" {
        progress = helper.hear().await;
    }
    assert_eq!(progress, "back at the baseline");
    eventually("the server's watches to go", async || watches(rig) <= baseline).await;
}

/// Lets 10,000 requests time out, many just as the ticket ahead goes, and checks this process for leaks.
///
/// A service or a build for another system takes far longer over them, so it gets 3,000 unless `FAIRLOCK_TEST_LONG` is set.
pub fn impatient(url: &str) {
    let is_slow =
        cfg!(portable) || ["zk:", "etcd:", "postgres:"].iter().any(|scheme| url.starts_with(scheme));
    let thousands = if is_slow && std::env::var_os("FAIRLOCK_TEST_LONG").is_none() { 3 } else { 10 };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let clients = Vec::from_iter((0..2).map(|_| builder(url).build().unwrap()));
        for client in &clients {
            ok(ok(client.mutex("job").unwrap().lock()).await.release()).await;
        }
        pause().await;
        say("connected");
        hear();

        // The first thousand bring buffers and tables to their working size.
        time_out_a_thousand(&clients).await;
        let (descriptors, bytes) = (count_open_files(), heap::in_use());
        for _ in 1..thousands {
            say("working");
            time_out_a_thousand(&clients).await;
        }
        eventually("descriptors to close", async || count_open_files() <= descriptors).await;
        let grown = heap::in_use().saturating_sub(bytes);
        // The ZooKeeper client's cache of 1,000 paths a session fits in this; a leak per request does not.
        assert!(grown < 400_000, "the heap grew by {grown} bytes");
        say("back at the baseline");
        hear();
    });
}

async fn time_out_a_thousand(clients: &[Client]) {
    let tasks = (0..20).map(async |task| {
        let name = format!("job{}", task % 3);
        let mutex = clients[task % clients.len()].mutex(&name).unwrap();
        for _ in 0..50 {
            let outcome = mutex.lock().timeout(Duration::from_micros(fastrand::u64(1..10_000))).await;
            assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::Busy | ErrorKind::Unreachable));
        }
    });
    let holder = ok(clients[0].lock_all((0..3).map(|lock| format!("job{lock}")))).await;
    join_all(tasks).await;
    ok(holder.release()).await;
    eventually("the queues to empty", async || ok(clients[0].names()).await.is_empty()).await;
    pause().await;
}
