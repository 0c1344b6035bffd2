//! A request, and its reply.

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

use super::schema::Schema;
use crate::model::error::{Error, ErrorKind, Result};

/// A procedure of the schema and its arguments after the era and the session, or a statement and all of its.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) arguments: Vec<(Arc<dyn ToSql + Send + Sync>, Type)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Request {
    Procedure(&'static str),
    Statement(&'static str),
}

impl Call {
    pub(super) fn to(procedure: &'static str) -> Self {
        Self { request: Request::Procedure(procedure), arguments: Vec::new() }
    }

    /// `@schema@` is filled in when it is sent.
    pub(super) fn statement(sql: &'static str) -> Self {
        Self { request: Request::Statement(sql), arguments: Vec::new() }
    }

    /// The call as it is sent. With no era, the server answers in any.
    pub(super) fn by(&self, era: Option<i64>, session: i64) -> Self {
        let Request::Procedure(procedure) = self.request else { return self.clone() };
        let mut whole = Self::to(procedure).number(era).number(session);
        whole.arguments.extend(self.arguments.iter().cloned());
        whole
    }

    pub(super) fn sql(&self, schema: &Schema) -> String {
        match self.request {
            Request::Statement(sql) => schema.fill(sql),
            Request::Procedure(procedure) => {
                let places = Vec::from_iter((1..=self.arguments.len()).map(|place| format!("${place}")));
                format!("CALL {schema}.{procedure}({})", places.join(", "))
            }
        }
    }

    pub(super) fn with(mut self, kind: Type, value: impl ToSql + Send + Sync + 'static) -> Self {
        self.arguments.push((Arc::new(value), kind));
        self
    }

    pub(super) fn number(self, number: impl Into<Option<i64>>) -> Self {
        self.with(Type::INT8, number.into())
    }

    pub(super) fn text(self, text: impl ToString) -> Self {
        self.with(Type::TEXT, text.to_string())
    }

    pub(super) fn bytes(self, bytes: &[u8]) -> Self {
        self.with(Type::BYTEA, bytes.to_vec())
    }

    pub(super) fn flag(self, flag: bool) -> Self {
        self.with(Type::BOOL, flag)
    }
}

pub(super) struct Reply(pub(super) Option<Row>);

impl Reply {
    pub(super) fn get<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<T> {
        self.0.as_ref().and_then(|row| row.try_get(column).ok()).ok_or_else(|| {
            Error::new(
                ErrorKind::Io,
                format!("the server's reply has no {column}; was fairlock's schema altered?"),
            )
        })
    }

    /// An aggregate of no rows is null.
    pub(super) fn list<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<Vec<T>> {
        self.get::<Option<_>>(column).map(Option::unwrap_or_default)
    }
}
