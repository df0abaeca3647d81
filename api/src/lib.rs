//! The JSON and CSV routes, and authentication. Handlers only translate between HTTP and the services in [`AppState`].

mod app;
mod authentication;
mod authorization;
mod body;
mod body_buffer;
mod body_reader;
mod compression;
mod error;
mod openapi;
mod openapi_params;
mod public_url;
mod read_admission;
mod receipt;
mod response;
mod router;
mod routes;
mod sign_in_link;
mod url_params;

pub use app::{AppState, ServerSettings};
pub use authentication::SESSION_COOKIE;
pub use error::ApiError;
pub use openapi::get_openapi_document;
pub use public_url::PublicUrl;
pub use read_admission::ReadAdmission;
pub use router::{build_operations_router, build_router};
