//! Plans, exchange rates, and the stored and customer-facing forms of a rate card.

use meterbook_pricing::{Buckets, Catalog, ItemKind, PricingTerms, Quantities, RateCard, UsageSource};
use serde_json::json;

use crate::support::{assert_priced_events, build_pricer};

const OCTOBER_MS: i64 = 1_791_192_600_000;
const CATALOG: &str = r#"
[[models]]
id = "m"
input = 2
output = 8
per_request = "0.001"
rules = [{ provider = "upstream", output = 6 }, { service_tier = "flex", input = 1 }]

[[plans]]
id = "pro"
accounts = ["acme"]
until = 2026-10-01
discount = 0.5

[[plans]]
id = "pro"
accounts = ["acme"]
from = 2026-10-01
discount = 0.1
models = [{ id = "m", input = 1.5, rules = [{ service_tier = "batch", input = 0.5 }] }]

[[plans]]
id = "resale"
default = true
markup = 0.25
currency = "EUR"

[[exchange_rates]]
base = "USD"
quote = "EUR"
from = 2026-10-01
rate = 0.8

[[exchange_rates]]
base = "USD"
quote = "EUR"
from = 2026-09-01
rate = 0.9
"#;

fn build_rate_card(provider: &str) -> RateCard {
    let terms = PricingTerms { model: "m", provider, timestamp_ms: OCTOBER_MS, ..PricingTerms::default() };
    RateCard::clone(build_pricer(CATALOG).find_rate_card(&terms).unwrap())
}

#[test]
fn plan_and_exchange_rate_are_selected_by_request_timestamp() {
    let build_case = |mut fields: serde_json::Value, day: &str, expected| {
        fields["usage"] = json!({"prompt_tokens": 1000});
        fields["timestamp"] = json!(format!("2026-{day}T00:00:00Z"));
        (fields, expected)
    };
    assert_priced_events(
        CATALOG,
        [
            build_case(json!({}), "09-30", json!({"cost": "0.0015", "currency": "USD"})),
            build_case(json!({}), "10-01", json!({"cost": "0.00225"})),
            build_case(json!({"service_tier": "flex"}), "10-01", json!({"cost": "0.00225"})),
            build_case(json!({"service_tier": "batch"}), "10-01", json!({"cost": "0.00135"})),
            build_case(json!({"account": "new"}), "08-31", json!({"cost": null})),
            build_case(json!({"account": "new"}), "09-30", json!({"cost": "0.003375", "currency": "EUR"})),
            build_case(json!({"account": "new"}), "10-01", json!({"cost": "0.003", "flags": []})),
            build_case(json!({"account": "new", "plan": "pro"}), "10-01", json!({"cost": "0.00225"})),
            build_case(json!({"plan": "typo"}), "10-01", json!({"cost": "0.00225", "flags": ["unknown_plan"]})),
            build_case(
                json!({"account": "new", "plan": "x"}),
                "10-01",
                json!({"cost": "0.003", "flags": ["unknown_plan"]}),
            ),
        ],
    );
}

#[test]
fn stored_rate_card_round_trips_with_same_json_and_id() {
    let stored = concat!(
        r#"{"model":"m","currency":"USD","rates":{"input":"2","output":"8"},"fallbacks":["cache_read"],"#,
        r#""plan":"pro","discount":"0.1","source":"file","rules":["flex tier"]}"#
    );
    let stored_card: RateCard = serde_json::from_str(stored).unwrap();
    assert_eq!(
        (serde_json::to_string(&stored_card).unwrap().as_str(), stored_card.id()),
        (stored, 10_831_463_851_733_325_223)
    );

    let new_card = build_rate_card("upstream");
    let round_tripped: RateCard = serde_json::from_str(&serde_json::to_string(&new_card).unwrap()).unwrap();
    assert!(
        round_tripped == new_card && round_tripped.id() == new_card.id() && new_card.id() != build_rate_card("").id()
    );
    assert_eq!(
        json!([new_card.exchange_rate, new_card.original_currency, new_card.markup]),
        json!(["0.8", "USD", "0.25"])
    );
}

#[test]
fn customer_rate_card_keeps_cost_and_hides_markup_and_provider() {
    let (card, price_list) =
        (build_rate_card("upstream"), Catalog::parse(CATALOG).unwrap().list_prices(Some("new"), OCTOBER_MS));
    let quantities =
        Quantities { tokens: Buckets { input: 7, output: 11, ..Buckets::default() }, ..Quantities::default() };
    assert_eq!(
        card.for_customer().compute_charge(&quantities, UsageSource::Reported, true),
        card.compute_charge(&quantities, UsageSource::Reported, true)
    );

    let (operator_json, customer_json) =
        (json!([card, price_list[0]]).to_string(), json!([card.for_customer(), price_list[0].for_customer()]));
    for hidden_text in ["markup", "upstream", "provider", "catalog_rates"] {
        assert!(
            operator_json.contains(hidden_text) && !customer_json.to_string().contains(hidden_text),
            "{hidden_text}"
        );
    }
    assert_eq!(customer_json[1]["rules"], json!([{"conditions": "flex tier", "rates": price_list[0].rules[1].rates}]));
    assert_eq!(price_list[0].rules[1].rates[&ItemKind::CacheRead].to_string(), "1");
}

#[test]
fn per_request_fee_applies_only_to_billable_main_line() {
    let list_item_kinds = |usage_source, is_main_line| {
        let charge = build_rate_card("").compute_charge(&Quantities::default(), usage_source, is_main_line);
        assert_eq!(
            charge.cost,
            build_rate_card("").compute_cost(&Quantities::default(), usage_source, is_main_line).cost
        );
        charge.items.iter().map(|item| item.kind).collect::<Vec<_>>()
    };
    assert_eq!(list_item_kinds(UsageSource::Estimated, true), [ItemKind::PerRequest]);
    assert_eq!(
        (list_item_kinds(UsageSource::Reported, false), list_item_kinds(UsageSource::Failed, true)),
        (vec![], vec![])
    );
}

#[test]
fn rule_service_tier_is_normalized_like_event_tier() {
    let build_case = |tier| (json!({"service_tier": tier, "usage": {"prompt_tokens": 1000}}), json!({"cost": "0.001"}));
    let catalog =
        "[[models]]\nid = 'm'\ninput = 2\noutput = 8\nrules = [{ service_tier = 'ON_DEMAND_FLEX', input = 1 }]";
    assert_priced_events(catalog, [build_case("flex"), build_case("ON_DEMAND_FLEX")]);
}

#[test]
fn unexpressed_file_search_charge_stays_on_card_without_flag() {
    for (charge, flags) in [("file searches", json!([])), ("input image tokens", json!(["unexpressed_charge"]))] {
        let catalog =
            format!("[[models]]\nid = 'm'\ninput = 2\noutput = 8\nunexpressed_charges = ['the price of {charge}']");
        assert_priced_events(&catalog, [(json!({"usage": {"prompt_tokens": 1}}), json!({"flags": flags}))]);
        let terms = PricingTerms { model: "m", ..PricingTerms::default() };
        assert_eq!(build_pricer(&catalog).find_rate_card(&terms).unwrap().unexpressed_charges.len(), 1);
    }
    let two_charge_catalog = "[[models]]\nid = 'm'\ninput = 2\noutput = 8\n\
                unexpressed_charges = ['the price of file searches', 'the price of input image tokens']";
    assert_priced_events(
        two_charge_catalog,
        [(json!({"usage": {"prompt_tokens": 1}}), json!({"flags": ["unexpressed_charge"]}))],
    );
}
