//! Encodes column buffers as a Native block.

use crate::column::{DictionaryColumn, NumberColumn, StringColumn};

/// The column count is patched in last. It is below 128, so its varint takes one byte.
const COLUMN_COUNT_OFFSET: usize = 0;

/// Writes one block: its header, then one column per `write_` call, with the values of `rows` in that order.
///
/// A column with only zero or empty values is omitted, since ClickHouse fills in defaults faster than it parses them.
pub(crate) struct NativeWriter<'a> {
    rows: &'a [u32],
    column_names: Vec<&'static str>,
    output: Vec<u8>,
}

impl<'a> NativeWriter<'a> {
    pub fn new(rows: &'a [u32], capacity_bytes: usize) -> Self {
        let mut output = Vec::with_capacity(capacity_bytes);
        output.push(0);
        write_varint(&mut output, rows.len());
        Self { rows, column_names: Vec::new(), output }
    }

    pub fn write_numbers<T: Copy + Default + PartialEq, const N: usize>(
        &mut self,
        name: &'static str,
        type_name: &str,
        column: &NumberColumn<T>,
        to_bytes: impl Fn(T) -> [u8; N],
    ) {
        if column.has_values() {
            self.write_fixed_width(name, type_name, |row| to_bytes(column.get(row)));
        }
    }

    /// Writes a column even if all its values are zero.
    pub fn write_fixed_width<const N: usize>(
        &mut self,
        name: &'static str,
        type_name: &str,
        encode_row: impl Fn(u32) -> [u8; N],
    ) {
        self.write_column_header(name, type_name);
        self.write_values(encode_row);
    }

    pub fn write_strings(&mut self, name: &'static str, column: &StringColumn) {
        if column.has_values() {
            self.write_column_header(name, "String");
            for &row in self.rows {
                write_varint(&mut self.output, column.get(row).len());
                column.append_value_to(&mut self.output, row);
            }
        }
    }

    pub fn write_dictionary(&mut self, name: &'static str, DictionaryColumn { codes, values, .. }: &DictionaryColumn) {
        const SHARED_DICTIONARIES_WITH_ADDITIONAL_KEYS: u64 = 1;
        const HAS_ADDITIONAL_KEYS: u64 = 1 << 9;
        const NEEDS_NEW_DICTIONARY: u64 = 1 << 10;
        if !codes.has_values() {
            return;
        }
        self.write_column_header(name, "LowCardinality(String)");
        let dictionary_size = values.len() as u64 + 1;
        let code_width_log2 = u64::from(dictionary_size > 0xFF) + u64::from(dictionary_size > 0xFFFF);
        let flags = code_width_log2 | HAS_ADDITIONAL_KEYS | NEEDS_NEW_DICTIONARY;
        for word in [SHARED_DICTIONARIES_WITH_ADDITIONAL_KEYS, flags, dictionary_size] {
            self.output.extend_from_slice(&word.to_le_bytes());
        }
        write_string(&mut self.output, "");
        values.iter().for_each(|value| write_string(&mut self.output, value));
        self.output.extend_from_slice(&(self.rows.len() as u64).to_le_bytes());
        match code_width_log2 {
            0 => self.write_values(|row| [codes.get(row) as u8]),
            1 => self.write_values(|row| (codes.get(row) as u16).to_le_bytes()),
            _ => self.write_values(|row| codes.get(row).to_le_bytes()),
        }
    }

    /// `keys_and_values` hold each row's keys and values, already encoded by [`write_string`].
    pub fn write_map(
        &mut self,
        name: &'static str,
        entry_counts: &NumberColumn<u8>,
        keys_and_values: &[StringColumn; 2],
    ) {
        if !entry_counts.has_values() {
            return;
        }
        self.write_column_header(name, "Map(String, String)");
        let mut end_offset = 0;
        self.write_values(|row| {
            end_offset += u64::from(entry_counts.get(row));
            end_offset.to_le_bytes()
        });
        for column in keys_and_values {
            self.rows.iter().for_each(|&row| column.append_value_to(&mut self.output, row));
        }
    }

    /// Returns the names of the written columns, and the encoded block.
    pub fn finish(mut self) -> (Vec<&'static str>, Vec<u8>) {
        self.output[COLUMN_COUNT_OFFSET] = self.column_names.len() as u8;
        (self.column_names, self.output)
    }

    fn write_column_header(&mut self, name: &'static str, type_name: &str) {
        self.column_names.push(name);
        write_string(&mut self.output, name);
        write_string(&mut self.output, type_name);
    }

    fn write_values<const N: usize>(&mut self, mut encode_row: impl FnMut(u32) -> [u8; N]) {
        self.output.extend(self.rows.iter().flat_map(|&row| encode_row(row)));
    }
}

/// Appends `value` with its length prefix.
#[inline]
pub(crate) fn write_string(output: &mut Vec<u8>, value: &str) {
    write_varint(output, value.len());
    output.extend_from_slice(value.as_bytes());
}

/// Appends `value` as an unsigned LEB128 integer.
#[inline]
fn write_varint(output: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::reader::{DecodeError, DecodedColumn, DictionaryArray, MapArray, NativeReader, StringArray};

    /// Encodes `values` in reverse order, in one column of each type.
    fn encode_block(values: &[String]) -> Vec<u8> {
        let (mut lengths, mut entry_counts) = (NumberColumn::default(), NumberColumn::default());
        let (mut strings, mut dictionary) = (StringColumn::default(), DictionaryColumn::default());
        let mut tags = <[StringColumn; 2]>::default();
        for (row, value) in values.iter().enumerate() {
            lengths.push(row, value.len() as u32);
            strings.push(row, |output| output.extend_from_slice(value.as_bytes()));
            dictionary.push(row, value);
            entry_counts.push(row, 1);
            tags[0].push(row, |output| write_string(output, "key"));
            tags[1].push(row, |output| write_string(output, value));
        }
        let rows: Vec<u32> = (0..values.len() as u32).rev().collect();
        let mut writer = NativeWriter::new(&rows, 0);
        writer.write_numbers("length", "UInt32", &lengths, u32::to_le_bytes);
        writer.write_strings("string", &strings);
        writer.write_dictionary("dictionary", &dictionary);
        writer.write_map("map", &entry_counts, &tags);
        writer.finish().1
    }

    fn decode_block(bytes: &[u8]) -> Result<(Vec<u32>, StringArray, DictionaryArray, MapArray), DecodeError> {
        let mut reader = NativeReader { remaining: bytes };
        assert_eq!(reader.read_varint()?, 4);
        let row_count = reader.read_varint()?;
        Ok((
            reader.read_column("length", row_count)?,
            reader.read_column("string", row_count)?,
            reader.read_column("dictionary", row_count)?,
            reader.read_column("map", row_count)?,
        ))
    }

    #[test]
    fn columns_round_trip_at_every_dictionary_code_width() {
        for distinct_count in [1, 300, 70_000] {
            let mut values = vec![String::new(), "é".repeat(100)];
            values.extend((0..distinct_count).map(|number: u32| number.to_string()));
            let (lengths, strings, dictionary, map) = decode_block(&encode_block(&values)).unwrap();
            for (row, value) in values.iter().rev().map(String::as_str).enumerate() {
                assert_eq!(lengths[row] as usize, value.len());
                assert_eq!((strings.get_value(row), dictionary.get_value(row)), (value, value));
                assert_eq!(map.get_value(row), [("key", value)]);
            }
        }
    }

    #[test]
    fn every_truncated_block_decodes_as_incomplete() {
        let bytes = encode_block(&["a".into(), "bc".into()]);
        for length in 0..bytes.len() {
            assert!(matches!(decode_block(&bytes[..length]), Err(DecodeError::Incomplete)), "{length}");
        }
    }

    #[test]
    fn read_column_rejects_another_name_or_type() {
        let columns = &encode_block(&["a".into()])[2..];
        let other_name = NativeReader { remaining: columns }.read_column::<Vec<u32>>("other", 1);
        let other_type = NativeReader { remaining: columns }.read_column::<Vec<u8>>("length", 1);
        assert!(matches!((other_name, other_type), (Err(DecodeError::Invalid(_)), Err(DecodeError::Invalid(_)))));
    }
}
