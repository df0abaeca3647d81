//! The itemized cost of one request line: quantity × rate = cost, with notes on the source of the rates.

use askama::Template;
use meterbook_auth::Scope;
use meterbook_pricing::{PriceSource, RateCard};
use meterbook_query::{ItemView, LineView, RequestView};

use crate::format;

#[derive(Template)]
#[template(path = "components/bill.html")]
pub(crate) struct Bill {
    model: String,
    items: Vec<BillItem>,
    /// The list cost, the discount's label and its amount.
    discount: Option<(String, String, String)>,
    cost: String,
    /// The cost without caching, the difference from it, and whether that difference is a loss.
    saving: Option<(String, String, bool)>,
    notes: Vec<String>,
}

struct BillItem {
    name: &'static str,
    class: &'static str,
    note: Option<String>,
    quantity: String,
    rate: String,
    cost: String,
}

pub(crate) fn build_bill(view: &LineView, scope: &Scope) -> Bill {
    let request = &view.request;
    let mut bill = Bill {
        model: request.model.clone(),
        items: Vec::new(),
        discount: None,
        cost: super::format_cost(request),
        saving: None,
        notes: Vec::new(),
    };
    if request.failed {
        bill.notes.push("The request failed with no usage, so it costs nothing.".into());
        return bill;
    }
    if request.estimated {
        bill.notes.push("The provider's usage is missing, so these counts are an estimate.".into());
    }
    let (Some(card), Some(cost), Some(saved)) = (&view.rate_card, request.cost, request.saved) else {
        let buckets = super::BUCKETS.into_iter().zip(super::get_bucket_counts(&request.tokens));
        bill.items.extend(buckets.map(|((name, class), count)| {
            let (rate, cost) = (format::PLACEHOLDER.into(), format::PLACEHOLDER.into());
            BillItem { name, class, note: None, quantity: format::format_count(count), rate, cost }
        }));
        bill.notes.push("This model has no price, so the request is in no total of money.".into());
        return bill;
    };
    let format_amount = |amount| format::format_exact_money(amount, card.currency);
    bill.items.extend(view.items.iter().map(|view| build_item(view, request, card)));
    bill.discount = view.list_cost.zip(view.discount).filter(|_| !card.discount.is_zero()).map(|(list, discount)| {
        (
            format_amount(list),
            format!("Discount of {}, plan {}", format::format_fraction(card.discount), card.plan),
            format_amount(-discount),
        )
    });
    bill.saving = (request.tokens.cached_tokens() > 0).then(|| {
        let (uncached_cost, is_loss) = (cost + saved, saved.atto() < 0);
        let share = format::format_percent(saved.atto().abs(), uncached_cost.atto());
        (
            format_amount(uncached_cost),
            format!("{} ({share})", format_amount(if is_loss { -saved } else { saved })),
            is_loss,
        )
    });
    bill.notes.extend(describe_rate_card(card, scope));
    bill
}

fn build_item(view: &ItemView, request: &RequestView, card: &RateCard) -> BillItem {
    let (name, class, unit) = describe_item_kind(view.kind);
    let reasoning = request.tokens.reasoning;
    let note = if card.fallbacks.iter().any(|kind| kind.as_str() == view.kind) {
        Some("has no price of its own".into())
    } else {
        (view.kind == "output" && reasoning > 0)
            .then(|| format!("with {} of reasoning", format::format_count(reasoning)))
    };
    BillItem {
        name,
        class,
        note,
        quantity: format::format_count(view.quantity),
        rate: format!("{}{unit}", format::format_price(&view.rate, card.currency)),
        cost: format::format_exact_money(view.list_cost, card.currency),
    }
}

fn describe_rate_card(card: &RateCard, scope: &Scope) -> Vec<String> {
    // A customer's rates may include a markup, so they are not described as list prices.
    let catalog = if card.source == PriceSource::Bundle && !scope.is_customer() {
        "the bundled list prices"
    } else {
        "the price catalog"
    };
    let mut notes = vec![match card.rules.is_empty() {
        true => format!("The rates are from {catalog}, as they stood for this request."),
        false => format!("The rates are from {catalog}, under the rule: {}.", card.rules.join("; ")),
    }];
    if !card.markup.is_zero() {
        notes.push(format!("They include a markup of {}, plan {}.", format::format_fraction(card.markup), card.plan));
    }
    if let (Some(rate), Some(original)) = (card.exchange_rate, card.original_currency) {
        notes.push(format!("They were converted at {rate} {} for 1 {original}.", card.currency));
    }
    if !card.unexpressed_charges.is_empty() {
        notes.push(format!("Not in the cost: {}.", card.unexpressed_charges.join(", ")));
    }
    notes
}

/// Returns an item kind's label, CSS class and rate unit suffix.
pub(crate) fn describe_item_kind(kind: &'static str) -> (&'static str, &'static str, &'static str) {
    const PER_MILLION: &str = "\u{a0}/\u{a0}M";
    match kind {
        "input" => ("Input", "input", PER_MILLION),
        "cache_read" => ("Cache read", "read", PER_MILLION),
        "cache_write" => ("Cache write", "write", PER_MILLION),
        "cache_write_long" => ("Cache write, long", "write", PER_MILLION),
        "output" => ("Output", "output", PER_MILLION),
        "audio_input" => ("Audio input", "input", PER_MILLION),
        "audio_cache_read" => ("Audio cache read", "read", PER_MILLION),
        "audio_output" => ("Audio output", "output", PER_MILLION),
        "web_search" => ("Web search", "other", "\u{a0}each"),
        "per_request" => ("Request fee", "other", "\u{a0}each"),
        unknown => (unknown, "other", ""),
    }
}
