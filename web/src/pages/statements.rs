//! The Statements pages: closed months, unbilled spend, and a printable statement.

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use meterbook_api::ApiError;
use meterbook_billing::{
    CloseBlocker, Pagination, Statement, StatementLine, StatementQuery, StatementSummary, UnbilledList,
    UnpricedBlocker, list_unbilled,
};
use meterbook_pricing::Money;
use meterbook_storage::{ServiceError, truncate_input};

use crate::components::{Tab, describe_item_kind};
use crate::context::{PageContext, parse_form_fields};
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;

/// The number of statements or unbilled accounts per page.
const PAGE_SIZE: u32 = 100;

#[derive(Template)]
#[template(path = "statements.html")]
struct StatementListPage {
    layout: Layout,
    tabs: Vec<Tab>,
    rows: Vec<StatementSummary>,
    /// If set, it is shown instead of `rows`.
    unbilled: Option<UnbilledList>,
    /// What `force` overrode when the month was closed. Empty for a customer.
    overridden: Vec<String>,
    /// The target and the current value of the account filter. `None` for a customer.
    account_filter: Option<(Link, String)>,
    first_page: Option<Link>,
    next_page: Option<Link>,
    download_link: Link,
    /// `None` unless the user is the admin.
    form: Option<CloseForm>,
}

struct CloseForm {
    month: String,
    zone: String,
    /// Why the month could not be closed.
    error_message: Option<String>,
    blockers: Vec<CloseBlocker>,
}

impl StatementListPage {
    fn build_model_link(&self, blocker: &UnpricedBlocker, model: &str) -> Link {
        let link =
            Link::new(&self.layout.base_path, "/usage").append_param("model", model).append_param("unpriced", "true");
        link.append_param("from", &blocker.from).append_param("to", &blocker.to)
    }

    fn build_rejects_link(&self, month: &str, code: &str) -> Link {
        Link::new(&self.layout.base_path, "/health").append_param("blocking", month).append_param("code", code)
    }

    fn build_unpriced_link(&self, account: &str) -> Link {
        let link = Link::new(&self.layout.base_path, "/usage").append_param("account", account);
        link.append_param("unpriced", "true").append_param("from", crate::url_params::EARLIEST_DATE)
    }
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let query = StatementQuery::from_query_params(&mut context.params, context.grant.scope.clone())?;
    let unbilled = context.params.take_bool("unbilled")? == Some(true);
    let pagination = Pagination { limit: Some(PAGE_SIZE), after_key: Pagination::take_cursor(&mut context.params)? };
    let rejected_month = context.params.take_string("refused")?;
    context.reject_unknown_params()?;
    let form = match rejected_month {
        Some(month) => Some(build_rejected_form(&context, month).await?),
        None => context.is_admin().then(|| build_close_form(&context)),
    };
    render_page(&load_list_page(context, query, unbilled, &pagination, form).await?)
}

/// Redirects to the month's statements, or to the blockers if the month cannot be closed.
pub(super) async fn close_month(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    let mut fields = parse_form_fields(&body);
    let month = fields.take_string("month")?.ok_or_else(|| ApiError::invalid_request("`month` is required"))?;
    let month = truncate_input(&month);
    let parameter = match context.app.close_month(month.clone(), fields.take_string("force")?.is_some(), Some(1)).await
    {
        Ok(_) => "month",
        Err(error) if matches!(error.status, StatusCode::BAD_REQUEST | StatusCode::CONFLICT) => "refused",
        Err(error) => return Err(error.into()),
    };
    Err(PageError::Redirect(context.build_link("/statements").append_param(parameter, &month)))
}

fn build_close_form(context: &PageContext) -> CloseForm {
    let tz = &context.app.settings.timezone;
    let last_month = Timestamp::now().to_zoned_datetime(tz.clone()).date().saturating_sub(Span::new().months(1));
    CloseForm {
        month: last_month.strftime("%Y-%m").to_string(),
        zone: tz.iana_name().unwrap_or_default().into(),
        error_message: None,
        blockers: Vec::new(),
    }
}

/// The blockers are evaluated again, so that a reload shows which of them remain.
async fn build_rejected_form(context: &PageContext, month: String) -> Result<CloseForm, PageError> {
    context.require_admin()?;
    let (error_message, blockers) =
        match context.app.month_closer.list_close_blockers(&month, &context.app.settings.timezone).await {
            Ok(None) => {
                return Err(PageError::Redirect(context.build_link("/statements").append_param("month", &month)));
            }
            Ok(Some(blockers)) if blockers.is_empty() => {
                (format!("{month} was not closed. Nothing blocks it now, so close it again"), blockers)
            }
            Ok(Some(blockers)) => (format!("{month} was not closed, for these reasons"), blockers),
            Err(ServiceError::Invalid(message)) => (message, Vec::new()),
            Err(error) => return Err(error.into()),
        };
    Ok(CloseForm { month, error_message: Some(error_message), blockers, ..build_close_form(context) })
}

async fn load_list_page(
    context: PageContext,
    mut query: StatementQuery,
    unbilled: bool,
    pagination: &Pagination,
    form: Option<CloseForm>,
) -> Result<StatementListPage, PageError> {
    let (app, is_operator) = (&context.app, !context.grant.scope.is_customer());
    // One account's statements fit on a page together. Those of all accounts are shown a month at a time.
    let months = if query.scope.is_customer() { Vec::new() } else { app.closings.list_closed_months().await? };
    query.month = query.month.or(months.first().cloned());
    let account_link = context.current_url.filter_params(|name, _| name == "account");
    let month_tabs = months.iter().map(|month| {
        Tab::new(
            format_month(month),
            account_link.with_param("month", month),
            !unbilled && query.month.as_ref() == Some(month),
        )
    });
    let closed = months.is_empty().then(|| Tab::new("Closed", account_link.clone(), !unbilled));
    let tabs = month_tabs
        .chain(closed)
        .chain([Tab::new("Unbilled", account_link.with_param("unbilled", "true"), unbilled)])
        .collect();
    let download_link = account_link.with_route("/api/v1/export/statements.csv").append_param("bom", "true");
    // The month is explicit in the page links, so that a closing in between does not change the list.
    let first_page =
        query.month.iter().fold(context.current_url.without_params(&["cursor", "refused"]), |link, month| {
            link.with_param("month", month)
        });
    let overridden = match &query.month {
        Some(month) if is_operator && !unbilled => app.closings.list_overridden_blockers(month).await?,
        _ => Vec::new(),
    };
    let (next_cursor, rows, unbilled) = if unbilled {
        let list = list_unbilled(&app.store, &query.scope, pagination).await?;
        (list.next_cursor.clone(), Vec::new(), Some(list))
    } else {
        let list = app.statements.list_statements(&query, pagination).await?;
        (list.next_cursor, list.data, None)
    };
    let account = query.scope.account().unwrap_or_default().to_owned();
    Ok(StatementListPage {
        tabs,
        rows,
        unbilled,
        overridden,
        account_filter: is_operator.then(|| (context.current_url.filter_params(|name, _| name == "unbilled"), account)),
        next_page: next_cursor.map(|cursor| first_page.with_param("cursor", &cursor)),
        first_page: pagination.after_key.is_some().then_some(first_page),
        download_link: query.month.iter().fold(download_link, |link, month| link.append_param("month", month)),
        form,
        layout: context.layout,
    })
}

#[derive(Template)]
#[template(path = "statement.html")]
struct StatementPage<'a> {
    layout: Layout,
    summary: &'a StatementSummary,
    statement: &'a Statement,
    /// Lines grouped by month: the statement's month first, then each adjusted month.
    sections: Vec<&'a [StatementLine]>,
}

impl StatementPage<'_> {
    fn format_amount(&self, amount: &Money) -> String {
        format::format_exact_money(*amount, self.summary.currency)
    }

    fn format_timestamp(&self, timestamp: &str, pattern: &str) -> String {
        let ms = timestamp.parse().map(Timestamp::as_millisecond).unwrap_or_default();
        format::format_time(ms, &TimeZone::get(&self.summary.tz).unwrap_or(TimeZone::UTC), pattern)
    }

    fn format_rate(&self, line: &StatementLine) -> String {
        let (.., unit_suffix) = describe_item_kind(line.bucket.as_str());
        line.rate.map_or("Several".into(), |rate| {
            format::format_price(&rate.to_string(), self.summary.currency) + unit_suffix
        })
    }

    fn has_discount(&self) -> bool {
        self.statement.lines.iter().any(|line| line.discount != Money::ZERO)
    }
}

pub(super) async fn show_statement(mut context: PageContext, id: Result<Path<String>, PathRejection>) -> PageResult {
    context.reject_unknown_params()?;
    let Path(id) = id.map_err(|rejection| ApiError::invalid_request(rejection.body_text()))?;
    let statement = context.app.statements.get_statement(&context.grant.scope, &id).await?;
    let sections = statement.lines.chunk_by(|a, b| a.month == b.month).collect();
    render_page(&StatementPage { layout: context.layout, summary: &statement.summary, statement: &statement, sections })
}

/// `October 2026`
fn format_month(month: &str) -> String {
    format!("{month}-01").parse().map_or(month.into(), |first: Date| first.strftime("%B %Y").to_string())
}

fn format_signed_count(count: &i64) -> String {
    format!("{}{}", if *count < 0 { "−" } else { "" }, format::format_count(count.unsigned_abs()))
}
