//! Errors from loading a price catalog.

use std::io;
use std::path::PathBuf;

use meterbook_pricing::CatalogError;
use meterbook_schema::format_instant;
use meterbook_storage::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum CatalogSourceError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Parse { path: PathBuf, cause: CatalogError },
    #[error(
        "{file_name} is a price catalog that this store has since replaced, by {successor_name} at {}. Leave --prices \
         out to use the store's catalog. To go back to this one, touch the file, or change a comment in it",
        format_instant(*replaced_at_ms)
    )]
    Superseded { file_name: String, successor_name: String, replaced_at_ms: i64 },
    #[error(transparent)]
    Store(#[from] StoreError),
}
