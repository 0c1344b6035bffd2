//! The choice of a client's runtime.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Moment, Runtime, background, os};
use crate::model::error::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub(crate) enum Threads {
    Start,
    /// For a client that only checks its settings. Its tasks never run.
    None,
}

impl Threads {
    pub(crate) fn background(self) -> Result<Arc<dyn Runtime>> {
        match self {
            Self::Start => background(),
            Self::None => Ok(Arc::new(Inert)),
        }
    }

    pub(crate) fn for_directory(self, directory: &std::path::Path) -> Result<Arc<dyn Runtime>> {
        match self {
            Self::Start => super::lending::for_directory(directory),
            Self::None => Ok(Arc::new(Inert)),
        }
    }
}

struct Inert;

impl Runtime for Inert {
    fn now(&self) -> Moment {
        Moment(os::time_since_boot())
    }

    fn spawn(&self, _task: BoxFuture<'static, ()>) {}

    fn is_inherited(&self) -> bool {
        false
    }

    fn check_process(&self) -> Result<()> {
        Err(Error::new(ErrorKind::Closed, "the client was built closed"))
    }
}
