//! Buffers rows for `requests` in columns, then sorts them by the table's key, deduplicates them and encodes them as
//! Native columns. ClickHouse then only has to compress and write them.

use std::cmp::Reverse;
use std::iter::zip;

use crate::column::{DictionaryColumn, FULL_BLOCK_BYTES, FULL_BLOCK_ROWS, NumberColumn, StringColumn};
use crate::encoded_block::{EncodedBlock, EncodedInsert};
use crate::native::{NativeWriter, write_string};
use crate::quantity::QUANTITY_COLUMNS;
use crate::row::{StoredRow, hash_request_id};
use crate::timestamp::{DAY_MS, HOUR_MS};

/// Each day of an insert becomes a part with its own files to fsync. An insert of a thousand days would exceed the
/// insert timeout on every attempt.
const MAX_DAYS_PER_INSERT: usize = 16;

/// The size of a typical row, excluding its strings.
const FIXED_ROW_BYTES: usize = 136;

const UINT32_COLUMNS: [&str; 2] = ["latency_ms", "flags"];
const UINT8_COLUMNS: [&str; 5] = ["line", "gone", "standing", "has_provider_cost", "cache_mode"];
const DECIMAL_COLUMNS: [&str; 3] = ["cost", "saved", "provider_cost"];
const DICTIONARY_COLUMNS: [&str; 8] =
    ["account", "model", "model_sent", "currency", "provider", "service_tier", "key_id", "endpoint"];
const STRING_COLUMNS: [&str; 5] = ["request_id", "user", "session", "plan", "raw_usage"];

/// The source of the low 64 bits of each row's version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versioning {
    /// For new events: ClickHouse adds the insert time.
    ServerAssigned,
    /// For rows that were read from the table, which keep their order among their request's events.
    Preserved,
}

/// A columnar buffer of rows to insert into `requests`.
#[derive(Default)]
pub struct Block {
    row_count: usize,
    string_bytes: usize,
    days: DaySet,
    timestamps: NumberColumn<i64>,
    /// The high and the low 64 bits.
    versions: [NumberColumn<u64>; 2],
    id_hashes: NumberColumn<u64>,
    rate_cards: NumberColumn<u64>,
    statuses: NumberColumn<u16>,
    quantities: [NumberColumn<u32>; QUANTITY_COLUMNS.len()],
    uint32_columns: [NumberColumn<u32>; UINT32_COLUMNS.len()],
    uint8_columns: [NumberColumn<u8>; UINT8_COLUMNS.len()],
    decimal_columns: [NumberColumn<i128>; DECIMAL_COLUMNS.len()],
    dictionary_columns: [DictionaryColumn; DICTIONARY_COLUMNS.len()],
    string_columns: [StringColumn; STRING_COLUMNS.len()],
    tag_counts: NumberColumn<u8>,
    /// The keys and the values.
    tags: [StringColumn; 2],
}

impl Block {
    /// The row count at which [`Block::is_full`] becomes true.
    pub const FULL_ROWS: usize = FULL_BLOCK_ROWS;
    /// The size at which [`Block::is_full`] becomes true.
    pub const FULL_BYTES: usize = FULL_BLOCK_BYTES;

    /// Whether the block should be flushed.
    pub fn is_full(&self) -> bool {
        self.row_count >= Self::FULL_ROWS || self.size_bytes() >= Self::FULL_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The size of the columns, which also approximates that of their encoding.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let dictionary_bytes = self.dictionary_columns.iter().map(|column| column.size_bytes).sum::<usize>();
        // Each insert repeats the dictionaries, and `DictionaryColumn::size_bytes` counts a value twice.
        let repeated_dictionary_bytes = dictionary_bytes / 2 * (self.days.count / MAX_DAYS_PER_INSERT);
        self.row_count * FIXED_ROW_BYTES + self.string_bytes + dictionary_bytes + repeated_dictionary_bytes
    }

    /// Appends a row. The lines of one request must be pushed consecutively, the main line first.
    pub fn push(&mut self, row: &StoredRow<'_>) {
        let index = self.row_count;
        self.row_count += 1;
        self.timestamps.push(index, row.timestamp);
        self.days.insert(row.timestamp);
        push_values(&mut self.versions, index, [(row.version >> 64) as u64, row.version as u64]);
        self.id_hashes.push(index, hash_request_id(row.request_id));
        self.rate_cards.push(index, row.rate_card);
        self.statuses.push(index, row.status);
        push_values(&mut self.quantities, index, row.quantity_counts());
        push_values(&mut self.uint32_columns, index, [row.latency_ms, row.flags]);
        let uint8_values = [row.line, row.gone, row.standing, row.has_provider_cost, row.cache_mode];
        push_values(&mut self.uint8_columns, index, uint8_values);
        push_values(&mut self.decimal_columns, index, [row.cost, row.saved, row.provider_cost]);

        let dictionary_values = [
            row.account,
            row.model,
            row.model_sent,
            row.currency,
            row.provider,
            row.service_tier,
            row.key_id,
            row.endpoint,
        ];
        zip(&mut self.dictionary_columns, dictionary_values).for_each(|(column, value)| column.push(index, value));
        let strings = [row.request_id, row.user, row.session, row.plan, row.raw_usage];
        for (column, value) in zip(&mut self.string_columns, strings) {
            if !value.is_empty() || column.has_values() {
                self.string_bytes += column.push(index, |output| output.extend_from_slice(value.as_bytes()));
            }
        }
        self.tag_counts.push(index, row.tags.len() as u8);
        let [keys, values] = &mut self.tags;
        self.string_bytes += keys.push(index, |output| row.tags.iter().for_each(|(key, _)| write_string(output, key)));
        self.string_bytes +=
            values.push(index, |output| row.tags.iter().for_each(|(_, value)| write_string(output, value)));
    }

    /// Encodes the sorted, deduplicated rows as inserts that each cover a bounded number of days.
    pub fn encode(&self, versioning: Versioning) -> EncodedBlock {
        let mut remaining = &self.sort_and_deduplicate(versioning)[..];
        let get_day = |row: &u32| self.timestamps.get(*row) / DAY_MS;
        let (mut inserts, earliest_ms) = (Vec::new(), remaining.iter().map(|row| self.timestamps.get(*row)).min());
        while !remaining.is_empty() {
            let end = (0..MAX_DAYS_PER_INSERT).fold(0, |end, _| match remaining.get(end) {
                Some(first) => remaining.partition_point(|row| get_day(row) <= get_day(first)),
                None => end,
            });
            inserts.extend(remaining.split_off(..end).map(|rows| self.encode_insert(rows, versioning)));
        }
        EncodedBlock { inserts, earliest_ms }
    }

    fn get_version(&self, row: u32) -> u128 {
        u128::from(self.versions[0].get(row)) << 64 | u128::from(self.versions[1].get(row))
    }

    fn encode_insert(&self, rows: &[u32], versioning: Versioning) -> EncodedInsert {
        let mut writer = NativeWriter::new(rows, self.size_bytes().div_ceil(self.row_count) * rows.len());
        writer.write_fixed_width("timestamp", "DateTime64(3, 'UTC')", |row| self.timestamps.get(row).to_le_bytes());
        match versioning {
            Versioning::ServerAssigned => writer.write_numbers("rank", "UInt64", &self.versions[0], u64::to_le_bytes),
            Versioning::Preserved => {
                writer.write_fixed_width("version", "UInt128", |row| self.get_version(row).to_le_bytes());
            }
        }
        writer.write_numbers("id_hash", "UInt64", &self.id_hashes, u64::to_le_bytes);
        writer.write_numbers("rate_card", "UInt64", &self.rate_cards, u64::to_le_bytes);
        writer.write_numbers("status", "UInt16", &self.statuses, u16::to_le_bytes);
        let quantities = zip(QUANTITY_COLUMNS.iter().map(|column| column.name), &self.quantities);
        for (name, column) in quantities.chain(zip(UINT32_COLUMNS, &self.uint32_columns)) {
            writer.write_numbers(name, "UInt32", column, u32::to_le_bytes);
        }
        for (name, column) in zip(UINT8_COLUMNS, &self.uint8_columns) {
            writer.write_numbers(name, "UInt8", column, u8::to_le_bytes);
        }
        for (name, column) in zip(DECIMAL_COLUMNS, &self.decimal_columns) {
            writer.write_numbers(name, "Decimal(38, 18)", column, i128::to_le_bytes);
        }
        zip(DICTIONARY_COLUMNS, &self.dictionary_columns)
            .for_each(|(name, column)| writer.write_dictionary(name, column));
        zip(STRING_COLUMNS, &self.string_columns).for_each(|(name, column)| writer.write_strings(name, column));
        writer.write_map("tags", &self.tag_counts, &self.tags);
        let (column_names, body) = writer.finish();
        EncodedInsert::new(&column_names, body.into())
    }

    /// Returns the indices of the rows to insert, in the table's key order.
    ///
    /// Rows of one insert share their insert time, and among equal versions ClickHouse keeps the last. So only the
    /// highest-ranked event of a request is sent, the first one on a tie, without the lines of any other event.
    fn sort_and_deduplicate(&self, versioning: Versioning) -> Vec<u32> {
        let (accounts, ids, lines) = (&self.dictionary_columns[0], &self.string_columns[0], &self.uint8_columns[0]);
        let account_ranks = accounts.compute_sort_ranks();
        // From the high bits: hour, account, time within the hour, row index.
        let mut sort_keys: Vec<u128> = (0..self.row_count as u32)
            .map(|row| {
                let timestamp_ms = self.timestamps.get(row);
                ((timestamp_ms / HOUR_MS) as u128) << 96
                    | u128::from(account_ranks[accounts.codes.get(row) as usize]) << 64
                    | ((timestamp_ms % HOUR_MS) as u128) << 32
                    | u128::from(row)
            })
            .collect();
        sort_keys.sort_unstable();

        let mut sorted_rows = Vec::with_capacity(sort_keys.len());
        for tied_keys in sort_keys.chunk_by(|a, b| a >> 32 == b >> 32) {
            if let [key] = tied_keys {
                sorted_rows.push(*key as u32);
                continue;
            }
            let mut rows: Vec<u32> = tied_keys.iter().map(|key| *key as u32).collect();
            if versioning == Versioning::Preserved {
                rows.sort_by_key(|&row| (ids.get(row), lines.get(row)));
                sorted_rows.extend(rows);
                continue;
            }
            rows.sort_by_key(|&row| (ids.get(row), Reverse(self.get_version(row))));
            for request_rows in rows.chunk_by(|&a, &b| ids.get(a) == ids.get(b)) {
                let additional_line_count = request_rows[1..].iter().take_while(|&&row| lines.get(row) > 0).count();
                sorted_rows.extend(&request_rows[..=additional_line_count]);
            }
        }
        sorted_rows
    }
}

/// Counts distinct UTC days in a bitset. Days that are a multiple of 4,096 apart count as one.
#[derive(Default)]
struct DaySet {
    bits: [u128; 32],
    count: usize,
}

impl DaySet {
    #[inline]
    fn insert(&mut self, timestamp_ms: i64) {
        let day = (timestamp_ms / DAY_MS) as usize;
        let (word, bit) = (&mut self.bits[day / 128 % 32], 1 << (day % 128));
        if *word & bit == 0 {
            *word |= bit;
            self.count += 1;
        }
    }
}

#[inline]
fn push_values<T: Copy + Default + PartialEq, const N: usize>(
    columns: &mut [NumberColumn<T>; N],
    row_index: usize,
    values: [T; N],
) {
    zip(columns, values).for_each(|(column, value)| column.push(row_index, value));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is an account, a timestamp, a request id, a line number and a rank.
    fn create_block(rows: &[(&str, i64, &str, u8, u128)]) -> Block {
        let mut block = Block::default();
        for &(account, timestamp, request_id, line, rank) in rows {
            block.push(&StoredRow { account, timestamp, request_id, line, version: rank << 64, ..Default::default() });
        }
        block
    }

    #[test]
    fn rows_are_sorted_by_hour_account_timestamp_and_request_id() {
        let rows = [("a", HOUR_MS, "x", 0, 1), ("b", 1, "x", 0, 1), ("a", 9, "z", 0, 1), ("a", 9, "y", 0, 1)];
        assert_eq!(create_block(&rows).sort_and_deduplicate(Versioning::ServerAssigned), [3, 2, 1, 0]);
    }

    #[test]
    fn duplicates_keep_only_the_lines_of_the_first_highest_ranked_event() {
        for (lines_and_ranks, versioning, expected) in [
            ([(0, 1), (1, 1), (0, 2)], Versioning::ServerAssigned, vec![2]),
            ([(0, 1), (0, 2), (1, 2)], Versioning::ServerAssigned, vec![1, 2]),
            ([(0, 1), (0, 1), (1, 1)], Versioning::ServerAssigned, vec![0]),
            ([(1, 1), (0, 2), (2, 1)], Versioning::Preserved, vec![1, 0, 2]),
        ] {
            let block = create_block(&lines_and_ranks.map(|(line, rank)| ("a", 1, "x", line, rank)));
            assert_eq!(block.sort_and_deduplicate(versioning), expected, "{lines_and_ranks:?}");
        }
    }

    #[test]
    fn encode_splits_by_day_count_and_skips_acknowledged_inserts() {
        let rows: Vec<_> = (1..=MAX_DAYS_PER_INSERT as i64 + 1).map(|day| ("a", day * DAY_MS, "x", 0, 1)).collect();
        let encoded = create_block(&rows).encode(Versioning::ServerAssigned);
        assert_eq!((encoded.iter_pending_inserts().count(), encoded.earliest_ms()), (2, Some(DAY_MS)));
        encoded.inserts[0].mark_acknowledged();
        assert_eq!(encoded.iter_pending_inserts().count(), 1);
    }

    #[test]
    fn encode_omits_columns_with_only_default_values() {
        let mut block = Block::default();
        block.push(&StoredRow { output_tokens: 1, web_searches: 2, flags: 4, ..Default::default() });
        assert_eq!(
            block.encode(Versioning::ServerAssigned).inserts[0].statement,
            "INSERT INTO requests (timestamp, id_hash, output_tokens, web_searches, flags) FORMAT Native"
        );
    }
}
