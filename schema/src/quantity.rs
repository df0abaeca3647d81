//! Declares the usage quantities that a row stores. Row fields, codecs, SQL and CSV columns derive from this list.

use meterbook_pricing::{ItemKind, Quantities};

/// Invokes the macro `$callback` with one entry per quantity, in the order of the table's columns:
///
/// `column: field of Quantities, the ItemKind that prices it, the column that it is a subset of;`
macro_rules! with_quantity_columns {
    ($callback:ident) => {
        $callback! {
            input_tokens: tokens.input, Some(ItemKind::Input), None;
            cache_read_tokens: tokens.cache_read, Some(ItemKind::CacheRead), None;
            cache_write_tokens: tokens.cache_write, Some(ItemKind::CacheWrite), None;
            cache_write_long_tokens: tokens.cache_write_long, Some(ItemKind::CacheWriteLong), Some("cache_write_tokens");
            output_tokens: tokens.output, Some(ItemKind::Output), None;
            reasoning_tokens: tokens.reasoning, None, Some("output_tokens");
            audio_input_tokens: audio_input, Some(ItemKind::AudioInput), Some("input_tokens");
            audio_cache_read_tokens: audio_cache_read, Some(ItemKind::AudioCacheRead), Some("cache_read_tokens");
            audio_output_tokens: audio_output, Some(ItemKind::AudioOutput), Some("output_tokens");
            web_searches: web_searches, Some(ItemKind::WebSearch), None;
        }
    };
}
pub(crate) use with_quantity_columns;

/// A `UInt32` column of `requests` and `billed_rows` that stores one field of [`Quantities`].
pub struct QuantityColumn {
    pub name: &'static str,
    /// `None` for a count that is informational, and priced only as a part of its bucket.
    item_kind: Option<ItemKind>,
    /// The column whose count includes this one.
    bucket: Option<&'static str>,
}

macro_rules! define_quantity_columns {
    ($($column:ident: $($field:ident).+, $item_kind:expr, $bucket:expr;)+) => {
        /// Every stored quantity, in the order of the table's columns.
        pub const QUANTITY_COLUMNS: &[QuantityColumn] =
            &[$(QuantityColumn { name: stringify!($column), item_kind: $item_kind, bucket: $bucket }),+];
    };
}
with_quantity_columns!(define_quantity_columns);

const _: () = assert!(
    size_of::<Quantities>() == QUANTITY_COLUMNS.len() * size_of::<u32>(),
    "each field of `Quantities` needs an entry in `with_quantity_columns!`"
);

/// Returns the names of the quantity columns that affect a row's cost.
pub fn list_priced_columns() -> Vec<&'static str> {
    QUANTITY_COLUMNS.iter().filter(|column| column.item_kind.is_some()).map(|column| column.name).collect()
}

/// Returns the SQL expression for the count that a row is charged for at the rate of `kind`. As in the pricing crate,
/// the counts of all kinds are disjoint: a priced subset is capped at its bucket and subtracted from it.
pub fn build_item_count_expression(kind: ItemKind) -> String {
    let Some(index) = QUANTITY_COLUMNS.iter().position(|column| column.item_kind == Some(kind)) else {
        // Only the per-request fee has no column. It is charged on the main line.
        return "line = 0".into();
    };
    let QuantityColumn { name, bucket, .. } = QUANTITY_COLUMNS[index];
    match bucket {
        Some(bucket) => format!("least({name}, {})", build_remainder_expression(bucket, &QUANTITY_COLUMNS[..index])),
        None => build_remainder_expression(name, QUANTITY_COLUMNS),
    }
}

/// Returns the SQL expression for the column `bucket` minus its priced subsets among `columns`.
fn build_remainder_expression(bucket: &str, columns: &[QuantityColumn]) -> String {
    columns
        .iter()
        .filter(|column| column.bucket == Some(bucket) && column.item_kind.is_some())
        .fold(bucket.to_owned(), |remainder, subset| format!("{remainder} - least({}, {remainder})", subset.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_item_count_expression_subtracts_only_priced_subsets() {
        for (kind, expected) in [
            (ItemKind::Input, "input_tokens - least(audio_input_tokens, input_tokens)"),
            (ItemKind::CacheRead, "cache_read_tokens - least(audio_cache_read_tokens, cache_read_tokens)"),
            (ItemKind::CacheWrite, "cache_write_tokens - least(cache_write_long_tokens, cache_write_tokens)"),
            (ItemKind::CacheWriteLong, "least(cache_write_long_tokens, cache_write_tokens)"),
            (ItemKind::Output, "output_tokens - least(audio_output_tokens, output_tokens)"),
            (ItemKind::AudioInput, "least(audio_input_tokens, input_tokens)"),
            (ItemKind::AudioCacheRead, "least(audio_cache_read_tokens, cache_read_tokens)"),
            (ItemKind::AudioOutput, "least(audio_output_tokens, output_tokens)"),
            (ItemKind::WebSearch, "web_searches"),
            (ItemKind::PerRequest, "line = 0"),
        ] {
            assert_eq!(build_item_count_expression(kind), expected);
        }
    }

    #[test]
    fn every_item_kind_except_per_request_has_exactly_one_column() {
        for kind in ItemKind::ALL {
            let column_count = QUANTITY_COLUMNS.iter().filter(|column| column.item_kind == Some(kind)).count();
            assert_eq!(column_count, usize::from(kind != ItemKind::PerRequest), "{kind:?}");
        }
    }

    #[test]
    fn every_bucket_is_a_priced_column_without_a_bucket() {
        for bucket in QUANTITY_COLUMNS.iter().filter_map(|column| column.bucket) {
            let column = QUANTITY_COLUMNS.iter().find(|column| column.name == bucket).expect(bucket);
            assert!(column.item_kind.is_some() && column.bucket.is_none(), "{bucket}");
        }
    }

    #[test]
    fn list_priced_columns_omits_reasoning_tokens() {
        assert!(list_priced_columns().contains(&"output_tokens"));
        assert!(!list_priced_columns().contains(&"reasoning_tokens"));
    }
}
