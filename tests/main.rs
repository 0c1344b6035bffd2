//! Every test of the library and the command from outside. docs/internals/testing.md says what each module covers.
//!
//! They are one program, so that they share their servers, and so that a test that waits for a lease never keeps
//! the others from starting. A test that changes or forks the whole process takes [`support::alone()`].
//!
//! A build for macOS or Windows, or with the feature `portable`, has the conformance cases that need no server, and
//! the tests of `portable`.

// The helpers that are for servers go unused there.
#![cfg_attr(portable, allow(dead_code, unused_imports))]

mod expect;
mod heap;
mod support;

mod chaos;
mod conformance;
mod executors;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
mod bindings;
#[cfg(not(portable))]
mod command;
#[cfg(not(portable))]
mod etcd;
#[cfg(not(portable))]
mod examples;
#[cfg(not(portable))]
mod faults;
#[cfg(not(portable))]
mod fence_gate;
#[cfg(not(portable))]
mod flock;
#[cfg(not(portable))]
mod floors;
#[cfg(not(portable))]
mod harness;
#[cfg(not(portable))]
mod input;
#[cfg(not(portable))]
mod library;
#[cfg(not(portable))]
mod local;
#[cfg(not(portable))]
mod postgres;
#[cfg(not(portable))]
mod reading;
#[cfg(not(portable))]
mod release;
#[cfg(not(portable))]
mod run;
#[cfg(not(portable))]
mod threads;
#[cfg(not(portable))]
mod zookeeper;
