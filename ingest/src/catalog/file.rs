//! Reads and watches the file that `--prices` names. An invalid file is logged once, and the last valid catalog stays
//! in use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meterbook_pricing::Catalog;
use tokio::sync::watch;

use super::error::CatalogSourceError;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct CatalogFile {
    path: PathBuf,
    pub(super) catalog: Arc<Catalog>,
    pub(super) modified_at: Option<Timestamp>,
}

impl CatalogFile {
    pub(super) fn from_path(path: &Path) -> Result<Self, CatalogSourceError> {
        let catalog = parse_catalog(path, &read_text(path)?)?;
        let modified = std::fs::metadata(path).and_then(|file| file.modified()).ok();
        Ok(Self { path: path.to_owned(), catalog, modified_at: modified.and_then(|time| time.try_into().ok()) })
    }

    pub(super) fn format_absolute_path(&self) -> String {
        std::path::absolute(&self.path).as_ref().unwrap_or(&self.path).display().to_string()
    }

    /// Polls the file on a new thread, and publishes each valid change. It compares content, since editors and mounted
    /// volumes can replace a file without changing its modification time.
    pub(super) fn watch_changes(self) -> watch::Receiver<Arc<Catalog>> {
        let (sender, receiver) = watch::channel(Arc::clone(&self.catalog));
        std::thread::spawn(move || {
            let mut processed_content = Ok(self.catalog.source_text().to_owned());
            let mut previous_content = processed_content.clone();
            while !sender.is_closed() {
                std::thread::sleep(POLL_INTERVAL);
                let content = read_text(&self.path).map_err(|error| error.to_string());
                // A partly written file can be a valid catalog, so two consecutive reads must be equal.
                if content == previous_content && content != processed_content {
                    processed_content = content.clone();
                    match content
                        .clone()
                        .and_then(|text| parse_catalog(&self.path, &text).map_err(|error| error.to_string()))
                    {
                        Ok(catalog) => {
                            // A file that reverts to its last valid content must not replace a catalog that was stored
                            // since.
                            if catalog.id() != sender.borrow().id() {
                                sender.send_replace(catalog);
                            }
                            metrics::gauge!("meterbook_catalog_broken").set(0);
                        }
                        Err(error) => {
                            metrics::gauge!("meterbook_catalog_broken").set(1);
                            tracing::error!(
                                error,
                                "the price catalog is invalid, so the last valid one stays in force"
                            );
                        }
                    }
                }
                previous_content = content;
            }
        });
        receiver
    }
}

fn read_text(path: &Path) -> Result<String, CatalogSourceError> {
    std::fs::read_to_string(path).map_err(|cause| CatalogSourceError::Read { path: path.to_owned(), cause })
}

fn parse_catalog(path: &Path, text: &str) -> Result<Arc<Catalog>, CatalogSourceError> {
    Catalog::parse(text).map(Arc::new).map_err(|cause| CatalogSourceError::Parse { path: path.to_owned(), cause })
}
