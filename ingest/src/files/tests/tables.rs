//! CSV and TSV files.

use jiff::tz::TimeZone;

use super::support::{assert_lines_contain, create_reader, read_as_lines, read_with_defaults};
use crate::files::{DateOrder, DecimalMark, InputTokens, TableOptions};

const HEADER: &str = "request_id,timestamp,account,model,uncached_input_tokens,cache_read_tokens,output_tokens";
const EXPECTED_REQUEST: &str = "a 2026-10-05T09:30:00Z acme m [28, 9344, 0, 1234567]";

fn create_csv_with_timestamps(times: &[&str]) -> String {
    let rows = times.iter().map(|time| format!("a,\"{time}\",acme,m,28,9344,1234567\n"));
    format!("{HEADER}\n{}", rows.collect::<String>())
}

fn create_paris_options() -> TableOptions {
    TableOptions { time_zone: TimeZone::get("Europe/Paris").ok(), ..TableOptions::default() }
}

#[test]
fn row_in_every_csv_dialect_yields_same_request() {
    let start = "a,2026-10-05T09:30:00Z,acme,m";
    let (semicolons, semicolon_start) = (HEADER.replace(',', ";"), start.replace(',', ";"));
    for file in [
        format!("{HEADER}\n{start},28,9344,1234567"),
        format!("{HEADER}\r{start},28,9344,1234567\r"),
        format!("\u{feff}[October]\r\nAccount,acme\r\n\r\n{HEADER},\r\n,,,\r\n{start},28,9344,\"1234567\",\r\n{HEADER},\r\n"),
        format!("{HEADER}\n{start}, 28.0 ,\"9,344\",\"12,34,567\"\n"),
        format!("{HEADER}\n{start},2.8E+01,9'344,1 234 567\n"),
        format!("sep=;\n{semicolons}\n{semicolon_start};28,00;9.344;1.234.567\n"),
        format!("{semicolons}\n{semicolon_start};28.000;9344.000;1234567.000\n"),
        format!("{HEADER}\n{start},28,9344,1234567\n").replace(',', "\t"),
        format!("ID,Created At,Account,Model,Prompt Tokens,Cached tokens,Completion-Tokens,Cost\n{start},9372,9344,1234567,1\n"),
        "request_id,date,time,account,model,usage\n\
         a,2026-10-05,09:30Z,acme,m,\"{\"\"input_tokens\"\":28,\"\"cache_read_input_tokens\"\":9344,\"\"output_tokens\"\":1234567}\"\n"
            .to_owned(),
    ] {
        assert_eq!(read_with_defaults(file.as_str()), [EXPECTED_REQUEST], "{file}");
    }
}

#[test]
fn timestamp_in_every_supported_format_yields_same_request() {
    for time in [
        "2026-10-05 09:30:00+00",
        "2026-10-05 09:30:00.000 UTC",
        "2026-10-05 15:00:00 +0530",
        "2026-10-05 04:30:00 -05:00",
        "2026-10-05T11:30:00",
        "2026/10/05 11:30",
        "05.10.2026 11:30:00 CEST",
        "5.10.26 11:30",
        "5 Oct 2026 11:30",
        "05-Oct-26 11:30",
        "October 5, 2026 at 11:30\u{202f}AM",
        "Oct 5, 2026, 6:30:00 PM Asia/Tokyo",
        "Mon, 05 Oct 2026 09:30:00 GMT",
        "1791192600",
        "1791192600000",
    ] {
        assert_eq!(
            read_as_lines(&mut create_reader(create_paris_options()), create_csv_with_timestamps(&[time])),
            [EXPECTED_REQUEST],
            "{time}"
        );
    }
}

#[test]
fn unambiguous_date_determines_date_order_of_file() {
    for times in [["05/10/2026 09:30Z", "25/10/2026 09:30Z"], ["10/5/26 9:30 AM UTC", "10/25/26 9:30 AM UTC"]] {
        assert_lines_contain(
            &read_with_defaults(create_csv_with_timestamps(&times)),
            &[EXPECTED_REQUEST, "2026-10-25T09:30:00Z"],
        );
    }
    assert_lines_contain(
        &read_with_defaults(create_csv_with_timestamps(&["25/10/2026 09:30Z", "10/25/2026 09:30Z"])),
        &["2026-10-25", "line 3: invalid_timestamp"],
    );
}

#[test]
fn ambiguous_cell_aborts_file_unless_option_is_set() {
    let default_options = TableOptions::default;
    let create_csv_with_input_tokens = |input| {
        format!("{}\na,2026-10-05T09:30:00Z,acme,m,{input},9344,1234567\n", HEADER.replace("uncached_input", "input"))
    };
    let csv_with_decimal_point = format!("{HEADER}\na,2026-10-05T09:30:00Z,acme,m,28,9.344,1234567\n");
    for (file, option, options) in [
        (create_csv_with_timestamps(&["2026-10-05 11:30"]), "--assume-timezone", create_paris_options()),
        (
            create_csv_with_timestamps(&["05/10/2026 09:30Z"]),
            "--date-order",
            TableOptions { date_order: Some(DateOrder::DayFirst), ..default_options() },
        ),
        (
            create_csv_with_timestamps(&["10/05/2026 09:30Z"]),
            "--date-order",
            TableOptions { date_order: Some(DateOrder::MonthFirst), ..default_options() },
        ),
        (
            create_csv_with_input_tokens(9372),
            "--input-tokens",
            TableOptions { input_tokens: Some(InputTokens::IncludesCache), ..default_options() },
        ),
        (
            create_csv_with_input_tokens(28),
            "--input-tokens",
            TableOptions { input_tokens: Some(InputTokens::ExcludesCache), ..default_options() },
        ),
        (
            csv_with_decimal_point,
            "--decimal-mark",
            TableOptions { decimal_mark: Some(DecimalMark::Comma), ..default_options() },
        ),
    ] {
        let output = read_with_defaults(file.as_str());
        assert_lines_contain(&output, &["stopped at line 2"]);
        assert_lines_contain(&output, &[option]);
        assert_eq!(read_as_lines(&mut create_reader(options), file), [EXPECTED_REQUEST]);
    }
}

#[test]
fn invalid_row_is_rejected_with_line_number_and_cause() {
    let rows = [
        "",
        "\"two\r\nlines\",2026-10-05T09:30:00Z,'=acme,m,28,NULL,1",
        "b,2026-10-05T09:30:00Z,acme,m,28.5,0,1",
        "c,2026-10-05T09:30:00Z,acme,m,28,9,344,1",
        "d,2026-10-05T09:30:00Z,acme,m,28",
        "1.23457E+18,2026-10-05T09:30:00Z,acme,m,28,0,1",
        "e,2026-10-25 02:30,acme,m,28,0,1",
        "f,2026-10-05T09:30:00Z,acme,m,,,",
        "g,2026-10-05T09:30:00Z,M?ller,m,28,0,1",
    ];
    let file = format!("{HEADER}\r\n{}", rows.join("\r\n"));
    let latin_1: Vec<u8> = file.bytes().map(|byte| if byte == b'?' { 0xfc } else { byte }).collect();
    let expected = [
        "=acme m [28, 0, 0, 1]",
        "line 5: invalid_field: uncached_input_tokens is \"28.5\", which is not a whole number",
        "line 6: invalid_field: the row has 8 cells and the header 7",
        "line 7: invalid_field: the row has 5 cells",
        "line 8: invalid_field: request_id is \"1.23457E+18\"",
        "line 9: invalid_timestamp: timestamp is \"2026-10-25 02:30\", which is a time that a daylight saving transition",
        "line 10: missing_usage",
        "line 11: invalid_field: account is not UTF-8",
    ];
    assert_lines_contain(&read_as_lines(&mut create_reader(create_paris_options()), latin_1), &expected);
    assert_lines_contain(
        &read_with_defaults(format!("{HEADER}\n\n\nb,never,acme,m,1,1,1")),
        &["line 4: invalid_timestamp"],
    );
}

#[test]
fn invalid_header_aborts_file() {
    for (from, to, cause) in [
        ("request_id", "name", "no column request_id"),
        ("output_tokens", "generated", "no column output_tokens"),
        ("cache_read_tokens", "tokens from cache", "seems to count cached tokens"),
        ("account", "Model", "two columns are named"),
    ] {
        assert_lines_contain(
            &read_with_defaults(create_csv_with_timestamps(&["2026-10-05T09:30:00Z"]).replace(from, to)),
            &[cause],
        );
    }
}

#[test]
fn status_word_is_accepted_only_if_known() {
    let rows = ["a,1791192600,acme,m,5,0,1,Success", "b,1791192600,acme,m,,,,failure", "c,1791192600,acme,m,5,0,1,odd"];
    let expected = ["[5, 0, 0, 1]", "[0, 0, 0, 0]", "line 4: invalid_field: status is \"odd\""];
    assert_lines_contain(&read_with_defaults(format!("{HEADER},status\n{}", rows.join("\n"))), &expected);
}

#[test]
fn empty_input_count_is_rejected_unless_row_has_usage_object() {
    let rows = [
        "a,1791192600,acme,m,,0,3,",
        "b,1791192600,acme,m,,,3,\"{\"\"prompt_tokens\"\":5,\"\"completion_tokens\"\":3}\"",
    ];
    let expected = ["line 2: invalid_usage: the count of input tokens is empty", "[5, 0, 0, 3]"];
    assert_lines_contain(&read_with_defaults(format!("{HEADER},usage\n{}", rows.join("\n"))), &expected);
}
