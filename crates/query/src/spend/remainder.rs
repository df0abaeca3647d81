//! Merges all groups but the most expensive into a remainder, so that a result has a bounded size and exact totals.

use super::sums::SUM_COLUMNS;

/// Wraps `groups`, a query that has the columns of `SpendSums`. Within each currency, groups are ranked by their cost over
/// the whole period. Those after the first `group_count` become one row for each interval, whose `keys` are empty.
pub(super) fn merge_remainder(groups: &str, group_count: u32, has_interval: bool) -> String {
    // Without an interval a group is one row, and needs no window.
    let [cost, requests, writes] = ["cost", "requests", "cache_write_tokens"].map(|column| match has_interval {
        true => format!("sum({column}) OVER (PARTITION BY currency, keys)"),
        false => column.to_owned(),
    });
    let columns =
        ["requests", "estimated_requests", "unpriced_lines"].into_iter().chain(SUM_COLUMNS).chain(["estimated_cost"]);
    let sums = columns.map(|column| format!("sum({column}) AS {column}")).collect::<Vec<_>>().join(", ");
    format!(
        "SELECT top_keys AS keys, interval_start, currency, {sums}, sum(group_reads) AS reads_with_writes \
         FROM (SELECT * EXCEPT (keys), if(group_rank <= {group_count}, keys, []) AS top_keys \
           FROM (SELECT *, dense_rank() OVER (PARTITION BY currency \
                   ORDER BY group_cost DESC, group_requests DESC, keys) AS group_rank \
             FROM (SELECT *, {cost} AS group_cost, {requests} AS group_requests, \
                     if({writes} > 0, cache_read_tokens, 0) AS group_reads \
               FROM ({groups})))) \
         GROUP BY top_keys, interval_start, currency"
    )
}
