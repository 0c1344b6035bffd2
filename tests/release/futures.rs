//! The released futures can be spawned on any thread. No signature says so, and so the check of the API cannot
//! see it: this file does, by compiling.

use std::time::Duration;

use fairlock::{Client, FenceGate, Guard, Guards, Leadership, Ticket};

fn is_send(_: impl Future + Send) {}

const _: fn(&Client, &FenceGate, Ticket, Guard, Guards, Leadership) =
    |client, gate, ticket, guard, all, lead| {
        is_send(async move {
            let _ = (Client::connect("").await, Client::local().await, Client::builder("").connect().await);
            let _ = (Client::directory("").await, client.connection_changed(client.connection_state()).await);
            let _ =
                (client.has_store().await, client.queues(None).await, client.ask_to_release("", "").await);
            let _ = (client.history("").await, client.clear_history("").await);
            let _ = (client.queue("").await, client.names().await, client.is_current("", 0).await);
            let _ =
                (client.revoke("", None).await, client.force_revoke("", None).await, client.close().await);
            let (mutex, election) = (client.mutex("")?, client.election("")?);
            let _ = (mutex.enqueue().await, mutex.lock().enqueue().await, ticket.position().await);
            let _ = (election.leader().await, election.observe().next().await, lead.resign().await);
            let _ = (gate.admit(0).await, gate.mark().await);
            let _ = (guard.regain(Duration::ZERO).await, all.regain(Duration::ZERO).await);
            let _ = (guard.lost().await, guard.revoked().await, guard.release().await);
            let _ = (all.lost().await, all.revoked().await, all.release().await);
            Ok::<_, fairlock::Error>(())
        });
    };
