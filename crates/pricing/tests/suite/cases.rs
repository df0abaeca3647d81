//! The reference examples, and regression cases from bugs reported against other products.

use serde_json::Value;

use crate::support::{build_pricer, contains_expected, price_event};

fn assert_cases(cases: &str, catalog: &str) {
    let mut pricer = build_pricer(catalog);
    assert!(cases.lines().count() > 10);
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let actual = &price_event(&mut pricer, &case["event"])[0];
        assert!(
            contains_expected(actual, &case["expect"]),
            "{}: expected {}, got {actual}",
            case["name"],
            case["expect"]
        );
    }
}

#[test]
fn core_cases_match_expected_results() {
    assert_cases(include_str!("../cases/core.jsonl"), include_str!("../cases/core.toml"));
}

#[test]
fn provider_regression_cases_match_expected_results() {
    assert_cases(include_str!("../cases/providers.jsonl"), include_str!("../cases/providers.toml"));
}
