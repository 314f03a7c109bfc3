//! A statement's parameters and rows, in no client library's terms.

use std::time::Duration;

use super::error::{SqlError, SqlErrorKind, SqlResult};

/// A parameter. On PostgreSQL each has the type that is named here. On SQLite a list is a JSON array, with bytes in hex.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    /// `bigint`
    Number(i64),
    /// `boolean`
    Flag(bool),
    /// `text`
    Text(Option<&'a str>),
    /// `bytea`
    Bytes(Option<&'a [u8]>),
    /// `bigint[]`
    Numbers(&'a [i64]),
    /// `boolean[]`
    Flags(&'a [bool]),
    /// `bytea[]`
    BytesList(&'a [Option<&'a [u8]>]),
}

impl<'a> Param<'a> {
    pub(crate) fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(Some(bytes))
    }

    pub(crate) fn text(text: &'a str) -> Self {
        Self::Text(Some(text))
    }

    pub(crate) fn count(count: usize) -> Self {
        Self::Number(count.try_into().unwrap_or(i64::MAX))
    }
}

/// A row of an answer. Each method gives `None` for a null.
#[expect(clippy::missing_errors_doc, reason = "each fails with `Unreadable` for a column of another type")]
pub trait Row: Send + Sync {
    /// A `bigint`.
    fn number(&self, column: usize) -> SqlResult<Option<i64>>;
    /// A `text`.
    fn text(&self, column: usize) -> SqlResult<Option<&str>>;
    /// A `bytea`.
    fn bytes(&self, column: usize) -> SqlResult<Option<&[u8]>>;
}

/// The rows of an answer.
pub type Rows = Vec<Box<dyn Row>>;

/// What a column can be read as.
pub(crate) trait Column: Sized {
    fn read(row: &dyn Row, column: usize) -> SqlResult<Option<Self>>;
}

impl dyn Row + '_ {
    pub(crate) fn optional<T: Column>(&self, column: usize) -> SqlResult<Option<T>> {
        T::read(self, column)
    }

    pub(crate) fn get<T: Column>(&self, column: usize) -> SqlResult<T> {
        T::read(self, column)?.ok_or_else(|| SqlError::new(SqlErrorKind::Unreadable, "a stored value is null"))
    }
}

impl Column for i64 {
    fn read(row: &dyn Row, column: usize) -> SqlResult<Option<Self>> {
        row.number(column)
    }
}

impl Column for String {
    fn read(row: &dyn Row, column: usize) -> SqlResult<Option<Self>> {
        Ok(row.text(column)?.map(str::to_owned))
    }
}

impl Column for Vec<u8> {
    fn read(row: &dyn Row, column: usize) -> SqlResult<Option<Self>> {
        Ok(row.bytes(column)?.map(<[u8]>::to_vec))
    }
}

impl<const N: usize> Column for [u8; N] {
    fn read(row: &dyn Row, column: usize) -> SqlResult<Option<Self>> {
        let wrong =
            |_| SqlError::new(SqlErrorKind::Unreadable, format!("a stored id or version is not {N} bytes long"));
        row.bytes(column)?.map(Self::try_from).transpose().map_err(wrong)
    }
}

/// A time as the tables hold it: rounded up, and small enough to add to another.
pub(crate) fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX).min(1 << 52)
}

pub(crate) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or_default())
}
