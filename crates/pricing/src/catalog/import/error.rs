//! The errors of a price list import, and validation of its provider filter.

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("it is not the price list of genai-prices or LiteLLM: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("it has no provider {0:?}; its providers are {1}")]
    UnknownProvider(String, String),
    #[error("it has no model with a price per token, in the format of either genai-prices or LiteLLM")]
    NoModels,
    #[error("its prices do not make a valid catalog: {0}")]
    Invalid(String),
}

pub(super) fn check_providers<'k>(
    requested: &[String],
    available: impl Iterator<Item = &'k str>,
) -> Result<(), ImportError> {
    let available: std::collections::BTreeSet<&str> = available.collect();
    match requested.iter().find(|provider| !available.contains(provider.as_str())) {
        Some(unknown) => Err(ImportError::UnknownProvider(unknown.clone(), Vec::from_iter(available).join(", "))),
        None => Ok(()),
    }
}
