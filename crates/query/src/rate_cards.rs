//! Reads stored rate cards. A card is immutable, so it is cached without expiry.

use std::sync::Arc;

use clickhouse::Row;
use foldhash::HashMap;
use meterbook_pricing::RateCard;
use meterbook_storage::{Store, StoreError, format_integer_array};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A row of `rate_cards`. `card` is JSON.
#[derive(Row, Serialize, Deserialize)]
pub struct RateCardRow {
    pub id: u64,
    pub card: String,
}

/// Loads rate cards by id. Clones share the loaded cards.
#[derive(Clone)]
pub struct RateCardCache {
    store: Store,
    cards: Arc<Mutex<HashMap<u64, Arc<RateCard>>>>,
}

impl RateCardCache {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), cards: Arc::default() }
    }

    /// Returns `None` for the id 0, which marks an unpriced row.
    pub async fn get_rate_card(&self, id: u64) -> Result<Option<Arc<RateCard>>, StoreError> {
        Ok(self.get_rate_cards([id]).await?.remove(&id))
    }

    /// Returns the cards by id, omitting the id 0. Any other id that is not stored is an error.
    pub async fn get_rate_cards(
        &self,
        ids: impl IntoIterator<Item = u64>,
    ) -> Result<HashMap<u64, Arc<RateCard>>, StoreError> {
        let ids: Vec<u64> = ids.into_iter().filter(|id| *id != 0).collect();
        let uncached_ids: Vec<u64> = {
            let cached = self.cards.lock();
            ids.iter().copied().filter(|id| !cached.contains_key(id)).collect()
        };
        if !uncached_ids.is_empty() {
            let sql = format!("SELECT id, card FROM rate_cards WHERE id IN {}", format_integer_array(uncached_ids));
            for row in self.store.fetch_all::<RateCardRow>(sql).await? {
                let card = serde_json::from_str(&row.card).map_err(convert_parse_error)?;
                self.cards.lock().insert(row.id, card);
            }
        }
        let cached = self.cards.lock();
        let find_card = |id| cached.get(&id).map(|card| (id, Arc::clone(card)));
        let create_missing_error = |id| StoreError::Fatal(format!("rate card {id:016x} is missing from the store"));
        ids.into_iter().map(|id| find_card(id).ok_or_else(|| create_missing_error(id))).collect()
    }
}

fn convert_parse_error(error: serde_json::Error) -> StoreError {
    StoreError::Fatal(format!("a rate card cannot be read: {error}"))
}
