//! The Usage page.

mod chart;
mod page;
mod ranking;
mod request_list;

pub(super) use page::{show_activity, show_page};
