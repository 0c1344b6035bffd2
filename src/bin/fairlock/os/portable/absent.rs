//! What needs Linux, as far as the code that all systems share must name it.
//!
//! `fairlock acquire`, `--pause` and nested runs are refused before they get here. No link or keeper can be made, so the
//! code that would use one never runs.

pub mod channel {
    use std::io;
    use std::task::Poll;

    #[cfg(unix)]
    pub type Descriptor = std::os::fd::OwnedFd;
    #[cfg(windows)]
    pub type Descriptor = std::os::windows::io::OwnedHandle;

    pub struct Peer {
        pub user: u32,
        pub pid: i32,
    }

    pub enum Channel {}

    impl Channel {
        pub fn send<T>(&self, _: &T, _: &[Descriptor]) -> io::Result<()> {
            match *self {}
        }

        pub fn peer(&self) -> Option<Peer> {
            match *self {}
        }
    }

    pub struct Link(Channel);

    impl Link {
        pub fn connect(_name: &str) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn channel(&self) -> &Channel {
            &self.0
        }

        pub fn send<T>(&self, _: &T) -> bool {
            match self.0 {}
        }

        pub async fn receive<T>(&self) -> Option<T> {
            match self.0 {}
        }

        pub async fn receive_with_descriptor<T>(&self) -> Option<(T, Option<Descriptor>)> {
            match self.0 {}
        }

        pub fn try_receive<T>(&self) -> Poll<Option<T>> {
            match self.0 {}
        }

        pub fn is_abandoned(&self) -> bool {
            match self.0 {}
        }

        pub fn copy(&self) -> io::Result<Descriptor> {
            match self.0 {}
        }

        pub fn hang_up(&self) {
            match self.0 {}
        }
    }

    /// Nobody comes.
    pub struct Listener;

    impl Listener {
        pub fn bind(_name: &str) -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn accept(&self) -> io::Result<Link> {
            std::future::pending().await
        }
    }
}

pub mod keeper {
    use std::time::Duration;

    use super::channel::Descriptor;
    use crate::exit::Failure;
    use crate::job::{Answer, Job, Progress, Release, Stillness, Trouble, Variables};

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
}

/// `status --watch` ends with Ctrl-C.
pub mod keys {
    pub enum QuitKey {}

    impl QuitKey {
        pub fn listen() -> Option<Self> {
            None
        }
    }
}

/// Only a keeper leaves any.
pub mod notes {
    use std::io;

    pub fn append(_topic: &str, _line: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn find<T>(_user: u32, _topic: &str, _: impl Fn(&str) -> Option<T>) -> Option<T> {
        None
    }
}

pub mod pause {
    pub enum Pausable {}

    impl Pausable {
        pub fn announce() -> Option<Self> {
            None
        }
    }
}

pub mod tree {
    /// The front is the process that asks.
    pub fn is_stopped(_front: i32) -> bool {
        false
    }
}
