//! The locks at one address.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fairlock::{Acquire, ClientBuilder};
use pyo3::prelude::*;

use crate::call::Call;
use crate::guard::Guard;
use crate::info::{RecordedHold, Ticket};
use crate::{duration, raise};

#[pyclass(frozen)]
pub struct Client(fairlock::Client);

/// `Request` in `_locks.py`.
#[derive(FromPyObject)]
struct Request {
    name: String,
    shared: bool,
    slots: Option<u32>,
    members: Option<Vec<String>>,
    take: u32,
    label: Option<String>,
    ttl: Option<f64>,
    max_hold: Option<f64>,
    supersede: bool,
    record: bool,
    once: Option<String>,
}

impl Request {
    fn start(&self, client: &fairlock::Client) -> fairlock::Result<Acquire> {
        Ok(match (self.slots, &self.members) {
            (Some(slots), _) => client.semaphore(&self.name, slots)?.acquire_many(self.take),
            (_, Some(members)) => client.pool(&self.name, members)?.acquire_many(self.take),
            _ if self.shared => client.rwlock(&self.name)?.read(),
            _ => client.mutex(&self.name)?.lock(),
        })
    }
}

impl Client {
    fn ask<T, F>(&self, question: impl FnOnce(fairlock::Client) -> F) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = fairlock::Result<T>> + Send + 'static,
    {
        Call::new(question(self.0.clone()))
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(url: Option<&str>) -> PyResult<Self> {
        url.map_or_else(ClientBuilder::local, fairlock::Client::builder).build().map(Self).map_err(raise)
    }

    #[staticmethod]
    fn in_directory(path: PathBuf) -> PyResult<Self> {
        ClientBuilder::directory(path).build().map(Self).map_err(raise)
    }

    #[getter]
    fn address(&self) -> &str {
        self.0.address()
    }

    fn acquire(&self, request: Request, timeout: Option<f64>) -> PyResult<Call> {
        let mut acquire = request.start(&self.0).map_err(raise)?;
        acquire = duration("timeout", timeout)?.into_iter().fold(acquire, Acquire::timeout);
        acquire = duration("ttl", request.ttl)?.into_iter().fold(acquire, Acquire::ttl);
        acquire = duration("max_hold", request.max_hold)?.into_iter().fold(acquire, Acquire::max_hold);
        acquire = request.label.into_iter().fold(acquire, Acquire::label);
        acquire = request.once.into_iter().fold(acquire, Acquire::once);
        acquire = if request.supersede { acquire.supersede() } else { acquire };
        acquire = if request.record { acquire.record() } else { acquire };
        Ok(Call::new(async move { acquire.await.map(Guard::new) }))
    }

    fn queue(&self, name: String) -> Call {
        self.ask(|client| async move { client.queue(&name).await.map(Ticket::all) })
    }

    fn queues(&self, top: Option<String>) -> Call {
        self.ask(|client| async move {
            let queues = client.queues(top.as_deref()).await?.into_iter();
            Ok(BTreeMap::from_iter(queues.map(|(name, queue)| (name, Ticket::all(queue)))))
        })
    }

    fn revoke(&self, name: String, ticket: Option<String>, force: bool) -> Call {
        self.ask(|client| async move {
            let id = ticket.as_deref();
            if force { client.force_revoke(&name, id).await } else { client.revoke(&name, id).await }
                .map(Ticket::all)
        })
    }

    fn is_current(&self, name: String, fence: u64) -> Call {
        self.ask(|client| async move { client.is_current(&name, fence).await })
    }

    fn history(&self, name: String) -> Call {
        self.ask(|client| async move {
            Ok(Vec::from_iter(client.history(&name).await?.iter().map(RecordedHold::of)))
        })
    }

    fn clear_history(&self, name: String) -> Call {
        self.ask(|client| async move { client.clear_history(&name).await })
    }

    fn observe(&self, name: &str) -> PyResult<Observer> {
        Ok(Observer(Arc::new(self.0.election(name).map_err(raise)?.observe().into())))
    }
}

#[pyclass(frozen)]
pub struct Observer(Arc<futures_util::lock::Mutex<fairlock::Observer>>);

#[pymethods]
impl Observer {
    fn next(&self) -> Call {
        let observer = self.0.clone();
        Call::new(async move {
            // The stream ends only with its client, and nothing here closes one.
            let leader = observer.lock().await.next().await.transpose()?.flatten();
            Ok(leader.as_ref().map(Ticket::of))
        })
    }
}
