//! Selects the catalog that a process prices with: the file that `--prices` names, or else the store's current catalog.
//!
//! The bundled list prices apply only to a store that has no catalog, so omitting the option never changes prices.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use meterbook_pricing::{Catalog, PriceSource};
use meterbook_storage::{Store, StoreError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::error::CatalogSourceError;
use super::file::CatalogFile;
use super::store::{CatalogStore, StoredCatalog};
use crate::Pipeline;

const STORE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Where a process gets its catalog: a file, or the store if there is none.
pub struct CatalogSource(Option<CatalogFile>);

impl CatalogSource {
    /// Needs no store, so that an invalid file is reported before any slow start-up step.
    pub fn from_path(path: Option<&Path>) -> Result<Self, CatalogSourceError> {
        Ok(Self(path.map(CatalogFile::from_path).transpose()?))
    }

    pub fn load_without_store(&self) -> Arc<Catalog> {
        self.0.as_ref().map_or_else(|| Arc::new(Catalog::bundled()), |file| Arc::clone(&file.catalog))
    }

    /// Loads the catalog for a command that stores no prices.
    pub async fn load_for_reading(&self, store: &Store) -> Result<Arc<Catalog>, StoreError> {
        match &self.0 {
            Some(file) => Ok(Arc::clone(&file.catalog)),
            None => {
                let catalog_store = CatalogStore::new(store);
                load_current_or_bundled(&catalog_store, catalog_store.list_catalogs().await?.first()).await
            }
        }
    }

    /// Creates a pipeline with a fixed catalog, for a command that stores prices and exits.
    pub async fn create_command_pipeline(&self, store: &Store) -> Result<Pipeline, StoreError> {
        if let Some(file) = &self.0 {
            CatalogStore::new(store).save_catalog(&file.catalog, &file.format_absolute_path(), false).await?;
        }
        Pipeline::with_fixed_catalog(store, self.load_for_reading(store).await?).await
    }

    /// Creates a pipeline for a service. Its catalog tracks the store's current one, which each change of the file
    /// replaces.
    pub async fn create_service_pipeline(
        self,
        store: &Store,
        stop_token: CancellationToken,
    ) -> Result<Pipeline, CatalogSourceError> {
        let catalog_store = CatalogStore::new(store);
        let stored_catalogs = catalog_store.list_catalogs().await?;
        let catalog = match &self.0 {
            Some(file) => Arc::clone(&file.catalog),
            None => load_current_or_bundled(&catalog_store, stored_catalogs.first()).await?,
        };
        let (active_sender, receiver) = watch::channel(Arc::clone(&catalog));
        if let Some(file) = self.0 {
            // A stale copy is indistinguishable from an intended rollback, and a wrong guess would store wrong prices.
            if let Some(current) = find_successor(&file, &stored_catalogs) {
                return Err(CatalogSourceError::Superseded {
                    file_name: file.format_absolute_path(),
                    successor_name: current.name.clone(),
                    replaced_at_ms: current.since_ms,
                });
            }
            // A restart writes nothing, so that it works on a full disk.
            let is_current =
                stored_catalogs.first().is_some_and(|current| current.by_service && current.id == catalog.id());
            if !is_current {
                catalog_store.save_catalog(&catalog, &file.format_absolute_path(), true).await?;
            }
            let since_ms = catalog_store.list_catalogs().await?.first().map_or(0, |current| current.since_ms);
            tokio::spawn(stop_token.run_until_cancelled_owned(sync_with_file(
                catalog_store,
                file,
                since_ms,
                active_sender,
            )));
        } else {
            let name = stored_catalogs.first().map(|current| current.name.clone()).unwrap_or_default();
            if stored_catalogs.first().is_none_or(|current| !current.by_service && has_models(&catalog)) {
                save_service_catalog(&catalog_store, &catalog, &name).await?;
            }
            tokio::spawn(stop_token.run_until_cancelled_owned(sync_with_store(catalog_store, name, active_sender)));
        }
        Ok(Pipeline::open(store, receiver).await?)
    }
}

async fn load_current_or_bundled(
    catalog_store: &CatalogStore,
    current: Option<&StoredCatalog>,
) -> Result<Arc<Catalog>, StoreError> {
    let Some(current) = current else { return Ok(Arc::new(Catalog::bundled())) };
    let catalog = catalog_store.load_catalog(current).await?;
    if !has_models(&catalog) {
        tracing::warn!(
            "the store's price catalog, {current}, has no models. Nothing is priced until a process is given a file with \
             --prices; for list prices, give a file that says bundled = true"
        );
    } else if current.id != Catalog::BUNDLED_ID {
        tracing::info!("pricing with the store's copy of {current}");
    }
    Ok(Arc::new(catalog))
}

fn has_models(catalog: &Catalog) -> bool {
    [PriceSource::File, PriceSource::Bundle].into_iter().any(|source| catalog.count_models(source) > 0)
}

/// Stores the catalog of a service that has no file. It gets a service's precedence, so that no command's file replaces
/// it, unless it has no models.
async fn save_service_catalog(catalog_store: &CatalogStore, catalog: &Catalog, name: &str) -> Result<(), StoreError> {
    catalog_store.save_catalog(catalog, name, has_models(catalog)).await
}

/// Returns the store's current catalog if it replaced `file` and `file` has not been modified since.
fn find_successor<'a>(file: &CatalogFile, stored_catalogs: &'a [StoredCatalog]) -> Option<&'a StoredCatalog> {
    let (current, replaced) = stored_catalogs.split_first()?;
    let is_outdated = replaced.iter().any(|earlier| earlier.by_service && earlier.id == file.catalog.id())
        && file.modified_at.is_none_or(|modified| modified.as_millisecond() < current.since_ms);
    is_outdated.then_some(current)
}

/// Applies the latest change, whether to this file or to another service's, so that all services of a store use the
/// same prices.
async fn sync_with_file(
    catalog_store: CatalogStore,
    file: CatalogFile,
    mut since_ms: i64,
    active_sender: watch::Sender<Arc<Catalog>>,
) {
    let (name, mut file_receiver, mut is_stored) = (file.format_absolute_path(), file.watch_changes(), true);
    loop {
        if let Ok(Ok(())) = tokio::time::timeout(STORE_POLL_INTERVAL, file_receiver.changed()).await {
            let catalog = Arc::clone(&file_receiver.borrow_and_update());
            let (id, previous_id) = (catalog.id(), active_sender.send_replace(catalog).id());
            tracing::info!("the changed price catalog is in force: {name} ({id:016x}) replaces {previous_id:016x}");
            is_stored = false;
        }
        let active = Arc::clone(&active_sender.borrow());
        let sync_attempt = async {
            let stored_catalogs = catalog_store.list_catalogs().await?;
            // A store that was restored from a backup must not roll the active catalog back.
            match stored_catalogs.first().filter(|current| is_stored && current.since_ms >= since_ms) {
                Some(current) => {
                    since_ms = current.since_ms;
                    adopt_stored_catalog(&catalog_store, current, &active_sender).await
                }
                None => {
                    catalog_store.save_catalog(&active, &name, true).await.map(|()| (is_stored, since_ms) = (true, 0))
                }
            }
        };
        log_sync_error(sync_attempt.await);
        metrics::gauge!("meterbook_catalog_outdated")
            .set(u8::from(active_sender.borrow().id() != file_receiver.borrow().id()));
    }
}

async fn sync_with_store(catalog_store: CatalogStore, mut name: String, active_sender: watch::Sender<Arc<Catalog>>) {
    loop {
        tokio::time::sleep(STORE_POLL_INTERVAL).await;
        let sync_attempt = async {
            match catalog_store.list_catalogs().await?.first() {
                Some(current) => adopt_stored_catalog(&catalog_store, current, &active_sender)
                    .await
                    .map(|()| name.clone_from(&current.name)),
                // The store was replaced by one with no catalog, whose next process would default to list prices.
                None => {
                    let active = Arc::clone(&active_sender.borrow());
                    save_service_catalog(&catalog_store, &active, &name).await
                }
            }
        };
        log_sync_error(sync_attempt.await);
    }
}

async fn adopt_stored_catalog(
    catalog_store: &CatalogStore,
    current: &StoredCatalog,
    active_sender: &watch::Sender<Arc<Catalog>>,
) -> Result<(), StoreError> {
    if current.id != active_sender.borrow().id() {
        let previous_id = active_sender.send_replace(Arc::new(catalog_store.load_catalog(current).await?)).id();
        tracing::info!("adopted the store's price catalog: {current} replaces {previous_id:016x}");
    }
    Ok(())
}

fn log_sync_error(sync_attempt: Result<(), StoreError>) {
    match sync_attempt {
        // The writers already log that the store is unavailable.
        Ok(()) | Err(StoreError::Unavailable(_)) => {}
        Err(error) => tracing::warn!(%error, "cannot synchronize with the store's price catalog"),
    }
}
