//! The ClickHouse client: connection, retries, leases, watermarks, partitions, migrations and backups.
//!
//! This is the only crate that depends on ClickHouse's topology: parts, block numbers, system tables and DDL.

mod administration;
mod backup;
mod connection;
mod cursor;
mod error;
mod lease;
mod memory;
mod migrator;
mod partitions;
mod retry;
mod service_error;
mod sql;
mod store;
mod watermarks;

pub use connection::ConnectionConfig;
pub use cursor::{RowBatchCursor, RowCursor};
pub use error::StoreError;
pub use lease::Lease;
pub use memory::{MAX_CONCURRENT_EXPORTS, Workload};
pub use partitions::{
    INSERT_ORDER, build_modified_days_condition, delete_rows, drop_days, drop_matching_partitions, drop_partitions,
    list_partition_watermarks, start_deleting_day_rows, truncate_table,
};
pub use retry::{RETRY_POLICY, retry_while_unavailable, with_timeout};
pub use service_error::{ServiceError, truncate_input, validate_name};
pub use sql::{Sql, format_integer_array, format_large_integer_array};
pub use store::Store;
pub use watermarks::{
    DayWatermark, build_after_block_condition, build_day_lookup, build_new_rows_condition, build_unseen_rows_condition,
    compute_covered_range, group_days, group_days_up_to, list_day_watermarks, list_day_watermarks_in,
};
