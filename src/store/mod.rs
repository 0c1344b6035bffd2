//! What the queue needs from a store: keep tickets in order, keep sessions, deliver wake-ups.
//!
//! A back end holds no lock policy. Every method runs on the [`Runtime`](crate::runtime::Runtime), and unless it says otherwise:
//!
//! - It rides out disconnections, retrying until it has an answer or the session is over. The queue
//!   bounds it by dropping the future, which must leave nothing behind, not even a watch.
//! - When the session is over it first calls [`Lease::end`], then fails with [`Lease::ending`].
//! - Any other error is final, and its text names the cause and the remedy.

pub(crate) mod checked_line;
pub(crate) mod lease;

use std::any::Any;
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;

use self::lease::Lease;
use crate::model::data::Note;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::rule;
use crate::model::ticket::{Entry, Mode, Plea, Until};
use crate::runtime::blocking::Bell;
use crate::runtime::watched::Watched;

#[async_trait]
pub(crate) trait Backend: Any + Send + Sync {
    /// The resolved address, without any password.
    fn address(&self) -> &str;

    /// Starts a session. Keeps trying for `patience`, then fails as unreachable with the last cause; a
    /// refusal of credentials or certificates fails at once.
    async fn open(&self, ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>>;

    /// The error for an open session that has stopped answering.
    fn stalled(&self) -> Error {
        let message = format!("no answer from {}; check the servers and the network", self.address());
        Error::new(ErrorKind::Unreachable, message)
    }
}

/// The lifetime of a set of tickets. A session that has ended never comes back.
#[async_trait]
pub(crate) trait Session: Send + Sync {
    /// The back end keeps this renewed for as long as the session lives.
    fn lease(&self) -> &Arc<Lease>;

    /// Whether the session takes more tickets. If not, they go to a further session.
    fn has_room(&self) -> bool {
        true
    }

    /// Whether the store at the address has been made. With `create` it is made now.
    async fn has_store(&self, _create: bool) -> Result<bool> {
        Ok(true)
    }

    /// Makes exactly one ticket at the back of the queue, whatever replies are lost, and leaves none when it
    /// fails. It is cancelled only while [`Join::is_sent`] is false.
    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined>;

    /// The queue by rising sequence. It shows every ticket that stands throughout the call and is older
    /// than a ticket that this session has made. It may include tickets whose owner has just gone.
    async fn list(&self, name: &Name) -> Result<Vec<Entry>>;

    /// Those of `tickets` that still stand, in order, each with its share.
    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>>;

    /// Whether this ticket's owner may put another in its place. Only a listing can then tell that the place is empty.
    fn may_leave_twin(&self, _ticket: &Entry) -> bool {
        false
    }

    /// Sleeps until any of `tickets` is as `until` says, which may be at once. It may return
    /// [`Wake::Changed`] for no reason now and then, but must never sleep through the change.
    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake>;

    /// Sleeps until the queue may have a ticket, which may be at once.
    async fn wait_for_any(&self, name: &Name) -> Result<()>;

    /// The queue's live tickets with their data, confirmed by a quorum to be no older than the call.
    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>>;

    /// What [`inspect`](Self::inspect) gives for every name, or for those within `top`, in any order. Names
    /// without a ticket may be among them.
    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>>;

    /// Marks a ticket with [`data::pleading`](crate::model::data::pleading), never losing a concurrent
    /// note. Does nothing if the ticket is gone.
    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()>;

    /// A part of the name's record, confirmed by a quorum to be no older than the call.
    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord>;

    /// Replaces that part durably, in one step with checking that it is still at `old` and that any `ticket`
    /// stands. No data deletes it. False means that it was not written, or that this is unknown.
    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool>;

    /// The names whose records have [holds](Part::Holds), in any order.
    async fn recorded_names(&self) -> Result<Vec<Name>>;

    /// The other parts that the name's record has, in any order.
    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>>;

    /// Deletes anyone's ticket or reservation, never a later one. Does nothing if it is gone.
    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()>;

    /// Ends the session on the service and stops its tasks. The lease has been ended by then, and the
    /// tickets are being released meanwhile. If it is cancelled, the tasks still end in a bounded time.
    async fn close(&self) -> Result<()>;
}

/// One of our own tickets. The queue always ends it with [`release`](Self::release), or makes a reservation of it.
#[async_trait]
pub(crate) trait OwnTicket: Send + Sync {
    fn entry(&self) -> &Entry;

    /// Above that of every ticket made earlier under this name.
    fn fence(&self) -> u64;

    /// Where an open file is the evidence that the ticket's owner lives, that file.
    fn evidence(&self) -> Option<Evidence> {
        None
    }

    /// Where its wake-ups arrive, if a caller's thread can sleep on that.
    fn bell(&self) -> Option<Weak<dyn Bell>> {
        None
    }

    /// Tells a back end that treats holders better than waiters that this ticket waits no more.
    fn reach_front(&self) {}

    /// Sleeps until the ticket has a stronger plea than `heard`, or no longer stands. The queue polls this for
    /// the ticket's whole life, always before its other futures, and cancels it only to release.
    async fn notice(&self, heard: Option<Plea>) -> Notice;

    /// Whether the ticket still stands, as of the session's last answer or later. After [`Wake::Cleared`], as of that
    /// wake-up will do. It need not ask the service if a watch on the ticket is in place on a live connection and has
    /// not fired.
    async fn stands(&self, after: Wake) -> Result<bool>;

    /// Rewrites the ticket with [`data::noted`](crate::model::data::noted), if it still stands, keeping a
    /// concurrent plea. Returns whether it stood.
    async fn note(&self, note: &Note<'_>) -> Result<bool>;

    /// Parts the ticket from its session for good, durably and in one step with rewriting it by
    /// [`data::reserved`](crate::model::data::reserved). It keeps its id, its place and its claim. Returns false if
    /// it is gone or has been revoked. After an error it may be a reservation, or may yet become one while it stands.
    async fn reserve(&self) -> Result<bool>;

    /// Deletes this ticket and no other. Never cancelled. `clears` says that the ticket was exclusive and
    /// at the front, so the same conditional write may leave the proof for [`Wake::Cleared`].
    ///
    /// Returns false only if the ticket is known to have been removed by someone else while the session
    /// lived. Where it went with its session, this fails like any other call.
    async fn release(&self, clears: bool) -> Result<bool>;
}

pub(crate) type Evidence = Weak<dyn AsRef<File> + Send + Sync>;

/// A ticket to be made.
pub(crate) struct Join<'a> {
    pub(crate) name: &'a Name,
    pub(crate) mode: Mode,
    pub(crate) data: Vec<u8>,
    /// The queue is about to be read: a back end that can do that in the same round trip returns it too. It
    /// may always return just the end.
    pub(crate) list: bool,
    /// The back end keeps this set at every await at which a ticket may stand, or may yet be made.
    pub(crate) is_sent: AtomicBool,
}

pub(crate) struct Joined {
    pub(crate) ticket: Box<dyn OwnTicket>,
    pub(crate) view: View,
}

/// What was read of the queue after a ticket was made, by rising sequence.
#[derive(Default)]
pub(crate) enum View {
    #[default]
    Unread,
    Whole(Vec<Entry>),
    /// The last few tickets of a listing, up to the new one. Whatever is before them was not read.
    Tail(Vec<Entry>),
}

impl View {
    /// `own` and the ticket just `ahead` of it, if the queue's rule needs no more.
    pub(crate) fn if_enough(ahead: Entry, own: &Entry) -> Option<Self> {
        rule::is_settled_by(std::slice::from_ref(&ahead), own.mode)
            .then(|| Self::Tail(vec![ahead, own.clone()]))
    }
}

/// A ticket with all that is stored about it.
pub(crate) struct StoredTicket {
    pub(crate) entry: Entry,
    pub(crate) fence: u64,
    pub(crate) data: Vec<u8>,
    /// When the ticket was made, if the service knows.
    pub(crate) created: Option<std::time::SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    /// A hint to look again.
    Changed,
    /// Proof that the one ticket waited on was released with `clears`: it and all before it are done.
    /// Nothing else, such as an outside write or delete, may produce this.
    Cleared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Notice {
    Asked(Plea),
    /// Deleted, by someone or with its session.
    Removed,
}

/// What a back end knows of one of our tickets.
pub(crate) trait News {
    fn notice(&self) -> Option<Notice>;
}

impl Notice {
    pub(crate) fn of(is_gone: bool, plea: Option<Plea>) -> Option<Self> {
        if is_gone { Some(Self::Removed) } else { plea.map(Self::Asked) }
    }

    /// Sleeps until there is more to tell an owner that has `heard` this much.
    pub(crate) async fn next<T: News>(news: &Watched<T>, heard: Option<Plea>) -> Self {
        loop {
            news.when(match heard {
                None => |news| news.notice().is_some(),
                Some(Plea::GiveWay) => |news| news.notice() > Some(Self::Asked(Plea::GiveWay)),
                Some(_) => |news| news.notice() == Some(Self::Removed),
            })
            .await;
            if let Some(notice) = news.read(T::notice) {
                return notice;
            }
        }
    }
}

/// Changes with each write of a record. A record that does not exist has none.
pub(crate) type Version = Option<u64>;

#[derive(Clone, Default)]
pub(crate) struct StoredRecord {
    pub(crate) version: Version,
    pub(crate) data: Vec<u8>,
}
