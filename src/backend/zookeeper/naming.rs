//! The names of tickets, ours and other clients'. A name fixes its ticket's place and mode for good.

use std::borrow::Cow;

use super::options::Dialect;
use crate::model::ticket::{Entry, MAX_SLOTS, Mode};

/// Where a node's counter sticks. From here on numbers repeat or turn negative, and say nothing of order.
pub(super) const LAST_NUMBER: i64 = i32::MAX as i64;
/// How our ids begin. It chooses warnings and watches; exclusion never rests on it.
const SIGNATURE: &str = "fa1210c4";

/// The text before a ticket's number, its mode, and the dialect that its owner can see.
const MARKERS: [(&str, Mode, Option<Dialect>); 8] = [
    ("-read-lock-", Mode::Shared, Some(Dialect::Curator)),
    ("lock-", Mode::Exclusive, Some(Dialect::Curator)),
    ("__READ__", Mode::Shared, Some(Dialect::CuratorReadWrite)),
    ("__WRIT__", Mode::Exclusive, Some(Dialect::CuratorReadWrite)),
    ("__rlock__", Mode::Shared, Some(Dialect::Kazoo)),
    ("__lock__", Mode::Exclusive, Some(Dialect::Kazoo)),
    ("read-", Mode::Shared, None),
    ("write-", Mode::Exclusive, None),
];

/// A new ticket's name, to which the server adds the number. To other clients a slot or pool ticket is exclusive.
pub(super) fn new_prefix(dialect: Dialect, mode: Mode) -> String {
    let id = uuid::Uuid::new_v4();
    let (mut buffer, signed) = (uuid::Uuid::encode_buffer(), SIGNATURE.len());
    let (start, id, shared, exclusive) = match dialect {
        Dialect::Curator => ("_c_", id.hyphenated().encode_lower(&mut buffer), "-read-lock-", "-lock-"),
        Dialect::CuratorReadWrite => {
            ("_c_", id.hyphenated().encode_lower(&mut buffer), "-__READ__", "-__WRIT__")
        }
        Dialect::Kazoo => ("", id.simple().encode_lower(&mut buffer), "__rlock__", "__lock__"),
    };
    let random = &id[signed..];
    match mode {
        Mode::Exclusive => format!("{start}{SIGNATURE}{random}{exclusive}"),
        Mode::Shared => format!("{start}{SIGNATURE}{random}{shared}"),
        Mode::Slots(limit) => format!("{start}{SIGNATURE}{random}-slots{limit}{exclusive}"),
        Mode::Pool => format!("{start}{SIGNATURE}{random}-pool{exclusive}"),
    }
}

/// The node that exists for an instant inside the write that releases the holder `id`.
pub(super) fn release_marker(id: &str) -> String {
    format!("released-{id}")
}

pub(super) fn is_ours(id: &str) -> bool {
    id.strip_prefix("_c_").unwrap_or(id).starts_with(SIGNATURE)
}

/// The ticket that `child` is by its name alone. No lock can have such a name.
pub(super) fn known(child: &str) -> Option<Entry> {
    let (stem, number) = split_number(child)?;
    let &(marker, mode, _) = marker(stem)?;
    let mode = match mode {
        Mode::Exclusive if is_ours(child) => claiming(&stem[..stem.len() - marker.len()]).unwrap_or(mode),
        // Curator's mutex could be given a name that ends like this; its owner would not share.
        Mode::Shared if marker == "-read-lock-" && !is_ours(child) => Mode::Exclusive,
        Mode::Shared if marker == "read-" && stem != marker => Mode::Exclusive,
        _ => mode,
    };
    Some(Entry { id: child.into(), sequence: number, mode, share: None })
}

/// The ticket just ahead of `own`, if there is one and fairlock made all the `children`, `own` among them.
pub(super) fn just_ahead<'a>(children: impl Iterator<Item = Cow<'a, str>>, own: &Entry) -> Option<Entry> {
    let (mut nearest, mut is_listed) = (None, false);
    for child in children {
        let (_, number) = split_number(&child).filter(|_| is_ours(&child))?;
        is_listed |= number == own.sequence && *child == *own.id;
        if number < own.sequence && nearest.as_ref().is_none_or(|(nearest, _)| number > *nearest) {
            nearest = Some((number, child));
        }
    }
    known(&nearest.filter(|_| is_listed)?.1)
}

/// The ticket for any other ephemeral child. Unless it has a number, it counts as ahead of everyone.
pub(super) fn unknown(child: &str) -> Entry {
    let is_negative = |stem: &str| stem.strip_suffix('-').and_then(marker).is_some();
    let sequence = match split_number(child) {
        // Ours is about to be deleted, but another client takes its own to be the first.
        Some((stem, _)) if is_negative(stem) && is_ours(child) => LAST_NUMBER as u64,
        Some((stem, _)) if is_negative(stem) => 0,
        Some((_, number)) if number <= LAST_NUMBER as u64 => number,
        _ => 0,
    };
    Entry { id: child.into(), sequence, mode: Mode::Exclusive, share: None }
}

/// Curator's downgrade gives a reader the number of its writer, which then goes first.
pub(super) fn sort(queue: &mut [Entry]) {
    let key = |entry: &Entry| (entry.sequence, entry.mode != Mode::Exclusive);
    queue.sort_unstable_by(|a, b| key(a).cmp(&key(b)).then_with(|| a.id.cmp(&b.id)));
}

/// What to do about it, if the owner of the ticket `id` cannot see tickets of our dialect.
pub(super) fn blind_owner(id: &str, ours: Dialect) -> Option<&'static str> {
    if is_ours(id) {
        return None;
    }
    let (stem, _) = split_number(id)?;
    // DistributedLock's names have no id.
    match marker(stem)?.2.filter(|_| stem != "lock-") {
        Some(theirs) if theirs == ours => None,
        Some(Dialect::Curator) => Some("use ?dialect=curator, the default"),
        Some(Dialect::CuratorReadWrite) => Some("use ?dialect=curator-rw"),
        Some(Dialect::Kazoo) => Some("use ?dialect=kazoo"),
        None => Some("no dialect suits it, so do not share the lock with that client"),
    }
}

fn split_number(child: &str) -> Option<(&str, u64)> {
    let (stem, digits) = child.split_at_checked(child.len().checked_sub(10)?)?;
    digits.parse().ok().filter(|_| !digits.starts_with('+')).map(|number| (stem, number))
}

fn marker(stem: &str) -> Option<&'static (&'static str, Mode, Option<Dialect>)> {
    MARKERS.iter().find(|(marker, ..)| stem.ends_with(marker))
}

fn claiming(before_marker: &str) -> Option<Mode> {
    let (_, kind) = before_marker.trim_end_matches('-').rsplit_once('-')?;
    let Some(limit) = kind.strip_prefix("slots") else { return (kind == "pool").then_some(Mode::Pool) };
    limit.parse().ok().filter(|limit| (1..=MAX_SLOTS).contains(limit)).map(Mode::Slots)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::name::Name;

    const DIALECTS: [Dialect; 3] = [Dialect::Curator, Dialect::CuratorReadWrite, Dialect::Kazoo];

    #[test]
    fn our_names_give_back_their_mode_and_number() {
        for dialect in DIALECTS {
            for mode in [Mode::Exclusive, Mode::Shared, Mode::Slots(1), Mode::Slots(MAX_SLOTS), Mode::Pool] {
                let id = format!("{}0000000042", new_prefix(dialect, mode));
                let entry = known(&id).unwrap();
                assert_eq!((entry.sequence, entry.mode), (42, mode), "{id}");
                assert!(DIALECTS.iter().all(|&ours| blind_owner(&id, ours).is_none()));
                assert!(Name::check(&release_marker(&id)).is_err(), "a lock could be named like a marker");
            }
        }
    }

    #[test]
    fn other_clients_names_are_understood() {
        for (id, mode, suits) in [
            ("_c_0f8fad5b-d9cb-469f-a165-70867728950e-lock-", Mode::Exclusive, Some(Dialect::Curator)),
            ("_c_0f8fad5bd9cb469fa16570867728950e-lock-", Mode::Exclusive, Some(Dialect::Curator)),
            ("_c_0f8fad5b-slots4-lock-", Mode::Exclusive, Some(Dialect::Curator)),
            ("_c_0f8fad5b-__READ__", Mode::Shared, Some(Dialect::CuratorReadWrite)),
            ("_c_0f8fad5b-__WRIT__", Mode::Exclusive, Some(Dialect::CuratorReadWrite)),
            ("0f8fad5b__rlock__", Mode::Shared, Some(Dialect::Kazoo)),
            ("0f8fad5b__lock__", Mode::Exclusive, Some(Dialect::Kazoo)),
            ("lock-", Mode::Exclusive, None),
            ("read-", Mode::Shared, None),
            ("thread-", Mode::Exclusive, None),
            ("write-", Mode::Exclusive, None),
        ] {
            let id = format!("{id}0000000007");
            assert_eq!(known(&id).map(|entry| (entry.sequence, entry.mode)), Some((7, mode)), "{id}");
            for ours in DIALECTS {
                assert_eq!(blind_owner(&id, ours).is_none(), suits == Some(ours), "{id} {ours:?}");
            }
        }
    }

    #[test]
    fn a_negative_number_is_first_unless_it_is_ours() {
        let ours = format!("{}-2147483648", new_prefix(Dialect::Curator, Mode::Shared));
        assert_eq!((known(&ours), unknown(&ours).sequence), (None, LAST_NUMBER as u64));
        assert_eq!(unknown("_c_0f8fad5b-lock--2147483647").sequence, 0);
        assert_eq!(unknown("worker-0000000009").sequence, 9);
    }

    #[test]
    fn only_a_queue_of_our_own_tickets_is_cut_short() {
        let ticket = |number: u32| format!("{}{number:010}", new_prefix(Dialect::Curator, Mode::Exclusive));
        let [first, second, own, later] = [3, 7, 9, 10].map(ticket);
        let ahead = |children: &[&str]| {
            just_ahead(children.iter().map(|&child| child.into()), &known(&own).unwrap())
                .map(|ahead| ahead.id)
        };
        assert_eq!(ahead(&[&second, &later, &own, &first]).as_deref(), Some(&*second));
        for children in
            [&[&*own, &later][..], &[&second], &[&second, &own, "x"], &[&first, &own, "lock-0000000008"]]
        {
            assert_eq!(ahead(children), None, "{children:?}");
        }
    }

    proptest! {
        #[test]
        fn no_lock_is_taken_for_a_ticket(
            child in "(_c_)?(fa1210c4)?\\PC{0,6}(-slots[0-9]{0,11})?(lock-|read-|__lock__|__READ__)?[-+]?[0-9é]{8,11}"
        ) {
            prop_assert!(known(&child).is_none() || Name::check(&child).is_err());
            prop_assert!(unknown(&child).sequence <= LAST_NUMBER as u64);
        }
    }
}
