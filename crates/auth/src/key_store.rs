//! The service that creates, authenticates and revokes API keys, sessions and sign-in links.

use std::slice;
use std::time::Duration;

use backon::Retryable;
use meterbook_schema::format_instant;
use meterbook_storage::{RETRY_POLICY, ServiceError, Store, StoreError, validate_name};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use crate::credential::{Credential, KEY_KIND, LINK_KIND, SESSION_KIND};
use crate::grant::{Grant, Role};
use crate::key::{ApiKey, CreatedKey, KeyCheck};
use crate::link::{ActiveLink, NewLink};
use crate::repository::CredentialRepository;
use crate::scope::Scope;
use crate::secret::hash_secret;
use crate::session::NewSession;

/// How long a sign-out waits for ClickHouse before the revocation continues in the background.
const SIGN_OUT_TIMEOUT: Duration = Duration::from_secs(2);
/// Signing out needs no authentication, so the number of background revocations is bounded.
static REVOCATION_PERMITS: Semaphore = Semaphore::const_new(256);

/// Creates, authenticates and revokes API keys, sessions and sign-in links. Clones share one cache.
#[derive(Clone)]
pub struct KeyStore {
    credentials: CredentialRepository,
}

impl KeyStore {
    pub fn new(store: &Store) -> Self {
        Self { credentials: CredentialRepository::new(store) }
    }

    pub async fn create_key(&self, name: &str, role: Role, scope: Scope) -> Result<CreatedKey, ServiceError> {
        if role == Role::Admin {
            return Err(ServiceError::invalid_value("role", "admin", "ingest or read; there is one admin key"));
        }
        validate_name("name", name, 0)?;
        scope.account().map(|account| validate_name("account", account, 1)).transpose()?;
        let key = Grant::generate_secret(role.as_str());
        let mut row = Credential::new(KEY_KIND, &key, &Grant { role, scope, key_hash: String::new() }, None);
        row.name = name.into();
        self.credentials.write_rows(slice::from_ref(&row)).await?;
        Ok(CreatedKey { details: row.into(), key })
    }

    pub async fn list_keys(&self) -> Result<Vec<ApiKey>, ServiceError> {
        Ok(self.credentials.fetch_keys().await?.into_iter().map(ApiKey::from).collect())
    }

    pub async fn revoke_key(&self, id: &str) -> Result<ApiKey, ServiceError> {
        let row = self.credentials.fetch_by_column("id", id).await?.filter(|row| row.kind == KEY_KIND);
        let row = row.ok_or_else(|| ServiceError::NotFound(format!("no key has the id {id:?}")))?.into_revoked();
        self.credentials.write_rows(slice::from_ref(&row)).await?;
        Ok(row.into())
    }

    /// Resumes every suspended key, and returns those keys. A concurrent revocation takes precedence.
    pub async fn resume_keys(&self) -> Result<Vec<ApiKey>, ServiceError> {
        let mut rows = self.credentials.fetch_suspended_keys().await?;
        rows.iter_mut().for_each(|row| row.suspended = false);
        self.credentials.write_rows(&rows).await?;
        Ok(rows.into_iter().map(ApiKey::from).collect())
    }

    pub async fn authenticate_key(&self, secret: &str, admin: &Grant) -> Result<KeyCheck, ServiceError> {
        let hash = hash_secret(secret);
        if bool::from(hash.as_bytes().ct_eq(admin.key_hash.as_bytes())) {
            return Ok(KeyCheck::Valid(admin.clone()));
        }
        Ok(match self.credentials.find_by_hash(&hash, KEY_KIND).await? {
            Some(row) if row.is_valid() => KeyCheck::Valid(row.to_grant()),
            Some(row) if row.suspended => KeyCheck::Suspended,
            _ => KeyCheck::Invalid,
        })
    }

    pub async fn create_session(&self, grant: &Grant) -> Result<NewSession, ServiceError> {
        let session = NewSession::new(Grant::generate_secret(SESSION_KIND));
        let row = Credential::new(SESSION_KIND, &session.secret, grant, Some(session.lifetime));
        self.credentials.write_rows(&[row]).await?;
        Ok(session)
    }

    pub async fn authenticate_session(&self, secret: &str, admin: &Grant) -> Result<Option<Grant>, ServiceError> {
        Ok(self.credentials.find_valid_derived(secret, SESSION_KIND, admin).await?.map(|row| row.to_grant()))
    }

    /// Revokes a session. While ClickHouse is unavailable, it returns after [`SIGN_OUT_TIMEOUT`] and a background task
    /// keeps retrying.
    pub async fn end_session(&self, secret: &str) {
        let (key_store, hash) = (self.clone(), hash_secret(secret));
        let revocation = async move {
            let result = (|| key_store.revoke_session(&hash))
                .retry(RETRY_POLICY)
                .when(|error| matches!(error, StoreError::Unavailable(_)))
                .await;
            if let Err(error) = result {
                tracing::warn!(%error, "revoking a signed-out session failed");
            }
        };
        if let Ok(permit) = REVOCATION_PERMITS.try_acquire() {
            let task = tokio::spawn(async move {
                revocation.await;
                drop(permit);
            });
            let _ = tokio::time::timeout(SIGN_OUT_TIMEOUT, task).await;
        } else if tokio::time::timeout(SIGN_OUT_TIMEOUT, revocation).await.is_err() {
            tracing::warn!("a signed-out session was not revoked: too many revocations are waiting for ClickHouse");
        }
    }

    async fn revoke_session(&self, hash: &str) -> Result<(), StoreError> {
        let Some(row) = self.credentials.find_valid_by_hash(hash, SESSION_KIND).await? else { return Ok(()) };
        self.credentials.write_rows(&[row.into_revoked()]).await
    }

    pub async fn create_link(&self, grant: &Grant, lifetime: Duration) -> Result<NewLink, ServiceError> {
        let token = Grant::generate_secret(LINK_KIND);
        let row = Credential::new(LINK_KIND, &token, grant, Some(lifetime));
        self.credentials.write_rows(slice::from_ref(&row)).await?;
        Ok(NewLink { id: row.id, token, expires_at: format_instant(row.expires_ms) })
    }

    /// Returns the grant of an unused link, without redeeming it.
    pub async fn check_link(&self, token: &str, admin: &Grant) -> Result<Option<Grant>, ServiceError> {
        Ok(self.credentials.find_valid_derived(token, LINK_KIND, admin).await?.map(|row| row.to_grant()))
    }

    /// Exchanges a link for a session. Across all processes, only the first `nonce` succeeds. Repeating the call with
    /// that `nonce`, as a double click does, returns the same session.
    pub async fn redeem_link(
        &self,
        token: &str,
        nonce: &str,
        admin: &Grant,
    ) -> Result<Option<NewSession>, ServiceError> {
        let secret = format!("mb_{SESSION_KIND}_{}", hash_secret(&format!("{}:{nonce}", hex::encode(token))));
        if let Some(link) = self.credentials.find_valid_derived(token, LINK_KIND, admin).await? {
            // A client that disconnects must not release the lock while the insert is in flight.
            let redemption = tokio::spawn(self.clone().replace_link_with_session(link.hash, secret.clone()));
            redemption.await.map_err(|error| StoreError::Fatal(format!("redeeming a link failed: {error}")))??;
        }
        Ok(self.authenticate_session(&secret, admin).await?.map(|grant| NewSession::for_link(secret, &grant)))
    }

    async fn replace_link_with_session(self, link_hash: String, secret: String) -> Result<(), StoreError> {
        self.credentials
            .run_with_link_lock(async |_| {
                let link = self.credentials.fetch_by_column("hash", &link_hash).await?;
                let Some(link) = link.filter(Credential::is_valid) else { return Ok(()) };
                let grant = link.to_grant();
                let NewSession { secret, lifetime } = NewSession::for_link(secret, &grant);
                let mut session = Credential::new(SESSION_KIND, &secret, &grant, Some(lifetime));
                (session.id, session.created_ms) = (link.id.clone(), link.created_ms);
                self.credentials.write_rows(&[link.into_revoked(), session]).await
            })
            .await
    }

    /// Lists active links, newest first. A `caller` other than the admin gets only the links that its key created.
    pub async fn list_links(
        &self,
        caller: Option<&Grant>,
        limit: Option<usize>,
    ) -> Result<Vec<ActiveLink>, ServiceError> {
        Ok(self.credentials.fetch_active_links(caller, limit).await?.into_iter().map(ActiveLink::from).collect())
    }

    /// Revokes a link and its session. A `caller` other than the admin can revoke only the links that its key created.
    pub async fn revoke_link(&self, caller: Option<&Grant>, id: &str) -> Result<(), ServiceError> {
        self.credentials
            .run_with_link_lock(async |_| {
                let rows = self.credentials.fetch_link_rows(caller, id).await?;
                if rows.is_empty() {
                    return Err(ServiceError::NotFound(format!("no sign-in link has the id {id:?}")));
                }
                let revoked_rows: Vec<Credential> = rows.into_iter().map(Credential::into_revoked).collect();
                Ok(self.credentials.write_rows(&revoked_rows).await?)
            })
            .await
    }
}
