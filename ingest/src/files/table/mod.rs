//! Imports CSV and TSV files. An ambiguous value aborts the file with an error that names the option that resolves it.
//! An invalid row is rejected, and the other rows are imported.

mod cells;
mod columns;
mod dates;
mod format;
mod json_writer;
mod numbers;
mod options;
mod reader;
mod row_converter;
mod tokens;

pub(super) use format::TableFormat;
pub use options::{DateOrder, DecimalMark, InputTokens, TableOptions, UnknownOptionValue};
pub(super) use reader::TableReader;
