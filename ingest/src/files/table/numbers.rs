//! Parses spreadsheet number formats: `1,234.5`, `1.234,5`, `1 234,5`, `1'234.5` and `1.2345E+03`.

use meterbook_pricing::Decimal;

use super::cells::CellError;
use super::options::DecimalMark;

const NOT_A_NUMBER: CellError = CellError::Invalid("not a number");
/// Spaces of any width and the Swiss apostrophe are always digit group separators.
const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl DecimalMark {
    /// Returns the decimal mark and the corresponding thousands separator.
    fn get_separators(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    /// Returns `None` if `text` is not a valid number with this decimal mark.
    fn parse_decimal(self, text: &str) -> Option<Decimal> {
        let (decimal_mark, group_separator) = self.get_separators();
        let (integer, fraction) = text.split_once(decimal_mark).unwrap_or((text, ""));
        let mut groups = integer.split(|mark| mark == group_separator || GROUP_SEPARATORS.contains(&mark)).peekable();
        let mut number = String::with_capacity(text.len());
        while let Some(group) = groups.next() {
            let is_valid_group = match (number.is_empty(), groups.peek()) {
                (true, None) => true,
                (true, Some(_)) => (1..=3).contains(&group.len()) && !group.starts_with('0'),
                // The Indian numbering system uses groups of two digits, except for the last three.
                (false, Some(_)) => matches!(group.len(), 2 | 3),
                (false, None) => group.len() == 3,
            };
            number += is_valid_group.then_some(group)?;
        }
        if !fraction.is_empty() {
            number.extend([".", fraction]);
        }
        if number.contains(['e', 'E']) { Decimal::from_scientific(&number) } else { Decimal::from_str_exact(&number) }
            .ok()
    }
}

/// Parses the numeric cells of one file with a consistent decimal mark.
pub(super) struct NumberParser {
    /// From `--decimal-mark`, or else from the first unambiguous number.
    decimal_mark: Option<DecimalMark>,
    /// The decimal mark that spreadsheets conventionally use with this file's delimiter.
    default_mark: DecimalMark,
}

impl NumberParser {
    pub fn new(decimal_mark: Option<DecimalMark>, delimiter: u8) -> Self {
        Self { decimal_mark, default_mark: if delimiter == b';' { DecimalMark::Comma } else { DecimalMark::Point } }
    }

    /// Sets the decimal mark if it is unknown and `text` is valid with only one of the two.
    pub fn infer_decimal_mark(&mut self, text: &str) {
        if self.decimal_mark.is_none() && text.contains(['.', ',']) {
            self.decimal_mark = match (DecimalMark::Point.parse_decimal(text), DecimalMark::Comma.parse_decimal(text)) {
                (Some(_), None) => Some(DecimalMark::Point),
                (None, Some(_)) => Some(DecimalMark::Comma),
                _ => None,
            };
        }
    }

    pub fn parse_decimal(&self, text: &str) -> Result<Decimal, CellError> {
        self.decimal_mark
            .unwrap_or(self.default_mark)
            .parse_decimal(text)
            .or_else(|| self.parse_with_either_mark(text))
            .ok_or(NOT_A_NUMBER)
    }

    /// Tries both decimal marks, unless the file's mark is known.
    fn parse_with_either_mark(&self, text: &str) -> Option<Decimal> {
        self.decimal_mark
            .is_none()
            .then(|| DecimalMark::Point.parse_decimal(text).or(DecimalMark::Comma.parse_decimal(text)))?
    }

    /// Parses a non-negative integer, so the comma of `9,344` is a thousands separator. That is assumed only if it
    /// agrees with `default_mark`.
    pub fn parse_count(&self, text: &str) -> Result<u64, CellError> {
        if let Ok(count) = text.parse() {
            return Ok(count);
        }
        if self.decimal_mark.is_none()
            && text.contains(self.default_mark.get_separators().0)
            && DecimalMark::Point
                .parse_decimal(text)
                .zip(DecimalMark::Comma.parse_decimal(text))
                .is_some_and(|(with_point, with_comma)| with_point != with_comma)
        {
            return Err(CellError::Ambiguous(
                "which may have decimals or thousands; pass --decimal-mark point or --decimal-mark comma".to_owned(),
            ));
        }
        let number = self.parse_decimal(text)?;
        let integer = (number.is_integer() && !number.is_sign_negative()).then(|| u64::try_from(number).ok());
        integer.flatten().ok_or(CellError::Invalid("not a whole number of zero or more"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_count_accepts_only_valid_digit_groups() {
        let parser = NumberParser::new(Some(DecimalMark::Point), b',');
        for (text, expected) in
            [("9,344", Some(9344)), ("12,34,567", Some(1_234_567)), ("9,34", None), ("0,344", None), ("-1", None)]
        {
            assert_eq!(parser.parse_count(text).ok(), expected, "{text}");
        }
    }
}
