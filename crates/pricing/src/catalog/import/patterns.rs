//! Expands the name patterns of genai-prices into exact names, because a catalog matches only exact names.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NamePattern {
    Equals(String),
    StartsWith(String),
    EndsWith(String),
    Contains(String),
    Regex(serde::de::IgnoredAny),
    Or(Vec<NamePattern>),
    And(Vec<NamePattern>),
}

impl NamePattern {
    /// `name` must be in lower case. A regular expression is not evaluated, and yields `regex_result`.
    pub(super) fn matches(&self, name: &str, regex_result: bool) -> bool {
        match self {
            NamePattern::Equals(text) => name == text.to_lowercase(),
            NamePattern::StartsWith(text) => name.starts_with(&text.to_lowercase()),
            NamePattern::EndsWith(text) => name.ends_with(&text.to_lowercase()),
            NamePattern::Contains(text) => name.contains(&text.to_lowercase()),
            NamePattern::Regex(_) => regex_result,
            NamePattern::Or(patterns) => patterns.iter().any(|pattern| pattern.matches(name, regex_result)),
            NamePattern::And(patterns) => patterns.iter().all(|pattern| pattern.matches(name, regex_result)),
        }
    }

    /// Lists the pattern's literals that are complete model names, in lower case.
    pub(super) fn list_literal_names(&self) -> Vec<String> {
        let is_complete_name = |text: &str| text.starts_with(|c| c != '/') && text.ends_with(char::is_alphanumeric);
        match self {
            NamePattern::Equals(text) => vec![text.to_lowercase()],
            NamePattern::StartsWith(text) | NamePattern::EndsWith(text) | NamePattern::Contains(text) => {
                is_complete_name(text).then(|| text.to_lowercase()).into_iter().collect()
            }
            NamePattern::Regex(_) => Vec::new(),
            NamePattern::Or(patterns) | NamePattern::And(patterns) => {
                patterns.iter().flat_map(NamePattern::list_literal_names).collect()
            }
        }
    }
}

/// Lists the variants of `name` that the API of `provider` uses, which a pattern matches but does not list.
pub(super) fn list_name_variants(provider: &str, name: &str) -> Vec<String> {
    let append_suffixes = |suffixes: &[&str]| suffixes.iter().map(|suffix| format!("{name}{suffix}")).collect();
    match provider {
        "aws" if name.ends_with(":0") => ["us.", "eu.", "apac."]
            .iter()
            .filter(|_| ["amazon.", "meta.", "mistral.", "deepseek."].iter().any(|vendor| name.starts_with(vendor)))
            .map(|region| format!("{region}{name}"))
            .collect(),
        "aws" if name.ends_with("-v1") => append_suffixes(&[":0"]),
        "aws" if name.ends_with("anthropic.claude-opus-4-5") => append_suffixes(&["-20251101-v1:0"]),
        "aws" if name.contains("anthropic.") => append_suffixes(&["-v1", "-v1:0"]),
        "aws" if name.contains(".amazon.nova-") => append_suffixes(&["-v1:0"]),
        "google" if ["gemini-1.5-", "gemini-2.0-"].iter().any(|family| name.starts_with(family)) => {
            append_suffixes(&["-001", "-002"])
        }
        "mistral" if !name.ends_with("-latest") => append_suffixes(&["-latest"]),
        _ => Vec::new(),
    }
}
