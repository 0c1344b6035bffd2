//! Every test of the library and the command from outside. docs/testing.md says what each module covers.
//!
//! They are one program, so that they share their servers, and so that a test that waits for a lease never keeps
//! the others from starting. A test that changes or forks the whole process takes [`support::alone()`].

mod bindings;
mod expect;
mod heap;
mod support;

mod command;
mod conformance;
mod etcd;
mod examples;
mod executors;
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
