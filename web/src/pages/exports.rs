//! The Exports page: CSV downloads for a period, and the totals that they sum to.

use askama::Template;
use meterbook_query::SpendQuery;

use crate::components::{FilterControls, Stat};
use crate::context::PageContext;
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;
use crate::page_filter::PageFilter;

const GROUPINGS: [(&str, &str); 9] = [
    ("model", "Model"),
    ("account,model", "Account and model"),
    ("account", "Account"),
    ("key_id", "Key"),
    ("user", "User"),
    ("endpoint", "Endpoint"),
    ("tag", "Tag"),
    ("provider", "Provider"),
    ("none", "Nothing"),
];

/// Each export's name, route and the form fields specific to it.
const EXPORT_FILES: [(&str, (&str, &[&str])); 3] = [
    ("requests", ("/api/v1/export/requests.csv", &[])),
    ("spend", ("/api/v1/export/spend.csv", &["group_by", "interval"])),
    ("focus", ("/api/v1/export/focus.csv", &["issuer"])),
];

#[derive(Template)]
#[template(path = "exports.html")]
struct ExportsPage {
    layout: Layout,
    controls: FilterControls,
    download_link: Link,
    stats: [Stat; 2],
    unpriced: Option<String>,
    groupings: Vec<(&'static str, &'static str)>,
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let page_filter = PageFilter::from_context(&mut context)?;
    context.reject_unknown_params()?;
    let totals =
        context.app.spend.query_spend(&SpendQuery::new(page_filter.selection.clone(), Vec::new(), None)?).await?.totals;
    let unpriced: u64 = totals.iter().map(|row| row.unpriced_requests).sum();
    let is_available =
        |names: &str| !context.grant.scope.is_customer() || !names.contains("account") && names != "provider";
    render_page(&ExportsPage {
        controls: FilterControls::new(
            "Exports",
            &page_filter,
            page_filter.build_api_link("/api/v1/export/requests.csv"),
        ),
        download_link: page_filter.build_api_link("/exports/download"),
        stats: [Stat::from_spend, Stat::from_request_count].map(|stat| stat(&totals, &[])),
        unpriced: (unpriced > 0).then(|| format::format_quantity(unpriced, "unpriced request")),
        groupings: GROUPINGS.into_iter().filter(|(names, _)| is_available(names)).collect(),
        layout: context.layout,
    })
}

/// One form serves all exports, so this forwards only the fields that the selected export accepts.
pub(super) async fn redirect_to_download(mut context: PageContext) -> PageResult {
    let (route, file_params) = context.params.take_choice("file", &EXPORT_FILES)?.unwrap_or(EXPORT_FILES[0].1);
    let is_applicable =
        |name: &str| crate::url_params::is_selection_param(name) || name == "separator" || file_params.contains(&name);
    Err(PageError::Redirect(
        context.current_url.with_route(route).filter_params(|name, _| is_applicable(name)).append_param("bom", "true"),
    ))
}
