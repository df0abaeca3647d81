//! Components shared by several pages. A component is a struct with its own template.

mod activity;
mod aggregation;
mod bill;
mod catalog_changes;
mod chart;
mod controls;
mod stat;
mod tab;

pub(crate) use activity::{ActivityTable, build_receipt_link, format_cost, list_badges};
pub(crate) use aggregation::{
    BUCKETS, compute_reads_per_write, discard_if_sparse, get_bucket_counts, list_currencies, sum_over_time, sum_tokens,
    take_top_rows,
};
pub(crate) use bill::{Bill, build_bill, describe_item_kind};
pub(crate) use catalog_changes::CatalogChanges;
pub(crate) use chart::{Chart, ChartUnit, Series};
pub(crate) use controls::{FilterControls, format_period};
pub(crate) use stat::Stat;
pub(crate) use tab::Tab;
