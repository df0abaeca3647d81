//! Cursors that stream a query's result. Any read can fail, including when the server has stopped responding.

use bytes::{Buf, BytesMut};
use clickhouse::query::{BytesCursor, Query};
use clickhouse::{Row, RowRead};
use meterbook_schema::{DecodeError, RowBatch};

use crate::connection::{Connection, LONG_TIMEOUT};
use crate::error::StoreError;

/// Streams rows of type `T`.
pub struct RowCursor<T> {
    rows: clickhouse::query::RowCursor<T>,
    connection: Connection,
}

impl<T: Row> RowCursor<T> {
    pub(crate) fn new(query: Query, connection: &Connection) -> Result<Self, StoreError> {
        Ok(Self { rows: query.fetch()?, connection: connection.clone() })
    }
}

impl<T: RowRead> RowCursor<T> {
    pub async fn next(&mut self) -> Result<Option<T::Value<'_>>, StoreError> {
        self.connection.run_with_liveness_probe(LONG_TIMEOUT, self.rows.next()).await
    }
}

/// Streams a query with the select list of [`meterbook_schema::StoredRow`]. It uses the Native format, which takes a
/// third of the ClickHouse CPU time of RowBinary.
pub struct RowBatchCursor {
    /// `None` after the end of the response.
    response: Option<BytesCursor>,
    connection: Connection,
    buffer: BytesMut,
    /// The buffer length at which a complete batch is likely, and decoding is attempted.
    target_bytes: usize,
}

impl RowBatchCursor {
    pub(crate) fn new(query: Query, connection: &Connection) -> Result<Self, StoreError> {
        let response = Some(query.fetch_bytes("Native")?);
        Ok(Self { response, connection: connection.clone(), buffer: BytesMut::new(), target_bytes: 1 })
    }

    pub async fn next(&mut self) -> Result<Option<RowBatch>, StoreError> {
        loop {
            while let Some(response) = self.response.as_mut().filter(|_| self.buffer.len() < self.target_bytes) {
                match self.connection.run_with_liveness_probe(LONG_TIMEOUT, response.next()).await? {
                    Some(chunk) => self.buffer.extend_from_slice(&chunk),
                    None => self.response = None,
                }
            }
            match RowBatch::decode(&self.buffer) {
                Ok((batch, length)) => {
                    self.buffer.advance(length);
                    self.target_bytes = 2 * length;
                    return Ok(Some(batch));
                }
                Err(DecodeError::Incomplete) if self.response.is_some() => self.target_bytes = 2 * self.buffer.len(),
                Err(DecodeError::Incomplete) if self.buffer.is_empty() => return Ok(None),
                Err(DecodeError::Incomplete) => {
                    return Err(StoreError::Unavailable("the response was truncated".into()));
                }
                Err(DecodeError::Invalid(cause)) => {
                    return Err(StoreError::Fatal(format!("unexpected response from ClickHouse: {cause}")));
                }
            }
        }
    }
}
