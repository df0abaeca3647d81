//! Checks that the documentation's examples are correct and its tables are complete.

use meterbook_pricing::{Flags, build_event_schema};
use serde_json::Value;

use crate::support::{FLAT_CATALOG, build_event, build_pricer, contains_expected, parse_first_column, price_event};

const CATALOG_PAGE: &str = include_str!("../../../../docs/catalog.md");
const EVENTS_PAGE: &str = include_str!("../../../../docs/events.md");
const FORMATS_PAGE: &str = include_str!("../../../../docs/formats.md");

/// Prices each JSON example (event fields, then the expected result) with the preceding catalog. Returns the count.
fn run_examples(page: &str) -> usize {
    let (mut pricer, mut example_count) = (build_pricer(FLAT_CATALOG), 0);
    for block in page.split("```").skip(1).step_by(2) {
        if let Some(toml) = block.strip_prefix("toml") {
            pricer = build_pricer(toml);
        } else if let Some(json) = block.strip_prefix("json") {
            let values: Vec<Value> = serde_json::Deserializer::from_str(json).into_iter().map(Result::unwrap).collect();
            for pair in values.chunks(2) {
                let actual = &price_event(&mut pricer, &build_event(pair[0].clone()))[0];
                assert!(contains_expected(actual, &pair[1]), "{} gave {actual}", pair[0]);
                example_count += 1;
            }
        }
    }
    example_count
}

#[test]
fn docs_examples_match_documented_results() {
    assert!(run_examples(CATALOG_PAGE) >= 4 && run_examples(EVENTS_PAGE) >= 2);
}

#[test]
fn docs_list_every_flag_and_format() {
    let listed = parse_first_column(FORMATS_PAGE, "## Flags");
    assert!(Flags::all().names().all(|name| listed.iter().any(|listed| listed == name)));
    let (listed, schema) = (parse_first_column(FORMATS_PAGE, "## Naming the format"), build_event_schema());
    let names = schema["properties"]["format"]["enum"].as_array().unwrap().iter().filter_map(Value::as_str);
    assert_eq!(listed, names.collect::<Vec<_>>());
}
