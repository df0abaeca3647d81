//! Server-rendered pages. All view state is in the URL, and nothing is loaded from another host.
//!
//! A page is a typed struct and one template that extends `layout.html`. Its handler takes a `PageContext`, queries
//! the services within the user's scope, and returns `render_page`.

mod assets;
mod components;
mod context;
mod cookie;
mod error;
mod format;
mod layout;
mod link;
mod middleware;
mod page_filter;
mod pages;
mod security_headers;
mod url_params;

pub use pages::build_page_router;
pub use security_headers::FrameAncestors;
