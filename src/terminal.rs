//! Terminal output: tables, JSON, text formatting and progress spinners.

use std::io::Write;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use meterbook_query::Selection;

/// Prints rows under a header. Columns from `first_numeric_column` on are aligned right.
pub fn print_table(
    header: &[&str],
    first_numeric_column: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> std::io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| escape_control_characters(cell)).collect::<Vec<_>>()),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= first_numeric_column {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(std::io::stdout(), "{}", table.trim_fmt())
}

pub fn print_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

/// Prevents user-supplied text from injecting terminal escape sequences.
pub fn escape_control_characters(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Returns, for example, `1 file` or `1,204 events`.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Returns, for example, `From … until … (UTC), only account ["acme"]`.
pub fn format_selection(selection: &Selection) -> String {
    let period = selection.period();
    let [from, to] = [period.from(), period.to()].map(|bound| period.format_local_time(bound.timestamp()));
    let filters = selection.filter().iter_active();
    let filters = filters.map(|(filter, values)| format!(", only {} {values:?}", filter.label.to_lowercase()));
    format!("From {from} until {to} ({}){}", period.tz_name(), filters.collect::<String>())
}

/// For commands that write to standard output: a spinner would corrupt that output on a terminal or in a pager.
pub fn start_spinner_if_stdout_is_file(message: &'static str) -> ProgressBar {
    let is_file = std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file());
    if is_file { start_spinner(message) } else { ProgressBar::hidden() }
}

/// Draws on standard error, and only if that is a terminal.
pub fn start_spinner(message: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} {elapsed}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(message)
        .with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_count_groups_digits_and_pluralizes() {
        for (count, expected) in [(0, "0 files"), (1, "1 file"), (1_204, "1,204 files")] {
            assert_eq!(format_count(count, "file"), expected);
        }
    }

    #[test]
    fn escape_control_characters_keeps_other_text() {
        for (text, expected) in [("a\nb", r"a\nb"), ("\x1b[2J", r"\u{1b}[2J"), ("café \"x\"", "café \"x\"")] {
            assert_eq!(escape_control_characters(text), expected);
        }
    }
}
