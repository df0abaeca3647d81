//! The Usage page's request list, with sorting and pagination.

use askama::Template;
use meterbook_query::{RequestListQuery, RequestPage, SortOrder};
use meterbook_storage::ServiceError;

use crate::components::{ActivityTable, Tab};
use crate::context::PageContext;
use crate::link::Link;
use crate::page_filter::PageFilter;

const DEFAULT_PAGE_SIZE: &str = "25";

#[derive(Template)]
#[template(path = "components/request_list.html")]
pub(super) struct RequestList {
    activity: ActivityTable,
    first_page: Option<Link>,
    next_page: Option<Link>,
}

impl RequestList {
    pub fn new(context: &PageContext, page_filter: &PageFilter, page: &RequestPage) -> Self {
        Self {
            activity: ActivityTable::new(context, &page.data, page_filter.period().tz()),
            first_page: context.current_url.get_param("cursor").map(|_| page_filter.link.clone()),
            next_page: page.next_cursor.as_ref().map(|cursor| page_filter.link.with_param("cursor", cursor)),
        }
    }
}

pub(super) fn take_query(
    context: &mut PageContext,
    page_filter: &PageFilter,
) -> Result<RequestListQuery, ServiceError> {
    if context.current_url.get_param("limit").is_none() {
        context.params =
            context.params.pairs().iter().cloned().chain([("limit".into(), DEFAULT_PAGE_SIZE.into())]).collect();
    }
    RequestListQuery::from_query_params(&mut context.params, page_filter.selection.clone())
}

pub(super) fn shows_newest_requests(context: &PageContext, query: &RequestListQuery) -> bool {
    query.sort() == SortOrder::Newest && context.current_url.get_param("cursor").is_none()
}

pub(super) fn build_sort_tabs(page_filter: &PageFilter, query: &RequestListQuery) -> Vec<Tab> {
    vec![
        Tab::new("Newest", page_filter.link.without_params(&["sort"]), query.sort() == SortOrder::Newest),
        Tab::new("Highest cost", page_filter.link.with_param("sort", "cost"), query.sort() == SortOrder::Cost),
    ]
}
