//! The Models page: the current prices for one account, with every fallback and pricing rule.

use askama::Template;
use jiff::Timestamp;
use meterbook_pricing::{ItemKind, ModelPrices, PriceSource, RateCard, Rates};
use meterbook_query::list_visible_prices;

use crate::components::describe_item_kind;
use crate::context::PageContext;
use crate::error::{PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;

const PAGE_SIZE: usize = 50;
const COLUMNS: [ItemKind; 5] =
    [ItemKind::Input, ItemKind::CacheRead, ItemKind::CacheWrite, ItemKind::CacheWriteLong, ItemKind::Output];

#[derive(Template)]
#[template(path = "models.html")]
struct ModelsPage<'a> {
    layout: Layout,
    search: &'a str,
    /// The value of the account input. `None` for a customer.
    account: Option<&'a str>,
    /// Whether custom models get a badge to distinguish them from bundled ones.
    shows_custom_badge: bool,
    match_count_text: String,
    /// The markup and discount of the account's plan, which apply to every model.
    plan_terms: Vec<String>,
    models: Vec<ModelRow>,
    previous_page: Option<Link>,
    next_page: Option<Link>,
}

struct ModelRow {
    id: String,
    is_custom: bool,
    notes: Vec<String>,
    aliases: Vec<String>,
    /// Each with whether it is a fallback.
    rates: [(String, bool); 5],
    /// Each rule's conditions and rates, with whether each rate equals the base rate.
    rules: Vec<(String, [(String, bool); 5])>,
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let search = context.params.take_string("q")?.unwrap_or_default();
    let account = context.params.take_string("account")?;
    let page = context.params.take_number("page", 1..=10_000)?.unwrap_or(1) as usize;
    context.reject_unknown_params()?;

    let (scope, catalog) = (&context.grant.scope, context.app.pipeline.catalog());
    let mut list = list_visible_prices(scope, &catalog, account.as_deref(), Timestamp::now().as_millisecond())?;
    let words = search.to_lowercase();
    // Resolving a customer's search through the catalog would confirm hidden ids and aliases.
    let resolved_id = if scope.is_customer() { Some(words.trim()) } else { catalog.resolve_model_id(search.trim()) };
    list.retain(|model| {
        let names = format!("{} {}", model.id, model.aliases.join(" ")).to_lowercase();
        resolved_id == Some(&model.id) || words.split_whitespace().all(|word| names.contains(word))
    });
    // An exact match sorts first, and cloud providers' prefixed ids last.
    list.sort_by_key(|model| {
        let is_prefix_match = model.id.starts_with(words.trim());
        (
            resolved_id != Some(&model.id),
            model.source == PriceSource::Bundle,
            !is_prefix_match,
            model.id.contains(['/', ':']),
        )
    });
    let page_models = list.chunks(PAGE_SIZE).nth(page - 1).unwrap_or_default();
    let build_page_link = |page: usize| context.current_url.with_param("page", &page.to_string());
    render_page(&ModelsPage {
        search: &search,
        account: (!scope.is_customer()).then(|| account.as_deref().unwrap_or_default()),
        shows_custom_badge: !scope.is_customer() && catalog.count_models(PriceSource::Bundle) > 0,
        match_count_text: format::format_quantity(list.len() as u64, "model"),
        plan_terms: page_models.first().map(|prices| describe_plan_terms(&prices.card)).unwrap_or_default(),
        models: page_models.iter().map(build_model_row).collect(),
        previous_page: (page > 1).then(|| build_page_link(page - 1)),
        next_page: (page * PAGE_SIZE < list.len()).then(|| build_page_link(page + 1)),
        layout: context.layout.clone(),
    })
}

fn describe_plan_terms(card: &RateCard) -> Vec<String> {
    let adjustments = [("with a markup of", card.markup), ("less a discount of", card.discount)].into_iter();
    adjustments
        .filter(|(_, fraction)| !fraction.is_zero())
        .map(|(name, fraction)| format!("{name} {}", format::format_fraction(fraction)))
        .collect()
}

fn build_model_row(prices: &ModelPrices) -> ModelRow {
    let card = &prices.card;
    let format_rate = |rates: &Rates, kind| {
        format::format_price(&rates.get(&kind).copied().unwrap_or_default().to_string(), card.currency)
    };
    let describe_rate = |rates: &Rates, kind: ItemKind| {
        let (name, _, unit) = describe_item_kind(kind.as_str());
        format!("{name} {}{unit}", format_rate(rates, kind))
    };
    let list_other_kinds = || ItemKind::ALL.into_iter().filter(|kind| !COLUMNS.contains(kind));
    let explicit_kinds =
        list_other_kinds().filter(|kind| !card.fallbacks.contains(kind) && !card.get_rate(*kind).is_zero());
    let mut notes: Vec<String> = explicit_kinds.map(|kind| describe_rate(&card.rates, kind)).collect();
    notes.extend((!card.rules.is_empty()).then(|| format!("In force: {}", card.rules.join("; "))));
    let rules = prices.rules.iter().map(|rule| {
        let is_same = |kind: ItemKind| rule.rates.get(&kind) == card.rates.get(&kind);
        let changed = list_other_kinds().filter(|kind| !is_same(*kind) && !card.fallbacks.contains(kind));
        let descriptions: Vec<String> =
            [rule.conditions.clone()].into_iter().chain(changed.map(|kind| describe_rate(&rule.rates, kind))).collect();
        (descriptions.join(" · "), COLUMNS.map(|kind| (format_rate(&rule.rates, kind), is_same(kind))))
    });
    ModelRow {
        id: prices.id.clone(),
        is_custom: prices.source == PriceSource::File,
        notes,
        aliases: prices.aliases.clone(),
        rates: COLUMNS.map(|kind| (format_rate(&card.rates, kind), card.fallbacks.contains(&kind))),
        rules: rules.collect(),
    }
}
