//! Exact parsing of amounts in JSON and CSV responses.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::Value;

pub fn parse_amount(text: &Value) -> Decimal {
    Decimal::from_str_exact(text.as_str().unwrap_or_else(|| panic!("{text} is not an amount"))).unwrap()
}

/// Sums the non-empty cells of `column`.
pub fn sum_column(rows: &[BTreeMap<String, String>], column: &str) -> Decimal {
    let cells = rows.iter().map(|row| &row[column]).filter(|cell| !cell.is_empty());
    cells.map(|cell| Decimal::from_str_exact(cell).unwrap()).sum()
}
