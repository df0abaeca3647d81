//! All-zero usage never hides an estimate, in the same event or in a stored one.

use rust_decimal::Decimal;
use serde_json::json;

use crate::support::{OCTOBER_QUERY, TestServer, build_chat_usage, build_event, merge_fields};

#[test]
fn zero_usage_replaces_a_stored_estimate_only_with_a_higher_revision() {
    let server = TestServer::start();
    let estimate = json!({"usage": null, "estimate": {"input_tokens": 1000}});
    let zeros = json!({"usage": build_chat_usage(0, 0, 0)});
    let failure = json!({"usage": null, "status": 500});
    let estimated_cost = Decimal::new(2, 3);
    let cases = [
        (&estimate, merge_fields(estimate.clone(), zeros.clone()), estimated_cost),
        (&estimate, zeros.clone(), estimated_cost),
        (&zeros, estimate.clone(), estimated_cost),
        (&zeros, json!({"usage": build_chat_usage(1000, 0, 0)}), estimated_cost),
        (&estimate, merge_fields(zeros.clone(), json!({"revision": 1})), Decimal::ZERO),
        (&failure, merge_fields(zeros.clone(), json!({"status": 200})), Decimal::ZERO),
    ];
    for (index, (first, second, expected_cost)) in cases.into_iter().enumerate() {
        for fields in [first.clone(), second] {
            server.send_events(&[build_event(
                &format!("r{index}"),
                merge_fields(fields, json!({"account": format!("a{index}")})),
            )]);
        }
        assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&account=a{index}")), (1, expected_cost), "case {index}");
    }
    assert_eq!(server.get_json("/api/v1/requests/r5")["status"], 200);
}

#[test]
fn imported_csv_row_with_zero_counts_is_priced_on_its_estimate() {
    let server = TestServer::start();
    let csv = "request_id,timestamp,account,model,prompt_tokens,completion_tokens,estimate\n\
               r,2026-10-05T09:30:00Z,acme,example-flat,0,0,\"{\"\"input_tokens\"\":1000}\"\n";
    std::fs::write(server.env.resolve_path("usage.csv"), csv).unwrap();
    server.env.run_command(&["import", "usage.csv"]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, Decimal::new(2, 3)));
}
