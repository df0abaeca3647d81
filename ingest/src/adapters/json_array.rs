//! Reads a JSON array without collecting it.

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Calls `on_element` for each element until it returns false. Stopping before the last element is an error.
pub(crate) fn visit_elements<'de, D: Deserializer<'de>>(
    deserializer: D,
    on_element: impl FnMut(&'de RawValue) -> bool,
) -> Result<(), D::Error> {
    deserializer.deserialize_seq(ElementVisitor(on_element))
}

struct ElementVisitor<F>(F);

impl<'de, F: FnMut(&'de RawValue) -> bool> Visitor<'de> for ElementVisitor<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        while array.next_element()?.is_some_and(&mut self.0) {}
        Ok(())
    }
}
