//! The manual's examples for the shell, as they are written there. Its links and its length too.

mod examples;
mod pages;
#[cfg(feature = "postgres")]
mod postgres;
mod scenarios;
mod tutorial;
