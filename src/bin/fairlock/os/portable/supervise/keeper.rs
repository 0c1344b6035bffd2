//! A keeper needs Linux. None can be made here, so the code that would use one never runs.

use std::time::Duration;

use crate::exit::Failure;
use crate::job::{Answer, Job, Progress, Release, Stillness, Trouble, Variables};
use crate::os::channel::Descriptor;

pub enum Owner {}

impl Owner {
    pub fn find<S, C>(_: &S, _: C, _pid: Option<i32>) -> Result<Self, Failure> {
        Err(Failure::needs_linux("`fairlock acquire`", "use `fairlock run`"))
    }

    pub async fn gone(&self) -> Failure {
        match *self {}
    }
}

pub struct KeptJob(Owner);

impl KeptJob {
    pub fn new<S>(
        _: &mut S,
        owner: Owner,
        _: Vec<Descriptor>,
        _: Duration,
        _: String,
    ) -> Result<Self, Failure> {
        Ok(Self(owner))
    }
}

impl Job for KeptJob {
    async fn start(&mut self, _: &Variables) -> Result<(), Failure> {
        match self.0 {}
    }

    async fn changed(&mut self) {}

    fn progress(&mut self) -> Progress {
        match self.0 {}
    }

    fn trouble(&mut self) -> Option<Trouble> {
        match self.0 {}
    }

    fn release(&mut self, _: Release) -> Answer {
        match self.0 {}
    }

    fn terminate(&mut self, _: Duration) -> Vec<i32> {
        match self.0 {}
    }

    fn kill(&mut self) {}

    fn pause(&mut self) -> Stillness {
        match self.0 {}
    }

    fn resume(&mut self) {}

    fn is_empty(&mut self) -> bool {
        match self.0 {}
    }
}
