//! The price catalog: models and their rules, plans, and exchange rates. It is validated on load and immutable.

mod conditions;
mod import;
mod instant;
mod models;
mod name_index;
mod plans;
mod price_list;
mod rate_card_key;
mod table_reader;

use std::sync::{Arc, LazyLock};

pub(crate) use self::conditions::has_provider_condition;
pub use self::import::{ImportError, ImportedCatalog, import_prices};
pub use self::models::CacheHints;
use self::models::Model;
use self::name_index::ModelNameIndex;
use self::plans::PlanSet;
pub use self::price_list::{ModelPrices, RulePrices};
pub(crate) use self::rate_card_key::RateCardKey;
pub use self::table_reader::CatalogError;
use self::table_reader::TableReader;
use crate::{Currency, PriceSource};

const BUNDLED_TOML: &str = include_str!("../../bundled.toml");

/// A validated set of models and plans. The default catalog is empty and prices nothing.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// The TOML text of the catalog file.
    source_text: Arc<str>,
    /// The file's models come before the bundled ones.
    models: Vec<Model>,
    /// One index per price source, in lookup order.
    names: Vec<ModelNameIndex>,
    plans: PlanSet,
}

impl Catalog {
    pub const BUNDLED_ID: u64 = 0;

    /// Returns the built-in catalog of public list prices.
    pub fn bundled() -> Catalog {
        static PARSED: LazyLock<Catalog> = LazyLock::new(|| {
            Catalog::from_toml(BUNDLED_TOML, PriceSource::Bundle).expect("tests validate the bundled catalog")
        });
        PARSED.clone()
    }

    pub fn parse(toml: &str) -> Result<Catalog, CatalogError> {
        let catalog = Catalog::from_toml(toml.strip_prefix('\u{feff}').unwrap_or(toml), PriceSource::File)?;
        Ok(Catalog { source_text: toml.into(), ..catalog })
    }

    /// The TOML text passed to [`Catalog::parse`]. Empty for the bundled catalog.
    pub fn source_text(&self) -> &str {
        &self.source_text
    }

    /// A hash of the source text, or [`Catalog::BUNDLED_ID`].
    pub fn id(&self) -> u64 {
        let is_bundled = self.source_text.is_empty() && !self.models.is_empty();
        if is_bundled { Catalog::BUNDLED_ID } else { xxhash_rust::xxh3::xxh3_64(self.source_text.as_bytes()).max(1) }
    }

    fn from_toml(toml: &str, source: PriceSource) -> Result<Catalog, CatalogError> {
        // A failed export leaves an empty file, and an editor may briefly truncate the file while saving it.
        if toml.trim().is_empty() {
            return Err(CatalogError { line: 1, message: "the catalog is empty".to_owned() });
        }
        let document = table_reader::parse_document(toml)?;
        let mut root = TableReader::from_document(toml, &document);
        let currency = root.read_parsed("currency")?.unwrap_or(Currency::USD);
        let includes_bundled = root.read_bool("bundled")?;
        let (models, plans, exchange_rates) =
            (root.read_tables("models")?, root.read_tables("plans")?, root.read_tables("exchange_rates")?);
        root.reject_unknown_keys()?;

        let mut catalog = Catalog::default();
        let mut names = ModelNameIndex::default();
        for mut table in models {
            let model = Model::from_table(&mut table, currency, source)?;
            names
                .insert_model(&model, catalog.models.len())
                .map_err(|(key, message)| table.build_error(key, message))?;
            catalog.models.push(model);
        }
        catalog.names.push(names);
        if includes_bundled && source == PriceSource::File {
            let bundled = Catalog::bundled();
            catalog.names.extend(bundled.names.into_iter().map(|names| names.with_index_offset(catalog.models.len())));
            catalog.models.extend(bundled.models);
        }
        catalog.plans =
            PlanSet::from_tables(plans, exchange_rates, &catalog.models, &|name| catalog.find_model_index(name))?;
        Ok(catalog)
    }

    /// Counts the models from `source`, including bundled models that the file overrides.
    pub fn count_models(&self, source: PriceSource) -> usize {
        self.models.iter().filter(|model| model.source == source).count()
    }

    pub fn count_plans(&self) -> usize {
        self.plans.entries.len()
    }

    /// Every currency that a model or a plan bills in.
    pub fn list_currencies(&self) -> std::collections::BTreeSet<Currency> {
        let plan_currencies = self.plans.entries.iter().filter_map(|plan| plan.currency);
        self.models.iter().map(|model| model.currency).chain(plan_currencies).collect()
    }

    pub fn contains_model(&self, model: &str) -> bool {
        self.find_model_index(model).is_some()
    }

    /// Resolves a model name from an event to its catalog id.
    pub fn resolve_model_id(&self, model: &str) -> Option<&str> {
        self.find_model_index(model).map(|index| &*self.models[index].id)
    }

    /// The source of the model whose id is exactly `id`.
    pub fn get_source(&self, id: &str) -> Option<PriceSource> {
        self.find_model_index(id)
            .map(|index| &self.models[index])
            .filter(|model| model.id == id)
            .map(|model| model.source)
    }

    pub fn get_cache_hints(&self, model: &str) -> CacheHints {
        self.find_model_index(model).map_or_default(|index| self.models[index].cache_hints)
    }

    /// A bundled alias of a model that the file overrides resolves to the file's model instead of the bundled one.
    pub(crate) fn find_model_index(&self, model: &str) -> Option<usize> {
        let find_in_sources = |name: &str| self.names.iter().find_map(|names| names.find_index(name));
        find_in_sources(&self.models[find_in_sources(model)?].id)
    }
}
