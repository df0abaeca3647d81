//! Loads price catalogs from a file or from the store, and keeps the two synchronized.

mod error;
mod file;
mod store;
mod sync;

pub use error::CatalogSourceError;
pub use store::{CatalogChange, CatalogStore, StoredCatalog};
pub use sync::CatalogSource;
