//! HTTP client for a server under test.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::amounts::parse_amount;
use super::events::encode_json_lines;

#[derive(Clone)]
pub struct HttpClient {
    pub url: String,
    /// Sent with every request.
    headers: Vec<(String, String)>,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl HttpResponse {
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Asserts that the status is 2xx, and returns the response.
    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        self
    }
}

impl HttpClient {
    /// Creates a client that sends no API key and follows no redirects.
    pub fn new(url: &str) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        // The server closes the connection if it refuses a request before reading the body, so pooling is disabled.
        let config = config.max_idle_connections(0);
        Self { url: url.into(), headers: Vec::new(), agent: config.build().into() }
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {key}"))
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(existing_name, _)| existing_name != name);
        client.headers.push((name.into(), value.into()));
        client
    }

    pub fn try_send_request(&self, method: &str, path: &str, body: &[u8]) -> Result<HttpResponse, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = match method {
            "GET" | "DELETE" => self.agent.run(request.body(())?)?,
            _ => self.agent.run(request.body(body)?)?,
        };
        let text =
            String::from_utf8_lossy(&response.body_mut().with_config().limit(u64::MAX).read_to_vec()?).into_owned();
        Ok(HttpResponse { status: response.status().as_u16(), headers: response.headers().clone(), text })
    }

    #[track_caller]
    pub fn send_request(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> HttpResponse {
        self.try_send_request(method, path, body.as_ref()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> HttpResponse {
        self.send_request("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> HttpResponse {
        self.send_request("POST", path, body.to_string())
    }

    /// Sends a GET that must succeed, and parses the body as JSON.
    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        self.get(path).expect_success().parse_json()
    }

    /// Sends a GET that must succeed, and parses the body as CSV rows keyed by column name.
    #[track_caller]
    pub fn get_csv(&self, path: &str) -> Vec<BTreeMap<String, String>> {
        csv::Reader::from_reader(self.get(path).expect_success().text.as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect()
    }

    /// Posts `events`, and asserts that all are accepted.
    #[track_caller]
    pub fn send_events(&self, events: &[Value]) {
        let receipt =
            self.send_request("POST", "/api/v1/events", encode_json_lines(events)).expect_success().parse_json();
        assert_eq!(receipt["accepted"], events.len(), "{receipt}");
    }

    /// Returns the request count and the cost in USD that `/api/v1/spend` reports for `query`.
    #[track_caller]
    pub fn get_total(&self, query: &str) -> (u64, Decimal) {
        let spend = self.get_json(&format!("/api/v1/spend?{query}"));
        let usd_total = spend["totals"].as_array().unwrap().iter().find(|row| row["currency"] == "USD");
        usd_total.map_or((0, Decimal::ZERO), |row| (row["requests"].as_u64().unwrap(), parse_amount(&row["cost"])))
    }

    /// Creates an API key for `account`, or for all accounts if it is `None`, and returns a client that sends it.
    #[track_caller]
    pub fn with_new_key(&self, role: &str, account: Option<&str>) -> Self {
        let request = serde_json::json!({"role": role, "account": account, "all_accounts": account.is_none()});
        self.with_key(self.post("/api/v1/keys", &request).expect_success().parse_json()["key"].as_str().unwrap())
    }
}
