//! Converts third-party price lists to a catalog, and reports what could not be converted.

mod cache_minimums;
mod error;
mod genai_prices;
mod imported_model;
mod litellm;
mod patterns;
mod price_history;

use serde_json::Value;

pub use self::error::ImportError;
use super::Catalog;

#[derive(Debug, Clone)]
pub struct ImportedCatalog {
    /// The text of a valid catalog.
    pub toml: String,
    pub models: usize,
    /// One message per omitted model or charge. Each names its model.
    pub omissions: Vec<String>,
}

/// Converts the JSON of genai-prices or LiteLLM, detecting which. A non-empty `providers` filters the result.
pub fn import_prices(json: &str, providers: &[String]) -> Result<ImportedCatalog, ImportError> {
    let mut omissions = Vec::new();
    let models = match serde_json::from_str(json.trim_start_matches('\u{feff}'))? {
        Value::Object(entries) if !entries.get("providers").is_some_and(Value::is_array) => {
            litellm::import_models(&entries, providers, &mut omissions)?
        }
        Value::Object(mut wrapped) => {
            genai_prices::import_models(wrapped["providers"].take(), providers, &mut omissions)?
        }
        list => genai_prices::import_models(list, providers, &mut omissions)?,
    };
    if models.is_empty() {
        return Err(ImportError::NoModels);
    }
    let mut toml = "currency = \"USD\"\n".to_owned();
    for model in &models {
        toml.push_str(&model.to_toml());
        omissions
            .extend(model.unexpressed_charges.iter().map(|charge| format!("{}: cannot express {charge}", model.id)));
    }
    if let Err(error) = Catalog::parse(&toml) {
        let id_line = toml.lines().take(error.line).filter(|line| line.starts_with("id = ")).last();
        return Err(ImportError::Invalid(format!(
            "{} (the model with {})",
            error.message,
            id_line.unwrap_or_default()
        )));
    }
    Ok(ImportedCatalog { toml, models: models.len(), omissions })
}
