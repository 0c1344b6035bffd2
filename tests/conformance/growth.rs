//! Ten times the waiters take at most fifteen times the work and the memory: to join, to drain and to leave.
//!
//! Work is counted as the bytes that the process allocates. Every request, reply, wake-up and ticket that is read or
//! copied adds to those. A service is slow to get through 10,000, and so are the builds for other systems. They get 1,000 unless
//! `FAIRLOCK_TEST_LONG` is set.

use fairlock::{Acquire, Client, Guard, Ticket};
use futures_util::future::{join_all, try_join_all};

use super::rig::{Rig, ok, pause};
use crate::heap;

cases! { everywhere by run_alone:
    a_mutex,
    a_read_write_lock,
    a_semaphore,
    a_pool,
}

cases! { directly by run_alone:
    a_read_write_lock_on_several_clients,
    a_semaphore_on_several_clients,
    a_pool_of_several_lists_on_several_clients,
}

const COSTS: [&str; 4] = ["work to join", "work to leave", "work to drain", "memory"];
const MOST_ROUNDS: usize = 4;

/// The request with this number, for the lock of this name.
type Request = fn(&Client, &str, usize) -> Acquire;

fn mutex(client: &Client, name: &str, _: usize) -> Acquire {
    client.mutex(name).unwrap().lock()
}

/// Mostly short runs of readers, and every so often a long one.
fn read_write(client: &Client, name: &str, number: usize) -> Acquire {
    let lock = client.rwlock(name).unwrap();
    if number.is_multiple_of(4) && number % 100 < 60 { lock.write() } else { lock.read() }
}

fn semaphore(client: &Client, name: &str, _: usize) -> Acquire {
    client.semaphore(name, 4).unwrap().acquire()
}

fn pool(client: &Client, name: &str, _: usize) -> Acquire {
    client.pool(name, ["a", "b", "c", "d"]).unwrap().acquire()
}

fn pool_of_several_lists(client: &Client, name: &str, number: usize) -> Acquire {
    let lists = [["a", "b"], ["c", "d"], ["a", "b"], ["c", "d"], ["d", "e"]];
    client.pool(name, lists[number % lists.len()]).unwrap().acquire()
}

async fn a_mutex(rig: &Rig) {
    compare(rig, 1, mutex).await;
}

async fn a_read_write_lock(rig: &Rig) {
    compare(rig, 1, read_write).await;
}

async fn a_semaphore(rig: &Rig) {
    compare(rig, 1, semaphore).await;
}

async fn a_pool(rig: &Rig) {
    compare(rig, 1, pool).await;
}

async fn a_read_write_lock_on_several_clients(rig: &Rig) {
    compare(rig, 3, read_write).await;
}

async fn a_semaphore_on_several_clients(rig: &Rig) {
    compare(rig, 3, semaphore).await;
}

async fn a_pool_of_several_lists_on_several_clients(rig: &Rig) {
    compare(rig, 3, pool_of_several_lists).await;
}

fn counts(rig: &Rig) -> [usize; 2] {
    let is_slow =
        (rig.service().is_some() || cfg!(portable)) && std::env::var_os("FAIRLOCK_TEST_LONG").is_none();
    if is_slow { [100, 1000] } else { [1000, 10_000] }
}

/// How requests fall into batches depends on the machine's load, and changes the cost of a round by a fixed factor. A
/// cost that grew with the queue would be too high in every round.
async fn compare(rig: &Rig, clients: usize, request: Request) {
    let [few, many] = counts(rig);
    let mut least = [f64::MAX; COSTS.len()];
    for _ in 0..MOST_ROUNDS {
        let small = Crowd::new(rig, clients, request, few).await.costs().await;
        let large = Crowd::new(rig, clients, request, many).await.costs().await;
        for (index, cost) in COSTS.iter().enumerate() {
            let factor = large[index] as f64 / small[index] as f64;
            println!("{cost}: {} and {} bytes, {factor:.1} times", small[index], large[index]);
            least[index] = least[index].min(factor);
        }
        if least.iter().all(|&factor| factor <= 15.0) {
            return;
        }
    }
    panic!("ten times the waiters took {least:.1?} times the {COSTS:?}");
}

/// Waiters that are spread over some clients, behind a holder that has a client of its own.
struct Crowd {
    name: String,
    count: usize,
    request: Request,
    clients: Vec<Client>,
    holder: Guard,
}

impl Crowd {
    async fn new(rig: &Rig, clients: usize, request: Request, count: usize) -> Crowd {
        let name = format!("crowd{count}");
        let clients = Vec::from_iter((0..clients).map(|_| rig.client()));
        for client in &clients {
            ok(ok(request(client, &name, 0)).await.release()).await;
        }
        let holder = ok(rig.mutex(&name).lock()).await;
        Crowd { name, count, request, clients, holder }
    }

    /// In the order of the queue. They come a few at a time, so that they cannot all share one look at it.
    async fn join(&self) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for first in (0..self.count).step_by(10) {
            let request =
                |number| (self.request)(&self.clients[number % self.clients.len()], &self.name, number);
            tickets.extend(join_all((first..first + 10).map(|number| ok(request(number).enqueue()))).await);
        }
        tickets.sort_by_key(Ticket::sequence);
        tickets
    }

    async fn costs(self) -> [usize; COSTS.len()] {
        let idle = heap::in_use();
        heap::take_peak();
        let start = heap::allocated();
        let mut tickets = self.join().await;
        let joined = heap::allocated();

        // One at a time, so that each leaves a waiter to find who is ahead of it now.
        let middle = Vec::from_iter(tickets.drain(self.count / 2..self.count * 3 / 4));
        for ticket in middle.into_iter().chain(tickets.drain(..self.count / 4)) {
            drop(ticket);
            // A question takes about as long as leaving does.
            ok(self.clients[0].queue("empty")).await;
        }
        let thinned = heap::allocated();

        let take_turn = async |ticket: Ticket| ticket.await?.release().await;
        let first = tickets.remove(0);
        let turns = try_join_all(tickets.into_iter().map(|ticket| tokio::spawn(take_turn(ticket))));
        ok(self.holder.release()).await;
        let first = ok(first).await;
        // For a moment the holder's release spares later grants a check, which would favour a short queue.
        pause().await;
        ok(first.release()).await;
        turns.await.unwrap().into_iter().for_each(Result::unwrap);
        let drained = heap::allocated();
        [joined - start, thinned - joined, drained - thinned, heap::take_peak() - idle]
    }
}
