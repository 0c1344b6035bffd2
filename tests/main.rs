//! Every test of the library and the command from outside. docs/testing.md says what each module covers.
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

cfg_select! {
    portable => {
        mod portable;
    }
    _ => {
        mod bindings;
        mod command;
        mod etcd;
        mod examples;
        mod faults;
        mod fence_gate;
        mod flock;
        mod floors;
        mod harness;
        mod input;
        mod library;
        mod local;
        mod postgres;
        mod reading;
        mod release;
        mod run;
        mod threads;
        mod zookeeper;
    }
}
