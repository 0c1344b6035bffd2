//! The small things that need Linux, as far as the code that all systems share must name them.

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
