//! Reads of the JSON API that several test modules use.

use serde_json::Value;

use super::events::OCTOBER_QUERY;
use super::http::HttpClient;

/// A query string that selects all of 2026.
pub const YEAR_QUERY: &str = "from=2026-01-01&to=2027-01-01";

/// Returns the `data` array of the response to `path`.
pub fn list_rows(client: &HttpClient, path: &str) -> Vec<Value> {
    client.get_json(path)["data"].as_array().unwrap().clone()
}

/// Returns the number of requests of `account` in October 2026.
pub fn count_account_requests(client: &HttpClient, account: &str) -> u64 {
    client.get_total(&format!("{OCTOBER_QUERY}&account={account}")).0
}

/// Returns the rows of every page of `/api/v1/requests`, calling `between_pages` before each page after the first.
pub fn list_all_requests(client: &HttpClient, query: &str, mut between_pages: impl FnMut()) -> Vec<Value> {
    let (mut rows, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = client.get_json(&format!("/api/v1/requests?{query}{cursor}"));
        rows.extend(page["data"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next_cursor"].as_str() else { return rows };
        cursor = format!("&cursor={next}");
        between_pages();
    }
}
