//! Static files, embedded in the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use meterbook_api::AppState;

const STATIC_FILES: [(&str, &str, &str); 3] = [
    (
        "/static/style.css",
        "text/css; charset=utf-8",
        concat!(
            include_str!("../static/base.css"),
            include_str!("../static/controls.css"),
            include_str!("../static/figures.css"),
            include_str!("../static/finance.css"),
            include_str!("../static/pages.css")
        ),
    ),
    ("/static/app.js", "text/javascript; charset=utf-8", include_str!("../static/app.js")),
    ("/static/icon.svg", "image/svg+xml", include_str!("../static/icon.svg")),
];

/// A content hash in the asset URLs, so that browsers can cache the files indefinitely.
pub(crate) static ASSET_VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    STATIC_FILES.hash(&mut hasher);
    format!("{:x}", hasher.finish())
});

pub(crate) fn build_asset_router() -> Router<AppState> {
    STATIC_FILES.into_iter().fold(Router::new(), |router, (path, content_type, content)| {
        let headers =
            [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "public, max-age=31536000, immutable")];
        router.route(path, get((headers, content)))
    })
}
