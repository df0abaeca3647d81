//! Code shared by the test modules: environments, servers, clients, fixtures and polling.

mod amounts;
mod environment;
mod events;
mod html;
mod http;
pub mod kafka;
mod memory;
mod queries;
mod server;
mod signal;
mod statements;
mod telemetry;
mod wait;

pub use amounts::{parse_amount, sum_column};
pub use environment::{ADMIN_KEY, CATALOG_TOML, TestEnv};
pub use events::{
    OCTOBER_QUERY, REFERENCE_COST, build_advisor_usage, build_chat_usage, build_event, build_event_with_cost,
    encode_json_lines, generate_conflicting_events, merge_fields,
};
pub use html::HtmlPage;
pub use http::HttpClient;
pub use memory::{
    MIB, build_expanding_events, cap_memory, read_anonymous_rss_bytes, read_peak_rss_bytes, set_resource_limit,
};
pub use queries::{YEAR_QUERY, count_account_requests, list_all_requests, list_rows};
pub use server::TestServer;
pub use signal::send_signal;
pub use statements::{CLOSE_PATH, close_month, verify_statement};
pub use telemetry::{
    PROMPT_TEXT, build_chat_span, build_litellm_payload, build_span, build_trace_export, send_spans, with_attribute,
};
pub use wait::{poll_until, wait_until};
