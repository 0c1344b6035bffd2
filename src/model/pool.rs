//! What a ticket draws from a pool: its list, how many members it takes, and which it has claimed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::error::{Error, Result};

/// The most members that a list can have.
pub(crate) const MAX_SLOTS: u32 = 4096;
/// Commas included. Every ticket stores its list, and a job gets its members in one variable.
const MAX_LIST_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum List {
    /// The members `0`, `1` and so on, below this count.
    Slots(u32),
    Named(Arc<Named>),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Named {
    members: Vec<String>,
    places: HashMap<String, u32>,
}

impl List {
    pub(crate) fn slots(count: u32) -> Result<Self> {
        if !(1..=MAX_SLOTS).contains(&count) {
            return Err(Error::invalid(format!("a lock cannot have {count} slots; use 1 to {MAX_SLOTS}")));
        }
        Ok(Self::Slots(count))
    }

    pub(crate) fn named(members: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let (mut list, mut bytes) = (Named::default(), 0);
        for (place, member) in (0..).zip(members) {
            let member = member.as_ref();
            bytes += member.len() + usize::from(place > 0);
            let problem = if place == MAX_SLOTS || bytes > MAX_LIST_BYTES {
                format!("is too long; list at most {MAX_SLOTS} members, in {MAX_LIST_BYTES} bytes")
            } else if member.is_empty() {
                "has an empty member; remove the stray comma".into()
            } else if let Some(bad) =
                member.chars().find(|&c| !c.is_ascii_alphanumeric() && !"_.:@-".contains(c))
            {
                format!("has {bad:?} in a member; use only ASCII letters, digits and _.:@-")
            } else if list.places.insert(member.into(), place).is_some() {
                format!("has the member {member:.60} twice; list it once")
            } else {
                list.members.push(member.into());
                continue;
            };
            return Err(Error::invalid(format!("the pool {problem}")));
        }
        if list.members.is_empty() {
            return Err(Error::invalid("the pool is empty; list at least one member"));
        }
        Ok(Self::Named(list.into()))
    }

    pub(crate) fn len(&self) -> u32 {
        match self {
            Self::Slots(count) => *count,
            Self::Named(list) => list.members.len() as u32,
        }
    }

    /// The count of a list of slots, on which all such tickets of a queue must agree.
    pub(crate) fn count(&self) -> Option<u32> {
        matches!(self, Self::Slots(_)).then(|| self.len())
    }

    pub(crate) fn member(&self, place: u32) -> Cow<'_, str> {
        match self {
            Self::Slots(_) => place.to_string().into(),
            Self::Named(list) => list.members[place as usize].as_str().into(),
        }
    }

    pub(crate) fn members(&self) -> Vec<String> {
        (0..self.len()).map(|place| self.member(place).into()).collect()
    }

    /// Where this list has the member that `other` has at `place`.
    pub(crate) fn place_of(&self, other: &Self, place: u32) -> Option<u32> {
        match (self, other) {
            (Self::Named(list), _) => list.places.get(&*other.member(place)).copied(),
            (Self::Slots(count), Self::Slots(_)) => (place < *count).then_some(place),
            (Self::Slots(count), Self::Named(_)) => {
                let member = other.member(place);
                member.parse().ok().filter(|slot: &u32| slot < count && slot.to_string() == member)
            }
        }
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        (0..other.len()).any(|place| self.place_of(other, place).is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) list: List,
    pub(crate) take: u32,
    /// `take` places in the list, rising.
    pub(crate) claim: Option<Vec<u32>>,
}

impl Share {
    pub(crate) fn new(list: List, take: u32) -> Result<Self> {
        match list.len() {
            most if (1..=most).contains(&take) => Ok(Self { list, take, claim: None }),
            most => Err(Error::invalid(format!("cannot take {take} of {most}; take 1 to {most}"))),
        }
    }

    /// The claim of a ticket that takes one of `count` slots, unless there is no such slot.
    pub(crate) fn of_slot(count: u32, slot: u32) -> Option<Arc<Self>> {
        (slot < count).then(|| Arc::new(Self { list: List::Slots(count), take: 1, claim: Some(vec![slot]) }))
    }

    pub(crate) fn members(&self) -> Vec<String> {
        self.claim.iter().flatten().map(|&place| self.list.member(place).into()).collect()
    }

    /// The claim as it is stored: a hex digit for every four places. It has the same length before it is made.
    pub(crate) fn bits(&self) -> String {
        let mut digits = vec![0; self.list.len().div_ceil(4) as usize];
        self.claim.iter().flatten().for_each(|&place| digits[place as usize / 4] |= 1 << (place % 4));
        digits.into_iter().filter_map(|digit| char::from_digit(digit, 16)).collect()
    }

    /// Only a whole claim has `take` bits, so one that is read while it is being written counts as none.
    pub(crate) fn with_bits(self, bits: &str) -> Self {
        let digit = |place: u32| char::from(*bits.as_bytes().get(place as usize / 4)?).to_digit(16);
        let is_set = |&place: &u32| digit(place).is_some_and(|digit| digit >> (place % 4) & 1 == 1);
        let claim = Vec::from_iter((0..self.list.len()).filter(is_set));
        Self { claim: (claim.len() == self.take as usize).then_some(claim), ..self }
    }
}
