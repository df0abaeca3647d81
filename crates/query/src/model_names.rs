//! The model names that a caller sees. Only this module determines them, for Rust and for SQL.
//!
//! An operator sees catalog ids. A customer sees public names: an id from the operator's catalog file is unchanged, any
//! other id loses the parts that identify its host, and a name that has no price is [`UNPRICED_MODEL`].

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;
use meterbook_auth::Scope;
use meterbook_pricing::{Catalog, ModelPrices, PriceSource, RateCard, RateCardFields};
use meterbook_storage::{ServiceError, Sql, Store, StoreError};
use regex_lite::Regex;

const UNPRICED_MODEL: &str = "Unpriced model";

/// Patterns and their literal replacements, applied once each and in order. ClickHouse's RE2 reads the same syntax.
const HOST_PATTERNS: [(&str, &str); 4] = [
    // A path: `accounts/fireworks/models/`, `cerebras/`.
    ("^.*/", ""),
    // Bedrock's region and vendor: `global.anthropic.`. DeepSeek's models have no family name without the vendor.
    ("^([a-z-]+[.])*deepseek[.]", "deepseek-"),
    ("^([a-z-]+[.])+", ""),
    // Bedrock's version, Vertex's suffix, and Groq's name in its fine-tuned models.
    ("-v?[0-9]+:[0-9]+$|-maas$|-groq", ""),
];

/// The ids that only a catalog file has priced. Rate cards are never deleted, so this covers ids removed from the
/// catalog. It is an allowlist, so the host is also stripped from a row whose card is stored during a query.
const OPERATOR_IDS_QUERY: &str = "SELECT JSONExtractString(card, 'model') AS operator_id FROM rate_cards \
                                  GROUP BY operator_id HAVING min(JSONExtractString(card, 'source') = 'file')";

/// Maps catalog ids to the names that one caller sees.
pub enum ModelNames<'a> {
    /// For an operator.
    Unchanged,
    /// For a customer's stored rows, with the result of [`OPERATOR_IDS_QUERY`].
    Stored(HashSet<String>),
    /// For a customer's prices, quotes and holds, whose rate cards are not stored.
    Current(&'a Catalog),
}

impl<'a> ModelNames<'a> {
    pub fn from_catalog(scope: &Scope, catalog: &'a Catalog) -> Self {
        if scope.is_customer() { Self::Current(catalog) } else { Self::Unchanged }
    }

    /// `has_rate_card` is false where `model` is a name as sent, and not a catalog id.
    pub fn get_name<'m>(&self, model: &'m str, has_rate_card: bool) -> Cow<'m, str> {
        match self {
            Self::Unchanged => model.into(),
            _ if !has_rate_card => UNPRICED_MODEL.into(),
            Self::Stored(operator_ids) if operator_ids.contains(model) => model.into(),
            Self::Current(catalog) if catalog.get_source(model) == Some(PriceSource::File) => model.into(),
            _ => strip_host(model).into(),
        }
    }
}

/// `card` as a customer sees it, under the public name `model`.
pub(crate) fn redact_rate_card(card: &RateCard, model: &str) -> RateCard {
    RateCard::from(RateCardFields { model: model.to_owned(), ..RateCardFields::clone(card) }).for_customer()
}

/// A customer's price list, each entry with its catalog id. There is one entry for each public name: the model that
/// the catalog matches to that name, or else the first that has it. Aliases are names as sent, so none is listed.
pub(crate) fn list_public_prices(catalog: &Catalog, account: &str, at_ms: i64) -> Vec<(String, ModelPrices)> {
    let (names, mut listed_names) = (ModelNames::Current(catalog), HashSet::default());
    let entries = catalog.list_prices(Some(account), at_ms).into_iter().filter_map(|prices| {
        let name = names.get_name(&prices.id, true).into_owned();
        let is_listed =
            catalog.resolve_model_id(&name).is_none_or(|id| id == prices.id) && listed_names.insert(name.clone());
        is_listed.then(|| {
            let card = redact_rate_card(&prices.card, &name);
            let public = ModelPrices { id: name, aliases: Vec::new(), card, ..prices.for_customer() };
            (prices.id, public)
        })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_cached_key(|(_, prices)| prices.id.to_lowercase());
    entries
}

fn strip_host(id: &str) -> String {
    static REGEXES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        HOST_PATTERNS.map(|(pattern, replacement)| (Regex::new(pattern).expect("a constant pattern"), replacement))
    });
    REGEXES.iter().fold(id.to_owned(), |name, (regex, replacement)| regex.replace(&name, *replacement).into_owned())
}

pub async fn load_model_names(store: &Store, scope: &Scope) -> Result<ModelNames<'static>, StoreError> {
    if !scope.is_customer() {
        return Ok(ModelNames::Unchanged);
    }
    Ok(ModelNames::Stored(store.fetch_all::<String>(OPERATOR_IDS_QUERY).await?.into_iter().collect()))
}

/// Returns the prices for `account`, or for the scope's own account, redacted for a customer.
pub fn list_visible_prices(
    scope: &Scope,
    catalog: &Catalog,
    account: Option<&str>,
    at_ms: i64,
) -> Result<Vec<ModelPrices>, ServiceError> {
    account.iter().try_for_each(|account| scope.require_account(account))?;
    Ok(match scope {
        Scope::AllAccounts => catalog.list_prices(account, at_ms),
        Scope::Account(own) => list_public_prices(catalog, own, at_ms).into_iter().map(|(_, prices)| prices).collect(),
    })
}

/// [`ModelNames::get_name`] as an expression on `requests` or `rollups`, where only priced rows have a currency.
pub(crate) fn build_model_expression(scope: &Scope, sql: &mut Sql) -> String {
    if !scope.is_customer() {
        return "model".into();
    }
    format!("if(currency = '', {}, {})", sql.bind_string(UNPRICED_MODEL), build_priced_model_expression(scope, sql))
}

/// [`build_model_expression`] for rows that all have a rate card. It reads only the column `model`.
pub(crate) fn build_priced_model_expression(scope: &Scope, sql: &mut Sql) -> String {
    if !scope.is_customer() {
        return "model".into();
    }
    let stripped = HOST_PATTERNS.iter().fold("model".to_owned(), |name, (pattern, replacement)| {
        format!("replaceRegexpOne({name}, {}, {})", sql.bind_string(pattern), sql.bind_string(replacement))
    });
    format!("if(model IN ({OPERATOR_IDS_QUERY}), model, {stripped})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strip_host_removes_paths_regions_and_host_suffixes() {
        for (id, expected) in [
            ("accounts/fireworks/models/kimi-k3", "kimi-k3"),
            ("cerebras/gpt-oss-120b", "gpt-oss-120b"),
            ("global.anthropic.claude-opus-4-6-v1:0", "claude-opus-4-6"),
            ("openai.gpt-oss-120b-1:0", "gpt-oss-120b"),
            ("us.moonshotai.kimi-k3.1", "kimi-k3.1"),
            ("deepseek.r1-v1:0", "deepseek-r1"),
            ("zai-org/glm-5.2-maas", "glm-5.2"),
            ("llama3-groq-8b-8192-tool-use-preview", "llama3-8b-8192-tool-use-preview"),
            ("gpt-4.1", "gpt-4.1"),
            ("llama3.1-8b", "llama3.1-8b"),
            ("claude-v1", "claude-v1"),
        ] {
            assert_eq!(strip_host(id), expected);
        }
    }

    #[test]
    fn public_name_of_every_bundled_id_has_no_host() {
        let fragments =
            ["/", "fireworks", "cerebras", "groq", "together", "azure", "bedrock", "amazon", "maas", "global.", ":0"];
        for prices in Catalog::bundled().list_prices(None, 1_800_000_000_000) {
            let name = strip_host(&prices.id);
            assert!(!name.is_empty() && !fragments.iter().any(|fragment| name.contains(fragment)), "{name}");
        }
    }
}
