use std::fmt;

/// The HTTP header that carries [`Endpoint::secret`]. A request without it gets a 404.
pub const SECRET_HEADER: &str = "X-Meterbook-Engine";

/// The HTTP address and secret of a running engine. Both change with every start.
#[derive(Clone, PartialEq, serde::Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub secret: String,
}

impl Endpoint {
    /// Distinguishes a running engine from the stale endpoint file of a crashed one.
    pub(crate) async fn is_listening(&self) -> bool {
        tokio::net::TcpStream::connect(self.url.trim_start_matches("http://")).await.is_ok()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("url", &self.url).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoint_debug_output_omits_secret() {
        let output = format!("{:?}", Endpoint { url: "http://127.0.0.1:1".into(), secret: "test-token".into() });
        assert!(output.contains("127.0.0.1:1") && !output.contains("test-token"), "{output}");
    }
}
