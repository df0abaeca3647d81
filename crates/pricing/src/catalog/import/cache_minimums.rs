//! Minimum cacheable prompt sizes, for price lists that omit them.

/// Model id substrings with their minimum token counts. The first match applies. Only minimums above the default are
/// listed, because only those would cause an uncacheable prompt to be reported as a cache miss.
const MIN_TOKENS_BY_FAMILY: &[(&str, u64)] = &[
    ("claude-3-haiku", 2048),
    ("claude-3-5-haiku", 2048),
    ("claude-haiku-4-5", 4096),
    ("claude-opus-4-5", 4096),
    ("claude-opus-4-6", 4096),
    ("claude-opus-4-7", 2048),
    ("gemini-1.5", 32_768),
    ("gemini-flash-1.5", 32_768),
    ("gemini-pro-1.5", 32_768),
    ("gemini-2.5", 2048),
    // The highest minimum that Google documents for any later model.
    ("gemini-", 4096),
];

pub(super) fn find_min_tokens(model: &str) -> Option<u64> {
    MIN_TOKENS_BY_FAMILY.iter().find(|(family, _)| model.contains(family)).map(|&(_, tokens)| tokens)
}
