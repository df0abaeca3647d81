//! API keys, and the browser sessions and sign-in links that derive from them. Only hashes of secrets are stored.
//!
//! The admin key is not stored: each process is configured with it. A session or link is valid only while its key is.

mod cache;
mod credential;
mod grant;
mod key;
mod key_store;
mod link;
mod repository;
mod scope;
mod secret;
mod session;

pub use grant::{Grant, Role};
pub use key::{ApiKey, CreatedKey, KeyCheck};
pub use key_store::KeyStore;
pub use link::{ActiveLink, NewLink};
pub use scope::Scope;
pub use session::NewSession;
