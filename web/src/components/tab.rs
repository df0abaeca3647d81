//! A link in a tab bar or navigation menu.

use crate::link::Link;

#[derive(Clone)]
pub(crate) struct Tab {
    pub label: String,
    pub link: Link,
    pub is_current: bool,
}

impl Tab {
    pub fn new(label: impl Into<String>, link: Link, is_current: bool) -> Self {
        Self { label: label.into(), link, is_current }
    }
}
