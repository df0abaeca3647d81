//! The methods of [`Store`] that act on the whole database: migration, backup and restore.

use crate::error::StoreError;
use crate::store::Store;
use crate::{backup, migrator};

impl Store {
    /// Creates the database if it is missing, applies pending migrations and validates the schema.
    pub async fn migrate(&self) -> Result<(), StoreError> {
        migrator::migrate_database(self).await
    }

    /// Writes a backup to the path `archive`. Returns false if concurrent writes may have made it inconsistent, in
    /// which case the caller must repeat the backup.
    pub async fn create_backup(&self, archive: &str) -> Result<bool, StoreError> {
        backup::create_backup(self, archive).await
    }

    /// Atomically creates the database, which must not exist, from the unpacked `archive`, with its credentials already
    /// suspended. Returns the number of suspended keys.
    pub async fn restore_backup(&self, archive: &str) -> Result<u64, StoreError> {
        backup::restore_backup(self, archive).await
    }

    /// Suspends every key that is not revoked, and revokes every session and sign-in link, in one insert. A restored
    /// database lacks the revocations made after its backup. Returns the number of suspended keys.
    pub async fn suspend_credentials(&self) -> Result<u64, StoreError> {
        backup::suspend_credentials(self).await
    }
}
