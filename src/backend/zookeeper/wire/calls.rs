//! The requests that we make, and their replies. Numbers are those of ZooKeeper's `ZooDefs` and
//! `KeeperException`.

use std::borrow::Cow;

use super::jute::{Reader, Writer};
use crate::backend::zookeeper::options::Acl;

const ANY_VERSION: i32 = -1;
const MULTI: i32 = 14;

/// An error code of the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub(crate) i32);

impl Code {
    /// Marks the steps of a multi that follow the one that failed.
    const NOT_TRIED: Self = Self(-2);
    pub(crate) const CONNECTION_LOSS: Self = Self(-4);
    pub(crate) const UNIMPLEMENTED: Self = Self(-6);
    pub(crate) const NO_NODE: Self = Self(-101);
    pub(crate) const NO_AUTH: Self = Self(-102);
    pub(crate) const BAD_VERSION: Self = Self(-103);
    pub(crate) const EPHEMERAL_PARENT: Self = Self(-108);
    pub(crate) const NODE_EXISTS: Self = Self(-110);
    pub(crate) const NOT_EMPTY: Self = Self(-111);
    pub(crate) const SESSION_EXPIRED: Self = Self(-112);
    pub(crate) const INVALID_ACL: Self = Self(-114);
    pub(crate) const AUTH_FAILED: Self = Self(-115);
    pub(crate) const LOCAL_SESSION: Self = Self(-120);
    pub(super) const AUTH_REQUIRED: Self = Self(-124);
    pub(crate) const QUOTA_EXCEEDED: Self = Self(-125);
    /// Our own: the reply is past our limit.
    pub(crate) const TOO_LONG: Self = Self(1);
    /// Our own: the server did not offer DIGEST-MD5.
    pub(crate) const NO_DIGEST_MD5: Self = Self(2);

    /// A lost connection, two kinds of timeout, a session that has moved, and a server that sheds load.
    pub(crate) fn leaves_outcome_unknown(self) -> bool {
        matches!(self.0, -4 | -7 | -122 | -118 | -127)
    }
}

/// What the server said. With an error, the request changed nothing, unless it leaves that unknown.
pub(crate) type Answer<T> = Result<T, Code>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    /// It succeeds only by way of the leader's log.
    Write,
}

pub(crate) trait Call: Sync {
    const OPCODE: i32;
    const KIND: Kind;
    type Reply: Send;

    fn encode(&self, out: &mut Writer<'_>);

    /// Reads a reply whose header has no error. `None` means that it makes no sense.
    fn decode(reply: &mut Reader<'_>) -> Option<Answer<Self::Reply>>;
}

/// A read that is a path and a flag, which asks for a watch.
pub(crate) trait Read: Call {
    const WATCHES: Aspect;
    /// Whether the server also sets the watch on a node that is missing.
    const WATCHES_MISSING: bool = false;

    fn path(&self) -> &str;
}

/// What of a node a watch is on.
#[derive(Clone, Copy)]
pub(crate) enum Aspect {
    Children = 1,
    Data = 2,
}

pub(crate) struct Stat {
    pub(crate) czxid: i64,
    pub(crate) created_ms: i64,
    pub(crate) version: i32,
    /// The session, if the node is ephemeral, or else zero. ClickHouse Keeper marks a container otherwise.
    pub(crate) owner: i64,
}

impl Stat {
    fn decode(reply: &mut Reader<'_>) -> Option<Self> {
        let (czxid, _mzxid, created_ms, _mtime) =
            (reply.long()?, reply.long()?, reply.long()?, reply.long()?);
        let (version, _cversion, _aversion) = (reply.int()?, reply.int()?, reply.int()?);
        Some(Self {
            czxid,
            created_ms,
            version,
            owner: reply.long().map(|owner| if owner == i64::MIN { 0 } else { owner })?,
        })
    }
}

pub(crate) struct Exists<'a>(pub(crate) &'a str);

impl Call for Exists<'_> {
    const OPCODE: i32 = 3;
    const KIND: Kind = Kind::Read;
    type Reply = Stat;

    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes(self.0).flag(false);
    }

    fn decode(reply: &mut Reader<'_>) -> Option<Answer<Stat>> {
        Stat::decode(reply).map(Ok)
    }
}

impl Read for Exists<'_> {
    const WATCHES: Aspect = Aspect::Data;
    const WATCHES_MISSING: bool = true;

    fn path(&self) -> &str {
        self.0
    }
}

pub(crate) struct Get<'a>(pub(crate) &'a str);

impl Call for Get<'_> {
    const OPCODE: i32 = 4;
    const KIND: Kind = Kind::Read;
    type Reply = (Vec<u8>, Stat);

    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes(self.0).flag(false);
    }

    fn decode(reply: &mut Reader<'_>) -> Option<Answer<Self::Reply>> {
        Some(Ok((reply.bytes()?.into(), Stat::decode(reply)?)))
    }
}

impl Read for Get<'_> {
    const WATCHES: Aspect = Aspect::Data;

    fn path(&self) -> &str {
        self.0
    }
}

pub(crate) struct List<'a>(pub(crate) &'a str);

/// Names in no order, as they came. Most of a long queue's are only glanced at.
#[derive(Default)]
pub(crate) struct Children(Vec<u8>);

impl Children {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let mut reader = Reader(&self.0);
        std::iter::from_fn(move || reader.text())
    }
}

impl Call for List<'_> {
    const OPCODE: i32 = 8;
    const KIND: Kind = Kind::Read;
    type Reply = Children;

    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes(self.0).flag(false);
    }

    fn decode(reply: &mut Reader<'_>) -> Option<Answer<Self::Reply>> {
        let (count, start) = (reply.int()?, reply.0);
        (0..count).try_for_each(|_| reply.bytes().map(drop))?;
        Some(Ok(Children(start[..start.len() - reply.0.len()].into())))
    }
}

impl Read for List<'_> {
    const WATCHES: Aspect = Aspect::Children;

    fn path(&self) -> &str {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Persistent = 0,
    Ephemeral = 1,
    /// Ephemeral, and the server adds a number to its name.
    Ticket = 3,
    Container = 4,
}

pub(crate) struct Create<'a> {
    pub(crate) path: &'a str,
    pub(crate) data: &'a [u8],
    pub(crate) lifetime: Lifetime,
    pub(crate) acl: Acl,
}

impl Call for Create<'_> {
    const OPCODE: i32 = 15;
    const KIND: Kind = Kind::Write;
    /// With the path that the node got.
    type Reply = (String, Stat);

    fn encode(&self, out: &mut Writer<'_>) {
        const READ: i32 = 1;
        const ALL: i32 = 31;
        let entries: &[_] = match self.acl {
            Acl::Open => &[(ALL, "world", "anyone")],
            Acl::Creator => &[(ALL, "auth", "")],
            Acl::CreatorRead => &[(ALL, "auth", ""), (READ, "world", "anyone")],
        };
        out.bytes(self.path).bytes(self.data).int(entries.len() as i32);
        for &(permissions, scheme, id) in entries {
            out.int(permissions).bytes(scheme).bytes(id);
        }
        out.int(self.lifetime as i32);
    }

    fn decode(reply: &mut Reader<'_>) -> Option<Answer<Self::Reply>> {
        Some(Ok((reply.text()?.into(), Stat::decode(reply)?)))
    }
}

pub(crate) struct Delete<'a>(pub(crate) &'a str);

impl Call for Delete<'_> {
    const OPCODE: i32 = 2;
    const KIND: Kind = Kind::Write;
    type Reply = ();

    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes(self.0).int(ANY_VERSION);
    }

    fn decode(_: &mut Reader<'_>) -> Option<Answer<()>> {
        Some(Ok(()))
    }
}

pub(crate) struct Set<'a> {
    pub(crate) path: &'a str,
    pub(crate) data: &'a [u8],
    pub(crate) if_version: i32,
}

impl Call for Set<'_> {
    const OPCODE: i32 = 5;
    const KIND: Kind = Kind::Write;
    type Reply = ();

    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes(self.path).bytes(self.data).int(self.if_version);
    }

    fn decode(_: &mut Reader<'_>) -> Option<Answer<()>> {
        Some(Ok(()))
    }
}

pub(crate) enum Step<'a> {
    /// Makes an empty node.
    Create(&'a str, Lifetime, Acl),
    Delete(&'a str),
    Check(&'a str),
    /// Makes, changes or deletes a persistent node that is at this version, or else missing.
    Replace {
        path: &'a str,
        old: Option<i32>,
        data: &'a [u8],
        acl: Acl,
    },
}

/// One write, of all the steps or none.
pub(crate) struct Multi<'a>(pub(crate) &'a [Step<'a>]);

impl Call for Multi<'_> {
    const OPCODE: i32 = MULTI;
    const KIND: Kind = Kind::Write;
    type Reply = ();

    fn encode(&self, out: &mut Writer<'_>) {
        fn header<'a, 'b>(out: &'a mut Writer<'b>, opcode: i32) -> &'a mut Writer<'b> {
            out.int(opcode).flag(opcode < 0).int(-1)
        }
        for step in self.0 {
            match *step {
                Step::Create(path, lifetime, acl) => {
                    let opcode = if lifetime == Lifetime::Container { 19 } else { 1 };
                    Create { path, data: &[], lifetime, acl }.encode(header(out, opcode));
                }
                Step::Delete(path) => Delete(path).encode(header(out, Delete::OPCODE)),
                Step::Check(path) => _ = header(out, 13).bytes(path).int(ANY_VERSION),
                Step::Replace { path, old, data, acl } => match (old, data) {
                    (None, _) => {
                        Create { path, data, lifetime: Lifetime::Persistent, acl }.encode(header(out, 1))
                    }
                    (Some(version), []) => _ = header(out, Delete::OPCODE).bytes(path).int(version),
                    (Some(if_version), _) => Set { path, data, if_version }.encode(header(out, Set::OPCODE)),
                },
            }
        }
        header(out, -1);
    }

    /// If one step fails, the result of each is an error: zero for those before it.
    fn decode(reply: &mut Reader<'_>) -> Option<Answer<()>> {
        let mut has_failed = false;
        loop {
            let (opcode, is_end, _) = (reply.int()?, reply.flag()?, reply.int()?);
            if is_end || opcode >= 0 {
                return (!is_end && !has_failed).then_some(Ok(()));
            }
            has_failed = true;
            match Code(reply.int()?) {
                Code(0) | Code::NOT_TRIED => {}
                code => return Some(Err(code)),
            }
        }
    }
}

/// Ends the session.
pub(crate) struct Close;

impl Call for Close {
    const OPCODE: i32 = -11;
    const KIND: Kind = Kind::Read;
    type Reply = ();

    fn encode(&self, _: &mut Writer<'_>) {}

    fn decode(_: &mut Reader<'_>) -> Option<Answer<()>> {
        Some(Ok(()))
    }
}

/// A write that changes nothing.
pub(crate) struct Confirm;

impl Call for Confirm {
    const OPCODE: i32 = MULTI;
    const KIND: Kind = Kind::Write;
    type Reply = ();

    fn encode(&self, out: &mut Writer<'_>) {
        Multi(&[Step::Check("/")]).encode(out);
    }

    /// The top node always exists. If we may not read it, it is the leader that says so.
    fn decode(reply: &mut Reader<'_>) -> Option<Answer<()>> {
        Multi::decode(reply).map(|answer| if answer == Err(Code::NO_AUTH) { Ok(()) } else { answer })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn failed_multi(codes: &[i32]) -> Option<Answer<()>> {
        let mut reply = Vec::new();
        Writer::frame(&mut reply, |out| {
            codes.iter().for_each(|&code| _ = out.int(-1).flag(false).int(code).int(code));
            out.int(-1).flag(true).int(-1);
        });
        Multi::decode(&mut Reader(&reply[4..]))
    }

    #[test]
    fn a_multi_fails_with_the_code_of_the_step_that_failed_and_never_passes_for_want_of_one() {
        assert_eq!(failed_multi(&[0, -101, -2]), Some(Err(Code::NO_NODE)));
        assert_eq!((failed_multi(&[0, -2]), failed_multi(&[])), (None, None));
    }

    proptest! {
        #[test]
        fn a_listing_is_read_whole_or_not_at_all(children: Vec<String>, cut: prop::sample::Index) {
            let mut reply = Vec::new();
            Writer::frame(&mut reply, |out| {
                children.iter().fold(out.int(children.len() as i32), |out, child| out.bytes(child));
            });
            let reply = &reply[4..];
            prop_assert!(List::decode(&mut Reader(reply)).unwrap().unwrap().iter().eq(children.iter().map(String::as_str)));
            prop_assert!(List::decode(&mut Reader(&reply[..cut.index(reply.len())])).is_none());
        }
    }
}
