//! Closes months and verifies their statements.

use serde_json::{Value, json};

use super::amounts::{parse_amount, sum_column};
use super::http::HttpClient;

pub const CLOSE_PATH: &str = "/api/v1/statements/close";

/// Closes `month`, which must succeed, and returns its statement summaries.
pub fn close_month(client: &HttpClient, month: &str) -> Vec<Value> {
    client.post(CLOSE_PATH, &json!({"month": month})).expect_success().parse_json()["data"].as_array().unwrap().clone()
}

/// Asserts that a statement, its lines and its requests have equal totals, and returns the three response bodies.
pub fn verify_statement(client: &HttpClient, summary: &Value) -> [String; 3] {
    let id = summary["id"].as_str().unwrap();
    let paths = ["statements/ID", "statements/ID/lines.csv", "export/requests.csv?statement=ID"]
        .map(|path| format!("/api/v1/{}", path.replace("ID", id)));
    let (exact, total, lines) =
        (parse_amount(&summary["exact_total"]), parse_amount(&summary["total"]), client.get_csv(&paths[1]));
    assert_eq!(total, exact.round_dp(2));
    assert_eq!((sum_column(&lines, "amount"), sum_column(&lines, "exact_amount")), (total, exact));
    let requests = client.get_csv(&paths[2]);
    assert_eq!(sum_column(&requests, "cost"), exact);
    assert_eq!(sum_column(&requests, "total_tokens"), sum_column(&lines, "quantity"));
    paths.map(|path| client.get(&path).expect_success().text)
}
