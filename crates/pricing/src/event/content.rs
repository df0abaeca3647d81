//! Counts the text characters and web searches in the generated content of a response.

use crate::json::{self, find_member, parse_elements, parse_members};

/// Providers nest a body or a delta only a few levels deep. Each level costs one more scan of its JSON text.
pub(super) const MAX_WRAPPER_DEPTH: usize = 6;

/// Counts the generated characters in a delta: text, reasoning and tool arguments, but not ids or signatures.
pub(super) fn count_text_chars(value: &str, depth: usize) -> usize {
    if let Some(text) = json::parse_string(value) {
        return text.chars().count();
    }
    if depth > MAX_WRAPPER_DEPTH {
        return 0;
    }
    let member_counts = parse_members(value).into_iter().map(|(key, value)| match &*key {
        "text" | "parts" | "function" | "arguments" | "input" | "thinking" | "functionCall" => {
            count_text_chars(value, depth + 1)
        }
        "args" => value.chars().count(),
        _ => 0,
    });
    member_counts.chain(parse_elements(value).map(|element| count_text_chars(element, depth + 1))).sum()
}

/// The Responses API lists searches among its output items and not in its usage. Opening a page is not a search.
pub(super) fn count_web_searches(output: &str) -> u32 {
    if !output.contains("web_search_call") {
        return 0;
    }
    let searches = parse_elements(output).filter(|element| {
        let action = find_member(element, "action").and_then(|action| find_member(action, "type"));
        find_member(element, "type") == Some("\"web_search_call\"")
            && action.is_none_or(|action| action == "\"search\"")
    });
    u32::try_from(searches.count()).unwrap_or(u32::MAX)
}
