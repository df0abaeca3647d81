//! The Cache page: findings by potential savings, then cache metrics over time, by model and by key.

use askama::Template;
use meterbook_pricing::Currency;
use meterbook_query::{AnalysisCoverage, Dimension, Finding, InsightQuery, Measure, SpendQuery, SpendRow};

use crate::components::{self, Chart, ChartUnit, FilterControls, Series, Stat, Tab, list_currencies, sum_tokens};
use crate::context::PageContext;
use crate::error::{PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;
use crate::page_filter::PageFilter;

const MAX_FINDINGS: usize = 30;
/// The row limit for the first currency. Every other currency has half of it.
const TABLE_ROWS: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
enum ChartMetric {
    HitRate,
    Saved(Currency),
    ReadsPerWrite,
}

#[derive(Template)]
#[template(path = "cache.html")]
struct CachePage {
    layout: Layout,
    controls: FilterControls,
    has_requests: bool,
    coverage: String,
    is_partial: bool,
    findings: Vec<FindingView>,
    /// The number of findings beyond `MAX_FINDINGS`, and a link to the full list.
    omitted_findings: Option<(usize, Link)>,
    stats: [Stat; 4],
    chart_tabs: Vec<Tab>,
    chart: Chart,
    tables: [(&'static str, Vec<Vec<CacheRow>>); 2],
}

struct FindingView {
    finding: Finding,
    subtitle: String,
    potential_savings: String,
    evidence: Vec<(&'static str, String)>,
    examples: Vec<(String, Link)>,
    requests_link: Link,
}

struct CacheRow {
    name: Option<(String, Link)>,
    is_remainder: bool,
    hit_rate: String,
    hit_percent: i128,
    reads_per_write: String,
    saved: String,
    is_loss: bool,
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let page_filter = PageFilter::from_context(&mut context)?;
    let analysis = InsightQuery::from_query_params(&mut context.params, page_filter.selection.clone())?;
    let metric =
        context.params.take_parsed("chart", "hit-rate, reads-per-write, or a currency", |text| match text {
            "hit-rate" => Some(ChartMetric::HitRate),
            "reads-per-write" => Some(ChartMetric::ReadsPerWrite),
            code => code.parse().ok().map(ChartMetric::Saved),
        })?;
    context.reject_unknown_params()?;

    let (app, catalog) = (&context.app, context.app.pipeline.catalog());
    let by_model =
        SpendQuery::new(page_filter.selection.clone(), vec![Dimension::Model], Some(page_filter.choose_interval()))?
            .with_remainder(TABLE_ROWS);
    let by_key = SpendQuery::new(page_filter.selection.clone(), vec![Dimension::KeyId], None)?
        .with_remainder(TABLE_ROWS)
        .without_totals();
    let previous_query =
        SpendQuery::new(page_filter.build_previous_selection(), vec![Dimension::Model], None)?.with_remainder(0);
    let ([current, keys, previous], insights) = tokio::try_join!(
        app.spend.query_spend_batch([&by_model, &by_key, &previous_query]),
        app.cache_analyzer.analyze_cache(&analysis, &catalog)
    )?;

    let (metric, currencies) = (metric.unwrap_or(ChartMetric::HitRate), list_currencies(&current.totals));
    let previous = components::discard_if_sparse(previous, &current);
    let omitted_findings = insights.data.len().saturating_sub(MAX_FINDINGS);
    let usage_link = page_filter
        .build_period_link(&insights.analysed.period)
        .with_route("/usage")
        .without_params(&["chart", "max_requests"]);
    render_page(&CachePage {
        controls: FilterControls::new(
            "Cache",
            &page_filter,
            page_filter.build_api_link("/api/v1/export/spend.csv").append_param("group_by", "model,key_id"),
        ),
        has_requests: !current.totals.is_empty(),
        coverage: describe_coverage(&insights.analysed),
        is_partial: !insights.analysed.whole,
        findings: insights
            .data
            .into_iter()
            .take(MAX_FINDINGS)
            .map(|finding| build_finding_view(&context, &usage_link, finding))
            .collect(),
        omitted_findings: (omitted_findings > 0)
            .then(|| (omitted_findings, page_filter.build_api_link("/api/v1/insights"))),
        stats: [
            Stat::from_hit_rate(&current.totals, &previous.totals),
            Stat::from_savings(&current.totals, &previous.totals),
            Stat::from_reads_per_write(&current.data, &previous.data),
            Stat::from_cache_reads(&current.totals, &previous.totals),
        ],
        chart_tabs: build_chart_tabs(&page_filter, &currencies, metric),
        chart: Chart::new(&page_filter, &current.data, get_unit(metric), &[build_series(metric)])?,
        tables: [
            (
                "Model",
                build_table(&page_filter, &Dimension::Model, &components::sum_over_time(&current.data), &currencies),
            ),
            ("Key", build_table(&page_filter, &Dimension::KeyId, &keys.data, &currencies)),
        ],
        layout: context.layout,
    })
}

fn describe_coverage(coverage: &AnalysisCoverage) -> String {
    let (requests, too_short_count) =
        (format::format_quantity(coverage.requests, "request"), format::format_count(coverage.too_short_to_cache));
    match coverage.whole {
        true => {
            format!("From {requests} with reported usage, of which {too_short_count} had a prompt too short to cache.")
        }
        false => format!(
            "Only the latest part of this period was analysed: {}, with {requests}, of which {too_short_count} had a prompt \
             too short to cache. The amounts are for that part alone. Narrower filters reach further back.",
            components::format_period(&coverage.period)
        ),
    }
}

fn build_finding_view(context: &PageContext, usage_link: &Link, finding: Finding) -> FindingView {
    let format_amount =
        |amount| finding.currency.map_or(format::PLACEHOLDER.into(), |currency| format::format_money(amount, currency));
    let evidence = finding.evidence.iter().map(|evidence| {
        let value = match &evidence.value {
            Measure::Count(count) => format::format_count(*count),
            Measure::Seconds(seconds) => format::format_duration(seconds * 1000),
            Measure::Amount(money) => format_amount(*money),
            Measure::Text(text) => text.clone(),
        };
        (evidence.label, value)
    });
    let examples = finding.examples.iter().map(|example| {
        let receipt =
            components::build_receipt_link(context, &example.request_id, &example.account, &example.timestamp);
        (example.request_id.clone(), receipt)
    });
    let names = finding.list_filters().map(|(_, value)| value.to_owned());
    FindingView {
        subtitle: names.chain([format::format_quantity(finding.requests, "request")]).collect::<Vec<_>>().join(" · "),
        potential_savings: format_amount(finding.at_stake.unwrap_or_default()),
        evidence: evidence.collect(),
        examples: examples.collect(),
        requests_link: finding
            .list_filters()
            .fold(usage_link.clone(), |link, (name, value)| link.with_param(name, value)),
        finding,
    }
}

fn build_chart_tabs(page_filter: &PageFilter, currencies: &[Currency], metric: ChartMetric) -> Vec<Tab> {
    let build_tab = |label: &str, value: &str, tab_metric| {
        Tab::new(label, page_filter.link.with_param("chart", value), tab_metric == metric)
    };
    let saved = currencies.iter().map(|&currency| {
        let label = if currencies.len() == 1 { "Saved".into() } else { format!("Saved in {currency}") };
        build_tab(&label, currency.as_str(), ChartMetric::Saved(currency))
    });
    let last = build_tab("Reads per write", "reads-per-write", ChartMetric::ReadsPerWrite);
    [build_tab("Hit rate", "hit-rate", ChartMetric::HitRate)].into_iter().chain(saved).chain([last]).collect()
}

fn get_unit(metric: ChartMetric) -> ChartUnit {
    match metric {
        ChartMetric::HitRate => ChartUnit::Percent,
        ChartMetric::Saved(currency) => ChartUnit::Money(currency),
        ChartMetric::ReadsPerWrite => ChartUnit::Ratio,
    }
}

fn build_series(metric: ChartMetric) -> Series<'static> {
    let name = match metric {
        ChartMetric::HitRate => "Cache reads, as a share of all prompt tokens",
        ChartMetric::Saved(_) => "Saved by reads, less the premium on writes",
        ChartMetric::ReadsPerWrite => "Tokens read for each one written, on models that report writes",
    };
    let value = move |rows: &[SpendRow]| match metric {
        ChartMetric::HitRate => {
            let tokens = sum_tokens(rows);
            format::scale_fraction(tokens.cache_read.into(), tokens.prompt_tokens().into(), format::FIXED_POINT_ONE)
        }
        ChartMetric::Saved(currency) => {
            let rows = rows.iter().filter(|row| row.currency == Some(currency));
            rows.map(|row| row.saved.unwrap_or_default().atto()).sum()
        }
        ChartMetric::ReadsPerWrite => components::compute_reads_per_write(rows).unwrap_or_default(),
    };
    Series { name: name.into(), class: "calm".into(), value: Box::new(value) }
}

/// `rows` are ranked by spend within each currency.
fn build_table(
    page_filter: &PageFilter,
    dimension: &Dimension,
    rows: &[SpendRow],
    currencies: &[Currency],
) -> Vec<Vec<CacheRow>> {
    let build_row = |row: &SpendRow, currency: Currency| {
        let (read, prompt, saved) =
            (row.tokens.cache_read.into(), row.tokens.prompt_tokens().into(), row.saved.unwrap_or_default());
        CacheRow {
            name: row
                .dimension_value(dimension)
                .map(|name| (name.to_owned(), page_filter.build_filter_link(&dimension.name(), name))),
            is_remainder: row.is_remainder(),
            hit_rate: format::format_percent(read, prompt),
            hit_percent: format::scale_fraction(read, prompt, 100),
            reads_per_write: format::format_ratio(row.reads_with_writes.into(), row.tokens.cache_write.into()),
            saved: format::format_money(saved, currency),
            is_loss: saved.atto() < 0,
        }
    };
    let groups = currencies.iter().enumerate().map(|(index, &currency)| {
        let row_limit = if index == 0 { TABLE_ROWS } else { TABLE_ROWS / 2 };
        let top_rows =
            components::take_top_rows(rows.iter().filter(|sums| sums.currency == Some(currency)), row_limit as usize);
        top_rows.iter().map(|sums| build_row(sums, currency)).collect()
    });
    groups.collect()
}
