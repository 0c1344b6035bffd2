//! ZooKeeper's protocol on one connection: the few requests that a lock needs, and nothing else.
//!
//! A general client library will not do. The lease must know the timeout that each reconnect grants, and a
//! hand-off must not wait for Nagle's algorithm or for another thread; docs/internals/design.md has the reasons.

mod calls;
mod exchange;
mod jute;
mod login;
mod sasl;
mod watches;

pub(super) use self::calls::*;
pub(super) use self::exchange::{Watch, Wire};
pub(super) use self::login::{Greeting, Login, Pass, Route, Socket};
pub(super) use self::watches::Event;
