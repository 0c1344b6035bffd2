//! One future of the library, which a thread or an event loop polls.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::{duration, lock, raise};

/// It becomes an object only once the caller has the interpreter again.
type Answer = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    Pending(BoxFuture<'static, Answer>),
    Done(Answer),
    Taken,
    Cancelled,
}

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Call(Arc<Work>);

struct Work {
    state: Mutex<State>,
    /// For a call that another thread cancels.
    waker: AtomicWaker,
}

impl Call {
    pub fn new<T>(work: impl Future<Output = fairlock::Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::raising(work, raise)
    }

    pub fn raising<T>(
        work: impl Future<Output = fairlock::Result<T>> + Send + 'static,
        raise: impl FnOnce(fairlock::Error) -> PyErr + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = Box::pin(async move {
            let result = work.await;
            Box::new(move |py: Python<'_>| result.map_err(raise)?.into_py_any(py)) as Answer
        });
        Self(Arc::new(Work { state: State::Pending(future).into(), waker: AtomicWaker::new() }))
    }

    fn advance(&self, waker: &Waker) -> bool {
        self.0.waker.register(waker);
        let mut state = lock(&self.0.state);
        if let State::Pending(future) = &mut *state {
            let Poll::Ready(answer) = future.as_mut().poll(&mut Context::from_waker(waker)) else {
                return false;
            };
            *state = State::Done(answer);
        }
        true
    }

    /// Blocks this thread, and returns whether it is done.
    pub fn block_until(&self, deadline: Option<Instant>) -> bool {
        let done =
            poll_fn(|context| if self.advance(context.waker()) { Poll::Ready(()) } else { Poll::Pending });
        fairlock::blocking::block_until(done, deadline).is_some()
    }
}

#[pymethods]
impl Call {
    /// Polls without the GIL, and returns whether it is done. A free lock yields once, so it takes a second poll.
    fn is_done_at_once(&self, py: Python<'_>) -> bool {
        py.detach(|| self.advance(Waker::noop()) || self.advance(Waker::noop()))
    }

    /// Blocks without the GIL, and returns whether it is done.
    fn wait(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        let deadline = duration("timeout", seconds)?.map(|time| Instant::now() + time);
        Ok(py.detach(|| self.block_until(deadline)))
    }

    fn poll(&self, bell: &Bell, token: u64) -> bool {
        self.advance(&bell.waker(token))
    }

    pub fn is_pending(&self) -> bool {
        matches!(*lock(&self.0.state), State::Pending(_))
    }

    fn is_cancelled(&self) -> bool {
        matches!(*lock(&self.0.state), State::Cancelled)
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let state = std::mem::replace(&mut *lock(&self.0.state), State::Taken);
        if let State::Done(answer) = state { answer(py) } else { Ok(py.None()) }
    }

    pub fn cancel(&self) {
        *lock(&self.0.state) = State::Cancelled;
        self.0.waker.wake();
    }
}
