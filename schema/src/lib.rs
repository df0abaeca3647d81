//! The stored format: migrations, row types and column codecs. This crate opens no connection.

mod block;
mod column;
mod encoded_block;
mod migrations;
mod native;
mod quantity;
mod row;
mod row_batch;
mod timestamp;
mod version;

pub use block::{Block, Versioning};
pub use encoded_block::{EncodedBlock, EncodedInsert};
pub use migrations::MIGRATIONS;
pub use native::DecodeError;
pub use quantity::{QUANTITY_COLUMNS, QuantityColumn, build_item_count_expression, list_priced_columns};
pub use row::{LineCondition, RejectRow, RowState, StoredRow, hash_request_id};
pub use row_batch::RowBatch;
pub use timestamp::{
    DAY_MS, HOUR_MS, MAX_TIMESTAMP_MS, convert_ms_to_instant, format_instant, get_now_ms, get_start_of_day,
    write_instant,
};
pub use version::{REVISION_SHIFT, STORED_AT_MS, TOMBSTONE_BIT};
