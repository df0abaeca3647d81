//! Security headers. The Content-Security-Policy denies by default, so injected text cannot run as script or style.

use std::str::FromStr;

use axum::extract::State;
use axum::http::{HeaderValue, header};
use axum::response::Response;

const CSP_PREFIX: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors";

/// The origins that may embed the pages in a frame. Empty by default.
#[derive(Clone, Debug, Default)]
pub struct FrameAncestors(Vec<String>);

impl FrameAncestors {
    pub(crate) fn allows_any(&self) -> bool {
        !self.0.is_empty()
    }
}

impl FromStr for FrameAncestors {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let parse_origin = |text: &str| {
            let origin = text.trim_end_matches('/');
            let host = origin.strip_prefix("https://").or(origin.strip_prefix("http://")).unwrap_or_default();
            let host = host.strip_prefix("*.").unwrap_or(host);
            if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(&byte)) {
                return Err(format!("{text:?} is not an origin such as https://app.example.com"));
            }
            Ok(origin.to_owned())
        };
        list.split([',', ' ']).filter(|text| !text.is_empty()).map(parse_origin).collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) async fn add_security_headers(State(ancestors): State<FrameAncestors>, mut response: Response) -> Response {
    let ancestors = if ancestors.allows_any() { ancestors.0.join(" ") } else { "'none'".into() };
    let policy = HeaderValue::try_from(format!("{CSP_PREFIX} {ancestors}"));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, policy.expect("the origins were checked to be plain ASCII"));
    // URLs contain account names, and a sign-in link contains its token.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}
