//! Decodes Native blocks of `requests` or `billed_rows` into [`StoredRow`] values.

use crate::native::{DecodeError, DecodedColumn, DictionaryArray, MapArray, NativeReader, StringArray};
use crate::quantity::with_quantity_columns;
use crate::row::StoredRow;

/// Generates the select list and its decoder from one list of columns.
macro_rules! define_row_batch {
    ($($name:ident: $column_type:ty),+) => {
        const COLUMN_NAMES: &[&str] = &[$(stringify!($name)),+];

        /// One decoded Native block. Its rows borrow their strings from it.
        pub struct RowBatch {
            row_count: usize,
            $($name: $column_type),+
        }

        impl RowBatch {
            /// Decodes the block at the start of `bytes`, and returns it with its encoded length.
            pub fn decode(bytes: &[u8]) -> Result<(Self, usize), DecodeError> {
                let mut reader = NativeReader { remaining: bytes };
                let (_column_count, row_count) = (reader.read_varint()?, reader.read_varint()?);
                let batch = Self { row_count, $($name: reader.read_column(stringify!($name), row_count)?),+ };
                Ok((batch, bytes.len() - reader.remaining.len()))
            }

            pub fn rows(&self) -> impl Iterator<Item = StoredRow<'_>> {
                (0..self.row_count).map(|row| StoredRow { $($name: self.$name.get_value(row)),+ })
            }
        }
    };
}

macro_rules! define_row_batch_with_quantities {
    ($($quantity:ident: $($field:ident).+, $item_kind:expr, $bucket:expr;)+) => {
        define_row_batch! {
            account: DictionaryArray, timestamp: Vec<i64>, request_id: StringArray, line: Vec<u8>, version: Vec<u128>,
            gone: Vec<u8>, standing: Vec<u8>, model: DictionaryArray, model_sent: DictionaryArray,
            $($quantity: Vec<u32>,)+
            rate_card: Vec<u64>, currency: DictionaryArray, cost: Vec<i128>, saved: Vec<i128>, provider_cost: Vec<i128>,
            has_provider_cost: Vec<u8>, provider: DictionaryArray, service_tier: DictionaryArray, plan: StringArray,
            cache_mode: Vec<u8>, key_id: DictionaryArray, user: StringArray, session: StringArray,
            endpoint: DictionaryArray, status: Vec<u16>, latency_ms: Vec<u32>, tags: MapArray, flags: Vec<u32>,
            raw_usage: StringArray
        }
    };
}
with_quantity_columns!(define_row_batch_with_quantities);

impl StoredRow<'_> {
    /// Returns the select list whose result [`RowBatch::decode`] expects.
    pub fn build_select_list() -> String {
        COLUMN_NAMES.join(", ")
    }
}
