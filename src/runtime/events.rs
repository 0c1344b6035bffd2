//! `tracing` events from the runtimes' tasks, ours and our dependencies'.
//!
//! A subscriber may block, on a full pipe or a hung disk, so they reach it on a thread that does nothing else.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::field::{Field, Value, Visit, display};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};

use super::os::{self, PerProcess};
use super::watched::lock;

/// Events past this many are dropped while the subscriber is behind.
const MOST_PENDING: usize = 4096;
const MOST_FIELDS: usize = 12;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static PENDING: PerProcess<(Mutex<Pending>, Condvar)> = PerProcess::new();

#[derive(Default)]
struct Pending {
    /// The first stays here until the subscriber is done with it.
    events: VecDeque<(&'static Metadata<'static>, Arc<Fields>)>,
    has_thread: bool,
    /// Set from when someone has waited in vain until the subscriber has caught up.
    is_behind: bool,
    relay: Option<Dispatch>,
}

/// Relays this thread's events for as long as the guard lives. Without a subscriber there are none.
pub(crate) fn relay() -> Option<DefaultGuard> {
    if LevelFilter::current() == LevelFilter::OFF {
        return None;
    }
    Some(dispatcher::set_default(lock(&PENDING.get().0).relay.get_or_insert_with(|| Dispatch::new(Relay))))
}

/// Blocks until the `tracing` subscriber has had the library's events so far, for at most a second.
///
/// A normal exit and [`prepare_to_exit`](crate::prepare_to_exit) do this too. Unlike them, it waits for no service.
pub fn flush_events() {
    if LevelFilter::current() != LevelFilter::OFF {
        let (pending, changed) = PENDING.get();
        let is_worth_it = |pending: &mut Pending| !pending.events.is_empty() && !pending.is_behind;
        if let Ok((mut pending, wait)) =
            changed.wait_timeout_while(lock(pending), FLUSH_PATIENCE, is_worth_it)
        {
            pending.is_behind |= wait.timed_out();
        }
    }
}

fn deliver() {
    let (pending, changed) = PENDING.get();
    while let Ok(waiting) = changed.wait_while(lock(pending), |pending| pending.events.is_empty()) {
        let (metadata, fields) = waiting.events[0].clone();
        drop(waiting);
        if let Some((first, _)) = fields.0.first()
            && dispatcher::get_default(|subscriber| subscriber.enabled(metadata))
        {
            let values: [_; MOST_FIELDS] = std::array::from_fn(|index| {
                fields
                    .0
                    .get(index)
                    .map_or((first, None), |(field, value)| (field, Some(&**value as &dyn Value)))
            });
            Event::dispatch(metadata, &metadata.fields().value_set(&values));
        }
        let mut waiting = lock(pending);
        waiting.events.pop_front();
        waiting.is_behind &= !waiting.events.is_empty();
        changed.notify_all();
    }
}

struct Fields(Vec<(Field, Box<dyn Value + Send + Sync>)>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.clone(), Box::new(value.to_owned())));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.push((field.clone(), Box::new(display(format!("{value:?}")))));
    }
}

/// It asks for nothing itself, so it is offered only what the program's subscribers may want.
struct Relay;

impl Subscriber for Relay {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields(Vec::new());
        event.record(&mut fields);
        let (pending, changed) = PENDING.get();
        let mut pending = lock(pending);
        pending.has_thread = pending.has_thread || os::spawn_thread("fairlock-log", deliver).is_ok();
        if pending.has_thread && pending.events.len() < MOST_PENDING {
            pending.events.push_back((event.metadata(), Arc::new(fields)));
            changed.notify_all();
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
