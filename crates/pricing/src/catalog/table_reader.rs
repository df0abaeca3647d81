//! Reads TOML values exactly, with line numbers for errors. Serde would convert an unquoted number through a float.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use rust_decimal::Decimal;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::instant::parse_instant;
use crate::money::parse_exact_decimal;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct CatalogError {
    pub line: usize,
    pub message: String,
}

pub(super) type Result<T> = std::result::Result<T, CatalogError>;

fn build_error_at(source: &str, span: &Range<usize>, message: impl Display) -> CatalogError {
    let line = source.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
    CatalogError { line, message: message.to_string() }
}

pub(super) fn parse_document(source: &str) -> Result<Spanned<DeTable<'_>>> {
    DeTable::parse(source).map_err(|error| build_error_at(source, &error.span().unwrap_or(0..0), error.message()))
}

/// Reads typed values from a TOML table. It records the requested keys so that it can reject the others.
pub(super) struct TableReader<'t> {
    source: &'t str,
    span: Range<usize>,
    entries: &'t DeTable<'t>,
    requested_keys: Vec<&'static str>,
}

impl<'t> TableReader<'t> {
    pub(super) fn from_document(source: &'t str, document: &'t Spanned<DeTable<'t>>) -> TableReader<'t> {
        TableReader { source, span: 0..0, entries: document.get_ref(), requested_keys: Vec::new() }
    }

    /// Builds an error at the line of `key`, or at the table's line if `key` is absent.
    pub(super) fn build_error(&self, key: &str, message: impl Display) -> CatalogError {
        build_error_at(self.source, &self.entries.get(key).map_or(self.span.clone(), Spanned::span), message)
    }

    fn get_value(&mut self, key: &'static str) -> Option<&'t DeValue<'t>> {
        self.requested_keys.push(key);
        self.entries.get(key).map(Spanned::get_ref)
    }

    fn read_value<T>(
        &mut self,
        key: &'static str,
        expected: impl Display,
        convert: impl FnOnce(&'t DeValue<'t>) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.get_value(key).map(convert);
        value.map(|value| value.ok_or_else(|| self.build_error(key, format!("{key} must be {expected}")))).transpose()
    }

    pub(super) fn require_value<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.build_error(key, format!("{key} is required")))
    }

    pub(super) fn read_string(&mut self, key: &'static str) -> Result<Option<&'t str>> {
        self.read_value(key, "text of 1 to 256 bytes, in quotes", parse_name)
    }

    pub(super) fn read_strings(&mut self, key: &'static str) -> Result<Option<Vec<&'t str>>> {
        self.read_value(key, "a list of text, such as [\"one\", \"two\"]", |value| {
            value.as_array()?.iter().map(|item| parse_name(item.get_ref())).collect()
        })
    }

    /// Returns an empty list if `key` is absent.
    pub(super) fn read_string_or_list(&mut self, key: &'static str) -> Result<Vec<&'t str>> {
        let texts = self.read_value(key, "text, or a list of text", |value| match value.as_array() {
            Some(items) if !items.is_empty() => items.iter().map(|item| parse_name(item.get_ref())).collect(),
            _ => parse_name(value).map(|name| vec![name]),
        });
        Ok(texts?.unwrap_or_default())
    }

    pub(super) fn read_parsed<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Option<T>> {
        let parsed = self.read_string(key)?.map(str::parse).transpose();
        parsed.map_err(|error| self.build_error(key, format!("{key} cannot be read: {error}")))
    }

    pub(super) fn read_bool(&mut self, key: &'static str) -> Result<bool> {
        Ok(self.read_value(key, "true or false", DeValue::as_bool)?.unwrap_or(false))
    }

    pub(super) fn read_decimal(&mut self, key: &'static str, max: Decimal) -> Result<Option<Decimal>> {
        let expected = format_args!("a number from 0 to {max} with at most 28 digits, written like 0.25 or \"0.25\"");
        self.read_value(key, expected, |value| {
            parse_number(value).filter(|number| (Decimal::ZERO..=max).contains(number))
        })
    }

    pub(super) fn read_unsigned<T: TryFrom<Decimal>>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.read_value(key, "a whole number of zero or more", |value| {
            parse_number(value).filter(|number| number.is_integer() && *number >= Decimal::ZERO)?.try_into().ok()
        })
    }

    pub(super) fn read_instant(&mut self, key: &'static str) -> Result<Option<i64>> {
        self.read_value(key, "a date, or a time with its zone, such as 2026-07-01 or 2026-07-01T09:00:00Z", |value| {
            let text = value.as_datetime().map(ToString::to_string).or(value.as_str().map(String::from))?;
            parse_instant(&text)
        })
    }

    pub(super) fn read_tables(&mut self, key: &'static str) -> Result<Vec<TableReader<'t>>> {
        let source = self.source;
        let to_reader = |item: &'t Spanned<DeValue<'t>>| {
            Some(TableReader {
                source,
                span: item.span(),
                entries: item.get_ref().as_table()?,
                requested_keys: Vec::new(),
            })
        };
        let expected = "a list of tables, each under a heading in double brackets";
        Ok(self
            .read_value(key, expected, |value| value.as_array()?.iter().map(to_reader).collect())?
            .unwrap_or_default())
    }

    /// Fails on any key that was not requested. Call it before reporting a missing key, which may be misspelled.
    pub(super) fn reject_unknown_keys(&self) -> Result<()> {
        match self.entries.keys().find(|key| !self.requested_keys.contains(&&**key.get_ref())) {
            None => Ok(()),
            Some(key) => {
                let message =
                    format!("unknown key {:?}; the keys here are {}", key.get_ref(), self.requested_keys.join(", "));
                Err(build_error_at(self.source, &key.span(), message))
            }
        }
    }
}

fn parse_name<'t>(value: &'t DeValue<'t>) -> Option<&'t str> {
    value.as_str().filter(|text| (1..=crate::MAX_NAME_BYTES).contains(&text.len()))
}

fn parse_number(value: &DeValue<'_>) -> Option<Decimal> {
    match value {
        DeValue::String(text) => parse_exact_decimal(text.trim()),
        DeValue::Float(number) => parse_exact_decimal(number.as_str()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Decimal::from),
        _ => None,
    }
}
