//! Rate card lookup through bounded caches of model names and cards. A cache hit does not allocate.

use std::sync::Arc;

use foldhash::HashMap;

use crate::catalog::RateCardKey;
use crate::{Catalog, PricingTerms, RateCard};

/// Senders control model names, so each cache is bounded and is cleared when it is full.
const MAX_CACHED_NAMES: usize = 16_384;
const MAX_CACHED_CARDS: usize = 8_192;

pub struct Pricer {
    catalog: Arc<Catalog>,
    model_indexes: HashMap<Box<str>, Option<usize>>,
    card_indexes: HashMap<RateCardKey, usize>,
    cards: Vec<Arc<RateCard>>,
    /// Reused between lookups to avoid allocation.
    card_key: RateCardKey,
}

impl Pricer {
    pub fn new(catalog: Arc<Catalog>) -> Pricer {
        Pricer {
            catalog,
            model_indexes: HashMap::default(),
            card_indexes: HashMap::default(),
            cards: Vec::new(),
            card_key: RateCardKey::default(),
        }
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Returns `None` if the catalog lacks the model, or an exchange rate that the plan needs.
    pub fn find_rate_card(&mut self, terms: &PricingTerms<'_>) -> Option<&Arc<RateCard>> {
        let model_index = self.find_model_index(terms.model)?;
        self.catalog.fill_card_key(model_index, terms, &mut self.card_key)?;
        let index = match self.card_indexes.get(&self.card_key) {
            Some(&index) => index,
            None => self.cache_new_card(),
        };
        self.cards.get(index)
    }

    fn find_model_index(&mut self, name: &str) -> Option<usize> {
        if let Some(&model_index) = self.model_indexes.get(name) {
            return model_index;
        }
        if self.model_indexes.len() == MAX_CACHED_NAMES {
            self.model_indexes.clear();
        }
        let model_index = self.catalog.find_model_index(name);
        self.model_indexes.insert(name.into(), model_index);
        model_index
    }

    #[cold]
    fn cache_new_card(&mut self) -> usize {
        if self.cards.len() == MAX_CACHED_CARDS {
            self.cards.clear();
            self.card_indexes.clear();
        }
        self.card_indexes.insert(self.card_key.clone(), self.cards.len());
        self.cards.push(Arc::new(self.catalog.build_rate_card(&self.card_key)));
        self.cards.len() - 1
    }
}
