//! JSON layouts, encodings and compression formats.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::support::{assert_lines_contain, read_with_defaults};
use crate::files::splitter::{CHUNK_BYTES, MAX_RECORD_BYTES};

fn create_event(id: &str) -> Value {
    json!({"request_id": id, "timestamp": "2026-10-05T09:30:00Z", "account": "Müller", "model": "m",
           "note": "a \"quoted\" ] and }, and \\", "usage": {"prompt_tokens": 10, "completion_tokens": 3}})
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn json_in_every_layout_and_encoding_yields_same_events() {
    let (a, b) = (create_event("a"), create_event("b"));
    let lines = format!("{a}\n{b}\n");
    let files: [(&str, Vec<u8>); 12] = [
        ("lines", lines.clone().into()),
        ("Windows, with blank lines", format!("\u{feff}\r\n{a}\r\n \r\n{b}").into()),
        ("carriage returns", format!("{a}\r{b}\r").into()),
        ("UTF-16", format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("an array", json!([a, b]).to_string().into()),
        ("an indented array", format!("{:#}", json!([a, b])).into()),
        ("an array with a trailing comma", format!("[\n{a},\n{b},\n]\n").into()),
        ("two arrays", format!("[{a}]\n[{b}]\n").into()),
        ("indented objects", format!("{a:#}\n{b:#}\n").into()),
        ("gzip", compress_gzip(lines.as_bytes())),
        (
            "concatenated gzip files",
            [compress_gzip(format!("{a}\n").as_bytes()), compress_gzip(b.to_string().as_bytes())].concat(),
        ),
        ("zstd", zstd::encode_all(lines.as_bytes(), 0).unwrap()),
    ];
    for (name, file) in files {
        assert_eq!(
            read_with_defaults(file),
            ["a", "b"].map(|id| format!("{id} 2026-10-05T09:30:00Z Müller m [10, 0, 0, 3]")),
            "{name}"
        );
    }
}

#[test]
fn invalid_record_is_rejected_with_line_number_and_adjacent_records_are_read() {
    let (a, b) = (create_event("a"), create_event("b"));
    assert_lines_contain(
        &read_with_defaults(format!("{a}\n\n{{\"request_id\": \"cut\n{b}\n")),
        &["a 2026", "line 3: invalid_json", "b 2026"],
    );
    assert_lines_contain(&read_with_defaults(format!("// by hand\n{a}\n")), &["line 1: invalid_json", "a 2026"]);
    assert_lines_contain(
        &read_with_defaults(format!("[\n{a},\n7,\n{b}]")),
        &["a 2026", "line 3: not_an_object", "b 2026"],
    );
    assert_lines_contain(
        &read_with_defaults(format!("[{a},{{}},{{}}]")),
        &["a 2026", "line 2: missing_field", "line 3: missing_field"],
    );
}

#[test]
fn truncated_file_yields_complete_records_then_error() {
    assert_lines_contain(&read_with_defaults(format!("[{},", create_event("a"))), &["a 2026", "before the `]`"]);

    let compressed = compress_gzip(
        (0..20_000).map(|id| format!("{}\n", create_event(&id.to_string()))).collect::<String>().as_bytes(),
    );
    let lines = read_with_defaults(&compressed[..compressed.len() / 2]);
    let (last, complete_records) = lines.split_last().unwrap();
    assert!(last.contains("cannot be read to its end"), "{last}");
    assert!(complete_records.len() > 5_000 && complete_records.iter().all(|line| line.contains("Müller")));
}

#[test]
fn record_across_chunk_boundary_is_read_intact() {
    let record = create_event("a").to_string();
    for (open, separator, close) in [("", "\n", ""), ("[", ",", "]")] {
        for offset in
            record.find('\\').map(|escape| [0, 1, escape, escape + 1, record.len() - 1, record.len()]).unwrap()
        {
            let padding = " ".repeat(CHUNK_BYTES - offset - open.len() - record.len() - separator.len());
            let file = format!("{open}{record}{separator}{padding}{record}{separator}{record}{close}");
            assert_lines_contain(&read_with_defaults(file), &["a 2026"; 3]);
        }
    }
}

#[test]
fn oversized_line_is_rejected_and_next_line_is_read() {
    let mut file = b"{\"request_id\": \"".to_vec();
    file.resize(MAX_RECORD_BYTES + 2 * CHUNK_BYTES, b'x');
    let rejection = format!("line 1: event_too_large: {} bytes long", file.len());
    file.extend(format!("\n{}\n", create_event("a")).bytes());
    assert_lines_contain(&read_with_defaults(file), &[&rejection, "a 2026"]);
}

#[test]
fn unsupported_file_fails_with_its_cause() {
    assert_lines_contain(&read_with_defaults("PK\u{3}\u{4}"), &["save the sheet as CSV"]);
    assert_lines_contain(&read_with_defaults("PK\u{3}\u{4}\n{by chance"), &["save the sheet as CSV"]);
    assert_lines_contain(
        &read_with_defaults(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\nx\0y\n{by chance".to_vec()),
        &["this is not text"],
    );
    assert_lines_contain(
        &read_with_defaults(format!("\0\0\0\n{}\n", create_event("a"))),
        &["line 1: invalid_json", "a 2026"],
    );
    assert_lines_contain(&read_with_defaults("name,age\nAda,36\n"), &["neither JSON nor a table"]);
    assert_lines_contain(&read_with_defaults(" \n"), &[]);
}
