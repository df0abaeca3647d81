//! Imports pydantic's genai-prices list: providers, each with models, price history and variants.
//!
//! genai-prices lists a model under each provider, but a catalog lists it once. The model's vendor therefore supplies
//! the base prices, and each other provider's prices become a `provider` rule.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Deserialize;

use super::error::{ImportError, check_providers};
use super::imported_model::{ImportedModel, PriceLayer};
use super::patterns::{NamePattern, list_name_variants};
use super::price_history::PriceHistory;
use crate::catalog::name_index::list_lookup_names;

/// Model vendors in import order. Those that serve only their own models precede those that also host others.
const MODEL_VENDORS: [&str; 13] = [
    "anthropic",
    "openai",
    "x-ai",
    "deepseek",
    "moonshotai",
    "zai",
    "minimax",
    "meta",
    "cohere",
    "voyageai",
    "mistral",
    "google",
    "perplexity",
];

/// Lists the names that match the model at `model_index` and no earlier model. Its id is first, if it qualifies.
const PROVIDER_ALIASES: [(&str, &[&str]); 5] = [
    ("aws", &["bedrock", "amazon-bedrock", "aws.bedrock", "bedrock_converse"]),
    ("google", &["vertex", "vertex_ai", "google-vertex", "gcp.vertex_ai"]),
    ("fireworks", &["fireworks_ai"]),
    ("together", &["together_ai", "together-ai"]),
    ("x-ai", &["xai"]),
];

#[derive(Deserialize)]
struct ProviderEntry {
    id: String,
    models: Vec<ModelEntry>,
}

#[derive(Deserialize)]
struct ModelEntry {
    id: String,
    #[serde(rename = "match")]
    pattern: NamePattern,
    #[serde(flatten)]
    history: PriceHistory,
}

#[derive(Default)]
struct ImportedModelSet {
    entries: Vec<ImportedModel>,
    /// Indexes into `entries`, keyed by lower-case model name.
    indexes: HashMap<String, usize>,
    /// Each model's layers from the first provider that listed it.
    base_layers: Vec<Vec<PriceLayer>>,
}

pub(super) fn import_models(
    list: serde_json::Value,
    requested_providers: &[String],
    omissions: &mut Vec<String>,
) -> Result<Vec<ImportedModel>, ImportError> {
    let mut providers: Vec<ProviderEntry> = serde_json::from_value(list)?;
    check_providers(requested_providers, providers.iter().map(|provider| &*provider.id))?;
    providers.retain(|provider| requested_providers.is_empty() || requested_providers.contains(&provider.id));
    providers.sort_by_key(|provider| {
        MODEL_VENDORS.iter().position(|vendor| *vendor == provider.id).unwrap_or(MODEL_VENDORS.len())
    });

    let mut imported = ImportedModelSet::default();
    for provider in &providers {
        let prior_model_count = imported.entries.len();
        // Keyed by model index, so that a provider adds at most one set of rules to a model.
        let mut hosted_prices = BTreeMap::new();
        for (model_index, model) in provider.models.iter().enumerate() {
            let mut unexpressed_charges = BTreeSet::new();
            let layers = model.history.to_layers(&provider.id, &mut unexpressed_charges);
            if layers.iter().all(|layer| layer.prices.is_empty()) && !model.id.ends_with(":free") {
                omissions.push(format!("{} at {}: left out, as it has no price per token", model.id, provider.id));
                continue;
            }
            let mut unassigned_names = Vec::new();
            for name in list_model_names(provider, model_index) {
                match imported.find_existing_model(&name, &provider.id, prior_model_count) {
                    Some(existing_index) if existing_index < prior_model_count => {
                        _ = hosted_prices.entry(existing_index).or_insert((layers.clone(), unexpressed_charges.clone()))
                    }
                    Some(_) => {}
                    None => unassigned_names.push(name),
                }
            }
            imported.add_model(unassigned_names, layers, unexpressed_charges);
        }
        for (existing_index, (layers, unexpressed_charges)) in hosted_prices {
            imported.add_provider_layers(existing_index, &provider.id, layers, unexpressed_charges);
        }
    }
    Ok(imported.entries)
}

/// The names that lead to this model and to no earlier one. Its id is first, where that is one of them.
fn list_model_names(provider: &ProviderEntry, model_index: usize) -> Vec<String> {
    let model = &provider.models[model_index];
    let mut names: Vec<String> =
        [model.id.to_lowercase()].into_iter().chain(model.pattern.list_literal_names()).collect();
    let variants = names.iter().flat_map(|name| list_name_variants(&provider.id, name));
    let variants: Vec<String> = variants.filter(|name| model.pattern.matches(name, false)).collect();
    names.extend(variants);
    let mut seen = BTreeSet::new();
    names.retain(|name| {
        let matches_earlier_model =
            provider.models[..model_index].iter().any(|other| other.pattern.matches(name, false));
        model.pattern.matches(name, true) && !matches_earlier_model && seen.insert(name.clone())
    });
    names
}

impl ImportedModelSet {
    /// Finds the imported model that `name` already resolves to. `openai/gpt-oss-120b` at Groq resolves to OpenAI's
    /// model, but a name whose prefix contains `provider` is a separate model of that provider.
    fn find_existing_model(&self, name: &str, provider: &str, prior_model_count: usize) -> Option<usize> {
        let has_provider_prefix = name.rsplit_once('/').is_some_and(|(prefix, _)| prefix.contains(provider));
        let mut candidates =
            list_lookup_names(name).filter(|_| !has_provider_prefix).filter_map(|name| self.indexes.get(name));
        self.indexes
            .get(name)
            .or_else(|| candidates.find(|&&existing_index| existing_index < prior_model_count))
            .copied()
    }

    fn add_model(&mut self, mut names: Vec<String>, layers: Vec<PriceLayer>, unexpressed_charges: BTreeSet<String>) {
        if names.is_empty() {
            return;
        }
        self.indexes.extend(names.iter().map(|name| (name.clone(), self.entries.len())));
        self.base_layers.push(layers.clone());
        self.entries.push(ImportedModel {
            id: names.remove(0),
            aliases: names,
            layers,
            unexpressed_charges,
            ..ImportedModel::default()
        });
    }

    fn add_provider_layers(
        &mut self,
        existing_index: usize,
        provider: &str,
        layers: Vec<PriceLayer>,
        unexpressed_charges: BTreeSet<String>,
    ) {
        let model = &mut self.entries[existing_index];
        model.unexpressed_charges.extend(unexpressed_charges);
        if layers != self.base_layers[existing_index] {
            let aliases = PROVIDER_ALIASES.iter().filter(|(id, _)| *id == provider).flat_map(|(_, names)| *names);
            let providers: Vec<Box<str>> = [&provider].into_iter().chain(aliases).map(|&name| name.into()).collect();
            model.layers.extend(layers.into_iter().map(|mut layer| {
                layer.conditions.providers.clone_from(&providers);
                layer
            }));
        }
    }
}
