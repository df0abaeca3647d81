//! The column buffers of a block. A column allocates nothing while all its values are zero or empty, and is small
//! enough to stay in the CPU cache while it is written in sorted order.

use std::ops::Range;

use foldhash::HashMap;

/// Larger blocks leave ClickHouse fewer parts to merge. This is the most that a worker's memory allows.
pub(crate) const FULL_BLOCK_ROWS: usize = 400_000;
/// Far below the 4 GiB that the `u32` offsets of a [`StringColumn`] can address.
pub(crate) const FULL_BLOCK_BYTES: usize = 80 << 20;
/// The rows of a full block, plus those that may be pushed before the caller checks whether it is full.
const CAPACITY_ROWS: usize = FULL_BLOCK_ROWS + 8192;
/// A column with this many rows is likely to fill, so it reserves its full capacity to avoid further reallocation.
const PREALLOCATION_THRESHOLD_ROWS: usize = 16_384;

/// Fixed-width values. Unallocated until the first non-zero value.
#[derive(Default)]
pub(crate) struct NumberColumn<T>(Vec<T>);

impl<T: Copy + Default + PartialEq> NumberColumn<T> {
    /// `row` is the number of values pushed so far.
    #[inline]
    pub fn push(&mut self, row: usize, value: T) {
        if self.0.len() == self.0.capacity() {
            if self.0.is_empty() && value == T::default() {
                return;
            }
            self.grow_capacity(row);
        }
        self.0.push(value);
    }

    #[cold]
    fn grow_capacity(&mut self, row: usize) {
        let is_large = (PREALLOCATION_THRESHOLD_ROWS..CAPACITY_ROWS).contains(&row);
        let capacity = if is_large { CAPACITY_ROWS } else { 2 * row + 8 };
        self.0.reserve_exact(capacity - self.0.len());
        self.0.resize(row, T::default());
    }

    #[inline]
    pub fn get(&self, row: u32) -> T {
        self.0.get(row as usize).copied().unwrap_or_default()
    }

    /// Whether any value is non-zero.
    pub fn has_values(&self) -> bool {
        !self.0.is_empty()
    }
}

/// One byte string per row, concatenated in one buffer.
#[derive(Default)]
pub(crate) struct StringColumn {
    bytes: Vec<u8>,
    end_offsets: NumberColumn<u32>,
}

impl StringColumn {
    /// Returns the number of bytes that `write_value` appended.
    #[inline]
    pub fn push(&mut self, row: usize, write_value: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        if row == PREALLOCATION_THRESHOLD_ROWS {
            self.bytes.reserve_exact((start * (CAPACITY_ROWS / PREALLOCATION_THRESHOLD_ROWS)).min(FULL_BLOCK_BYTES));
        }
        write_value(&mut self.bytes);
        self.end_offsets.push(row, self.bytes.len() as u32);
        self.bytes.len() - start
    }

    #[inline]
    fn get_byte_range(&self, row: u32) -> Range<usize> {
        let start = row.checked_sub(1).map_or(0, |previous| self.end_offsets.get(previous));
        start as usize..self.end_offsets.get(row) as usize
    }

    #[inline]
    pub fn get(&self, row: u32) -> &[u8] {
        &self.bytes[self.get_byte_range(row)]
    }

    /// Most strings are short, and a fixed-size copy followed by a truncation is much faster than a variable-size copy.
    #[inline]
    pub fn append_value_to(&self, output: &mut Vec<u8>, row: u32) {
        let range = self.get_byte_range(row);
        match self.bytes[range.start..].first_chunk::<32>() {
            Some(chunk) if range.len() <= chunk.len() => {
                let end = output.len() + range.len();
                output.extend_from_slice(chunk);
                output.truncate(end);
            }
            _ => output.extend_from_slice(&self.bytes[range]),
        }
    }

    /// Whether any string is non-empty.
    pub fn has_values(&self) -> bool {
        self.end_offsets.has_values()
    }
}

/// Dictionary-encoded strings, for a `LowCardinality(String)` column. The empty string has code 0.
#[derive(Default)]
pub(crate) struct DictionaryColumn {
    pub codes: NumberColumn<u32>,
    /// The distinct values, starting with that of code 1.
    pub values: Vec<Box<str>>,
    codes_by_value: HashMap<Box<str>, u32>,
    pub size_bytes: usize,
}

impl DictionaryColumn {
    #[inline]
    pub fn push(&mut self, row: usize, value: &str) {
        let code = if value.is_empty() {
            0
        } else {
            self.codes_by_value.get(value).copied().unwrap_or_else(|| self.assign_code(value))
        };
        self.codes.push(row, code);
    }

    #[cold]
    fn assign_code(&mut self, value: &str) -> u32 {
        self.values.push(value.into());
        let code = self.values.len() as u32;
        self.codes_by_value.insert(value.into(), code);
        self.size_bytes += 2 * (value.len() + size_of::<Box<str>>());
        code
    }

    /// Returns, for each code, the rank of its value in byte order.
    pub fn compute_sort_ranks(&self) -> Vec<u32> {
        let mut sorted_indices: Vec<usize> = (0..self.values.len()).collect();
        sorted_indices.sort_unstable_by_key(|&index| &self.values[index]);
        let mut ranks = vec![0; sorted_indices.len() + 1];
        for (rank, index) in (1..).zip(sorted_indices) {
            ranks[index + 1] = rank;
        }
        ranks
    }
}
