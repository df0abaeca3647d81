//! ClickHouse's Native format, for the column types of `requests`: fixed-width numbers, `String`,
//! `LowCardinality(String)` and `Map(String, String)`.
//!
//! The clickhouse crate's own writer has no decimals, sends LowCardinality without its dictionary and cannot keep the
//! bytes for a retry. Its reader takes longer per row than the rest of an export does.

mod reader;
mod writer;

pub use reader::DecodeError;
pub(crate) use reader::{DecodedColumn, DictionaryArray, MapArray, NativeReader, StringArray};
pub(crate) use writer::{NativeWriter, write_string};
