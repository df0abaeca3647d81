//! Decodes Native columns from a buffer that may hold only a prefix of the block.

use std::ops::Range;

#[derive(Debug)]
pub enum DecodeError {
    /// The buffer ends within the block. Decode again from its start when more bytes have arrived.
    Incomplete,
    /// The block is malformed, or its columns are not the expected ones.
    Invalid(String),
}

/// A cursor over the bytes of a Native block.
pub(crate) struct NativeReader<'a> {
    pub remaining: &'a [u8],
}

impl<'a> NativeReader<'a> {
    /// Reads an unsigned LEB128 integer.
    #[inline]
    pub fn read_varint(&mut self) -> Result<usize, DecodeError> {
        let mut value = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = *self.remaining.split_off_first().ok_or(DecodeError::Incomplete)?;
            value |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(value)
    }

    /// Reads the next column, which must have `expected_name` and the type of `C`.
    pub fn read_column<C: DecodedColumn>(&mut self, expected_name: &str, row_count: usize) -> Result<C, DecodeError> {
        let (name, type_name) = (self.read_string()?, self.read_string()?);
        if name != expected_name.as_bytes() || type_name != C::TYPE_NAME.as_bytes() {
            let [name, type_name] = [name, type_name].map(String::from_utf8_lossy);
            return Err(DecodeError::Invalid(format!(
                "expected column `{expected_name}` of type {}, found `{name}` of type {type_name}",
                C::TYPE_NAME
            )));
        }
        if row_count == 0 { Ok(C::default()) } else { C::decode(self, row_count) }
    }

    #[inline]
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.remaining.split_off(..length).ok_or(DecodeError::Incomplete)
    }

    #[inline]
    fn read_string(&mut self) -> Result<&'a [u8], DecodeError> {
        self.read_varint().and_then(|length| self.read_bytes(length))
    }

    fn read_fixed_width<const N: usize, T>(
        &mut self,
        count: usize,
        from_bytes: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>, DecodeError> {
        Ok(self.read_bytes(count.saturating_mul(N))?.as_chunks().0.iter().copied().map(from_bytes).collect())
    }

    fn read_u64_values(&mut self, count: usize) -> Result<Vec<usize>, DecodeError> {
        self.read_fixed_width(count, |bytes| u64::from_le_bytes(bytes) as usize)
    }
}

/// The in-memory form of one Native column.
pub(crate) trait DecodedColumn: Default {
    /// The column's ClickHouse type.
    const TYPE_NAME: &str;
    type Value<'a>
    where
        Self: 'a;

    fn decode(reader: &mut NativeReader<'_>, row_count: usize) -> Result<Self, DecodeError>;
    fn get_value(&self, row: usize) -> Self::Value<'_>;
}

macro_rules! impl_number_columns {
    ($($number:ty: $type_name:literal),+) => {$(
        impl DecodedColumn for Vec<$number> {
            const TYPE_NAME: &str = $type_name;
            type Value<'a> = $number;

            fn decode(reader: &mut NativeReader<'_>, row_count: usize) -> Result<Self, DecodeError> {
                reader.read_fixed_width(row_count, <$number>::from_le_bytes)
            }

            #[inline]
            fn get_value(&self, row: usize) -> $number {
                self[row]
            }
        }
    )+};
}

impl_number_columns! {
    u8: "UInt8", u16: "UInt16", u32: "UInt32", u64: "UInt64", u128: "UInt128", i64: "DateTime64(3, 'UTC')",
    i128: "Decimal(38, 18)"
}

#[inline]
fn get_row_range(end_offsets: &[usize], row: usize) -> Range<usize> {
    row.checked_sub(1).map_or(0, |previous| end_offsets[previous])..end_offsets[row]
}

/// Concatenated strings, so that one pass validates them all as UTF-8.
#[derive(Default)]
pub(crate) struct StringArray {
    text: String,
    end_offsets: Vec<usize>,
}

impl DecodedColumn for StringArray {
    const TYPE_NAME: &str = "String";
    type Value<'a> = &'a str;

    fn decode(reader: &mut NativeReader<'_>, row_count: usize) -> Result<Self, DecodeError> {
        let (mut bytes, mut end_offsets) = (Vec::new(), Vec::with_capacity(row_count.min(reader.remaining.len())));
        for _ in 0..row_count {
            let value = reader.read_string()?;
            if !value.is_empty() {
                bytes.extend_from_slice(value);
            }
            end_offsets.push(bytes.len());
        }
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| end_offsets.iter().all(|end| text.is_char_boundary(*end)))
            .ok_or_else(|| DecodeError::Invalid("a string is not valid UTF-8".into()))?;
        Ok(Self { text, end_offsets })
    }

    #[inline]
    fn get_value(&self, row: usize) -> &str {
        &self.text[get_row_range(&self.end_offsets, row)]
    }
}

/// Dictionary-encoded strings: each row is an index into `dictionary`.
#[derive(Default)]
pub(crate) struct DictionaryArray {
    dictionary: StringArray,
    codes: Vec<u32>,
}

impl DecodedColumn for DictionaryArray {
    const TYPE_NAME: &str = "LowCardinality(String)";
    type Value<'a> = &'a str;

    fn decode(reader: &mut NativeReader<'_>, row_count: usize) -> Result<Self, DecodeError> {
        // The header starts with a serialization version. The low byte of `flags` is log2 of a code's width in bytes.
        let header = reader.read_u64_values(3)?;
        let (flags, dictionary_size) = (header[1], header[2]);
        let dictionary = StringArray::decode(reader, dictionary_size)?;
        let code_count = reader.read_u64_values(1)?[0];
        let codes = match flags & 0xFF {
            0 => reader.read_fixed_width(code_count, |bytes| u8::from_le_bytes(bytes).into())?,
            1 => reader.read_fixed_width(code_count, |bytes| u16::from_le_bytes(bytes).into())?,
            2 => reader.read_fixed_width(code_count, u32::from_le_bytes)?,
            _ => Vec::new(),
        };
        if codes.len() != row_count || codes.iter().max().is_some_and(|code| *code as usize >= dictionary_size) {
            return Err(DecodeError::Invalid("a column does not match its dictionary".into()));
        }
        Ok(Self { dictionary, codes })
    }

    #[inline]
    fn get_value(&self, row: usize) -> &str {
        self.dictionary.get_value(self.codes[row] as usize)
    }
}

/// String maps: each row is a range of `keys` and `values`.
#[derive(Default)]
pub(crate) struct MapArray {
    end_offsets: Vec<usize>,
    keys: StringArray,
    values: StringArray,
}

impl DecodedColumn for MapArray {
    const TYPE_NAME: &str = "Map(String, String)";
    type Value<'a> = Vec<(&'a str, &'a str)>;

    fn decode(reader: &mut NativeReader<'_>, row_count: usize) -> Result<Self, DecodeError> {
        let end_offsets = reader.read_u64_values(row_count)?;
        let entry_count = end_offsets.iter().copied().max().unwrap_or(0);
        let (keys, values) = (StringArray::decode(reader, entry_count)?, StringArray::decode(reader, entry_count)?);
        Ok(Self { end_offsets, keys, values })
    }

    #[inline]
    fn get_value(&self, row: usize) -> Self::Value<'_> {
        let entries = get_row_range(&self.end_offsets, row);
        entries.map(|entry| (self.keys.get_value(entry), self.values.get_value(entry))).collect()
    }
}
