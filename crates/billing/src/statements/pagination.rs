//! Keyset pagination for statements and unbilled spend. A cursor is the hex-encoded sort key of a page's last row.

use meterbook_query::QueryParams;
use meterbook_storage::ServiceError;

const MAX_PAGE_SIZE: u32 = 10_000;

/// The default selects every row.
#[derive(Clone, Debug, Default)]
pub struct Pagination {
    pub limit: Option<u32>,
    /// The sort key after which the page starts.
    pub after_key: Option<String>,
}

impl Pagination {
    /// Takes `limit` and `cursor`.
    pub fn from_query_params(params: &mut QueryParams) -> Result<Self, ServiceError> {
        Ok(Self { limit: Self::take_limit(params)?, after_key: Self::take_cursor(params)? })
    }

    pub fn take_limit(params: &mut QueryParams) -> Result<Option<u32>, ServiceError> {
        params.take_number("limit", 1..=MAX_PAGE_SIZE)
    }

    /// Takes `cursor`, and returns the sort key that it encodes.
    pub fn take_cursor(params: &mut QueryParams) -> Result<Option<String>, ServiceError> {
        params.take_parsed("cursor", "the `next_cursor` of the previous page", |cursor| {
            String::from_utf8(hex::decode(cursor).ok()?).ok()
        })
    }

    /// Truncates `rows` to `limit`. Returns the next page's cursor if any row was removed.
    pub(super) fn truncate_rows<T>(&self, rows: &mut Vec<T>, sort_key: impl Fn(&T) -> String) -> Option<String> {
        let limit = usize::try_from(self.limit?).ok().filter(|limit| *limit < rows.len())?;
        rows.truncate(limit);
        rows.last().map(|row| hex::encode(sort_key(row)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncate_rows_returns_a_cursor_only_if_rows_remain() {
        for (limit, expected_count, expected_key) in [
            (None, 3, None),
            (Some(4), 3, None),
            (Some(3), 3, None),
            (Some(2), 2, Some("b é")),
            (Some(1), 1, Some("a")),
        ] {
            let mut rows = vec!["a", "b é", "c"];
            let cursor = Pagination { limit, after_key: None }.truncate_rows(&mut rows, |row| (*row).to_owned());
            assert_eq!((rows.len(), cursor), (expected_count, expected_key.map(hex::encode)), "limit {limit:?}");
        }
    }
}
