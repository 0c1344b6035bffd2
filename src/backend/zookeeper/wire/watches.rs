//! The watches of one connection. They end with it, and whoever had one reads the node again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::calls::Aspect;
use crate::runtime::watched::Watched;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Created,
    Deleted,
    /// The data or the children have changed, or the connection has ended.
    Other,
}

pub(super) struct Slot {
    pub(super) path: Arc<str>,
    pub(super) aspect: Aspect,
    /// Whether the read that sets it has been answered. An event before that is an earlier watch's.
    pub(super) is_set: AtomicBool,
    pub(super) event: Watched<Option<Event>>,
}

/// The server has one watch for each path and aspect, however many of ours share it.
#[derive(Default)]
pub(super) struct Watches {
    children: Table,
    data: Table,
}

type Table = HashMap<Arc<str>, Vec<Arc<Slot>>>;

impl Watches {
    fn table(&mut self, aspect: Aspect) -> &mut Table {
        match aspect {
            Aspect::Children => &mut self.children,
            Aspect::Data => &mut self.data,
        }
    }

    /// Call it as the read is sent, so that no removal can follow that read while the slot is wanted.
    pub(super) fn add(&mut self, path: &str, aspect: Aspect) -> Arc<Slot> {
        let slot =
            Arc::new(Slot { path: path.into(), aspect, is_set: false.into(), event: Watched::default() });
        self.table(aspect).entry(slot.path.clone()).or_default().push(slot.clone());
        slot
    }

    /// Returns whether it was the last to need the server's watch.
    pub(super) fn remove(&mut self, slot: &Arc<Slot>) -> bool {
        let table = self.table(slot.aspect);
        let Some(slots) = table.get_mut(&slot.path) else { return false };
        slots.retain(|other| !Arc::ptr_eq(other, slot));
        slots.is_empty() && table.remove(&slot.path).is_some()
    }

    /// Takes in a notification, by the number that the server gives its type.
    pub(super) fn deliver(&mut self, kind: i32, path: &str) {
        let (event, aspects): (_, &[_]) = match kind {
            1 => (Event::Created, &[Aspect::Data]),
            2 => (Event::Deleted, &[Aspect::Data, Aspect::Children]),
            3 => (Event::Other, &[Aspect::Data]),
            4 => (Event::Other, &[Aspect::Children]),
            _ => return,
        };
        for &aspect in aspects {
            let table = self.table(aspect);
            let Some(slots) = table.get_mut(path) else { continue };
            let fired = slots.extract_if(.., |slot| slot.is_set.load(Ordering::Relaxed));
            fired.for_each(|slot| slot.event.set(Some(event)));
            if slots.is_empty() {
                table.remove(path);
            }
        }
    }

    pub(super) fn end_all(self) {
        let Self { children, data } = self;
        children.values().chain(data.values()).flatten().for_each(|slot| slot.event.set(Some(Event::Other)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_reaches_only_the_watches_that_were_set_before_it() {
        let mut watches = Watches::default();
        let [set, asked, parent] =
            [Aspect::Data, Aspect::Data, Aspect::Children].map(|on| watches.add("/a", on));
        [&set, &parent].iter().for_each(|slot| slot.is_set.store(true, Ordering::Relaxed));
        let events = || [&set, &asked, &parent].map(|slot| slot.event.read(|event| *event));
        watches.deliver(3, "/a");
        assert_eq!(events(), [Some(Event::Other), None, None]);
        watches.deliver(2, "/a");
        assert_eq!(events(), [Some(Event::Other), None, Some(Event::Deleted)]);
        assert_eq!([&set, &parent, &asked].map(|slot| watches.remove(slot)), [false, false, true]);
    }
}
