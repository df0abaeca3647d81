//! Resolves model names from events. There is no prefix or fuzzy matching: a name that is only similar is unpriced.

use foldhash::HashMap;
use jiff::civil::Date;

use super::models::Model;

/// Maps lower-case ids and aliases to model indexes.
#[derive(Debug, Clone, Default)]
pub(super) struct ModelNameIndex {
    ids: HashMap<String, usize>,
    aliases: HashMap<String, usize>,
}

impl ModelNameIndex {
    /// On a duplicate id or alias, returns the offending TOML key and an error message.
    pub(super) fn insert_model(&mut self, model: &Model, index: usize) -> Result<(), (&'static str, String)> {
        if self.ids.insert(model.id.to_lowercase(), index).is_some() {
            return Err(("id", format!("there is already a model {:?}", model.id)));
        }
        for alias in &model.aliases {
            if self.aliases.insert(alias.to_lowercase(), index).is_some_and(|other| other != index) {
                return Err(("aliases", format!("{alias:?} is already an alias of another model")));
            }
        }
        Ok(())
    }

    pub(super) fn with_index_offset(mut self, offset: usize) -> ModelNameIndex {
        self.ids.values_mut().chain(self.aliases.values_mut()).for_each(|index| *index += offset);
        self
    }

    pub(super) fn find_index(&self, name: &str) -> Option<usize> {
        list_lookup_names(&name.to_lowercase())
            .find_map(|name| self.ids.get(name).or_else(|| self.aliases.get(name)).copied())
    }
}

/// Yields `name`, then `name` with each `vendor/` prefix removed in turn, then the same without a date suffix.
pub(super) fn list_lookup_names(name: &str) -> impl Iterator<Item = &str> {
    let names = [Some(name), strip_date_suffix(name)].into_iter().flatten();
    names.flat_map(|name| std::iter::successors(Some(name), |name| Some(name.split_once('/')?.1)))
}

/// Strips a suffix such as `-2026-07-01`, `-20260701` or `@20260701`.
fn strip_date_suffix(name: &str) -> Option<&str> {
    [10, 8].into_iter().find_map(|length| {
        let (prefix, date) = name.split_at_checked(name.len().checked_sub(length)?)?;
        let is_date = date.starts_with("20") && date.parse::<Date>().is_ok();
        prefix.strip_suffix(['-', '@']).filter(|_| is_date)
    })
}
