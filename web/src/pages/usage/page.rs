//! The Usage page's handlers: totals, a chart, ranked breakdowns and the request list.

use askama::Template;
use jiff::Timestamp;
use meterbook_auth::Scope;
use meterbook_billing::Balance;
use meterbook_pricing::{Currency, Money};
use meterbook_query::{Dimension, SpendQuery, SpendRow};
use meterbook_storage::list_day_watermarks;

use super::chart;
use super::ranking::{self, Breakdown, Ranking};
use super::request_list::{self, RequestList};
use crate::components::{
    Chart, FilterControls, Stat, Tab, discard_if_sparse, format_period, list_currencies, sum_over_time,
};
use crate::context::PageContext;
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;
use crate::page_filter::PageFilter;

#[derive(Template)]
#[template(path = "usage.html")]
struct UsagePage {
    layout: Layout,
    controls: FilterControls,
    /// Empty unless the filter selects exactly one account, and that account has credits.
    balances: Vec<Balance>,
    /// The URL that the script polls for the request list. `None` if new requests would not appear in it.
    poll_link: Option<Link>,
    report: Option<UsageReport>,
    empty_state: EmptyState,
}

struct UsageReport {
    stats: [Stat; 4],
    warnings: Vec<TotalsWarning>,
    /// The label and link of the period that the stats are compared with.
    previous: Option<(String, Link)>,
    chart_tabs: Vec<Tab>,
    chart: Chart,
    models: Ranking,
    breakdown_tabs: Vec<Tab>,
    breakdown: Ranking,
    request_list: RequestList,
    sort_tabs: Vec<Tab>,
    tz: Option<String>,
}

/// A notice that the totals include estimates or exclude unpriced requests.
struct TotalsWarning {
    text: String,
    class: &'static str,
    link: Link,
}

/// The content shown when no request matches.
#[derive(Default)]
struct EmptyState {
    unfiltered_link: Option<Link>,
    /// The latest month that has requests.
    latest_month: Option<(String, Link)>,
    /// A `curl` command that sends an event. Set only if the store is empty.
    example_command: Option<String>,
}

pub(crate) async fn show_page(mut context: PageContext) -> PageResult {
    let page_filter = PageFilter::from_context(&mut context)?;
    let list_query = request_list::take_query(&mut context, &page_filter)?;
    let breakdown = Breakdown::from_context(&mut context, &page_filter)?;
    let chart_currency =
        context.params.take_parsed("chart", "tokens, or a currency such as USD", |text| match text {
            "tokens" => Some(None),
            code => code.parse::<Currency>().ok().map(Some),
        })?;
    context.reject_unknown_params()?;

    let app = &context.app;
    let by_model =
        SpendQuery::new(page_filter.selection.clone(), vec![Dimension::Model], Some(page_filter.choose_interval()))?
            .with_remainder(ranking::DEFAULT_ROW_COUNT);
    let previous = SpendQuery::new(page_filter.build_previous_selection(), Vec::new(), None)?;
    let ([current, previous_report, ranked], requests) = tokio::try_join!(
        app.spend.query_spend_batch([&by_model, &previous, &breakdown.query]),
        app.requests.list_requests(&list_query)
    )?;

    let balances = match page_filter.selection.filter().account.as_slice() {
        [account] => app.balances.list_balances(&Scope::Account(account.clone())).await?,
        _ => Vec::new(),
    };

    let includes_now = page_filter.period().range_ms().contains(&Timestamp::now().as_millisecond());
    let poll_link = (includes_now && request_list::shows_newest_requests(&context, &list_query))
        .then(|| page_filter.link.with_route("/usage/activity"));
    let controls =
        FilterControls::new("Usage", &page_filter, page_filter.build_api_link("/api/v1/export/requests.csv"));
    if current.totals.is_empty() {
        let empty_state = load_empty_state(&context, &page_filter).await?;
        return render_page(&UsagePage {
            layout: context.layout,
            controls,
            balances,
            poll_link,
            report: None,
            empty_state,
        });
    }

    let (currencies, previous_report) =
        (list_currencies(&current.totals), discard_if_sparse(previous_report, &current));
    let chart_currency = chart_currency.filter(|choice| choice.is_none_or(|currency| currencies.contains(&currency)));
    let chart_currency = chart_currency.unwrap_or(currencies.first().copied());
    let models = sum_over_time(&current.data);
    // A long ranking has its own query, so that the chart's rows do not grow with `top`.
    let long_ranking = match breakdown.top.filter(|top| *top > ranking::DEFAULT_ROW_COUNT) {
        Some(top) => {
            let query =
                SpendQuery::new(page_filter.selection.clone(), vec![Dimension::Model], None)?.with_remainder(top);
            Some(app.spend.query_spend(&query).await?.data)
        }
        None => None,
    };
    let report = UsageReport {
        stats: [Stat::from_spend, Stat::from_request_count, Stat::from_hit_rate, Stat::from_savings]
            .map(|stat| stat(&current.totals, &previous_report.totals)),
        warnings: list_warnings(&page_filter, &current.totals),
        previous: (!previous_report.totals.is_empty())
            .then(|| (format_period(&previous_report.period), page_filter.build_period_link(&previous_report.period))),
        chart_tabs: chart::build_tabs(&page_filter, &currencies, chart_currency),
        chart: chart::build_chart(&page_filter, &current.data, &models, chart_currency)?,
        models: breakdown.build_ranking(
            &page_filter,
            &Dimension::Model,
            long_ranking.as_ref().unwrap_or(&models),
            &currencies,
        ),
        breakdown_tabs: breakdown.build_tabs(&page_filter),
        breakdown: breakdown.build_ranking(&page_filter, &breakdown.query.group_by()[0], &ranked.data, &currencies),
        sort_tabs: request_list::build_sort_tabs(&page_filter, &list_query),
        request_list: RequestList::new(&context, &page_filter, &requests),
        tz: page_filter.link.get_param("tz").map(str::to_owned),
    };
    render_page(&UsagePage {
        layout: context.layout,
        controls,
        balances,
        poll_link,
        report: Some(report),
        empty_state: EmptyState::default(),
    })
}

/// Renders only the request list, which the page's script polls.
pub(crate) async fn show_activity(mut context: PageContext) -> PageResult {
    let page_filter = PageFilter::from_context(&mut context)?;
    let page_filter = PageFilter { link: page_filter.link.with_route("/usage"), ..page_filter };
    let list_query = request_list::take_query(&mut context, &page_filter)?;
    let requests = context.app.requests.list_requests(&list_query).await?;
    render_page(&RequestList::new(&context, &page_filter, &requests))
}

fn list_warnings(page_filter: &PageFilter, totals: &[SpendRow]) -> Vec<TotalsWarning> {
    let estimated: u64 = totals.iter().map(|row| row.estimated_requests).sum();
    let unpriced: u64 = totals.iter().map(|row| row.unpriced_requests).sum();
    let mut warnings = Vec::new();
    if estimated > 0 {
        let amounts = list_currencies(totals).into_iter().filter_map(|currency| {
            let row = totals.iter().find(|row| row.currency == Some(currency))?;
            Some(format::format_money(row.estimated_cost.filter(|cost| *cost > Money::ZERO)?, currency))
        });
        let (amounts, requests) =
            (amounts.collect::<Vec<_>>().join(" and "), format::format_quantity(estimated, "request"));
        let text = match amounts.is_empty() {
            true => format!("Usage is estimated for {requests}"),
            false => format!("{amounts} of the spend is estimated, for {requests}"),
        };
        warnings.push(TotalsWarning { text, class: "warn", link: page_filter.build_filter_link("estimated", "true") });
    }
    if unpriced > 0 {
        let text = format!("The spend leaves out {}", format::format_quantity(unpriced, "unpriced request"));
        warnings.push(TotalsWarning { text, class: "bad", link: page_filter.build_filter_link("unpriced", "true") });
    }
    warnings
}

async fn load_empty_state(context: &PageContext, page_filter: &PageFilter) -> Result<EmptyState, PageError> {
    let mut empty_state = EmptyState {
        unfiltered_link: page_filter.is_filtered().then(|| page_filter.build_unfiltered_link()),
        ..EmptyState::default()
    };
    // A customer must not learn when other accounts were active.
    if context.grant.scope.is_customer() {
        return Ok(empty_state);
    }
    match list_day_watermarks(&context.app.store).await?.last() {
        None => empty_state.example_command = Some(format_example_command(context)),
        Some(day) if !page_filter.period().range_ms().contains(&day.latest_ms) => {
            let format_month = |pattern| format::format_time(day.latest_ms, page_filter.period().tz(), pattern);
            let link = page_filter
                .link
                .without_params(&crate::url_params::PERIOD_PARAMETERS)
                .append_param("month", &format_month("%Y-%m"));
            empty_state.latest_month = Some((format_month("%B %Y"), link));
        }
        Some(_) => {}
    }
    Ok(empty_state)
}

fn format_example_command(context: &PageContext) -> String {
    let url = context.app.settings.public_url.join_route("/api/v1/events");
    format!(
        r#"curl {url} \
  -H "Authorization: Bearer $METERBOOK_ADMIN_KEY" \
  -d '{{"request_id": "req_01", "timestamp": '$(date +%s)', "account": "acme", "model": "gpt-4o",
       "usage": {{"prompt_tokens": 10000, "completion_tokens": 300,
                 "prompt_tokens_details": {{"cached_tokens": 9880}}}}}}'"#
    )
}
