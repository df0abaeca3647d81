//! Catalog parsing, model name resolution and rule evaluation.

use std::sync::Arc;

use meterbook_pricing::{CacheHints, Catalog, ItemKind, PriceSource, Pricer, PricingTerms};
use serde_json::json;

use crate::support::{FLAT_CATALOG, assert_priced_events, build_pricer};

#[test]
fn invalid_catalog_error_includes_line_number() {
    let cases = [
        ("ouptut = 1", 8, "unknown key \"ouptut\""),
        ("web_search = \"0,01\"", 8, "web_search must be a number"),
        ("web_search = -1", 8, "from 0"),
        ("web_search = nan", 8, "from 0"),
        ("currency = \"euro\"", 8, "three letters"),
        ("cache_ttl = \"soon\"", 8, "cache_ttl"),
        ("input = 3", 8, "duplicate"),
        ("[[models]]\nid = \"M\"\ninput = 1\noutput = 1", 9, "already a model"),
        ("[[models]]\nid = \"n\"\ninput = 1", 9, "no output price"),
        ("[[models.rules]]\nservice_tier = \"flex\"", 8, "no price"),
        ("[[models.rules]]\nfrom = 2026-07-01T00:00:00\ninput = 1", 9, "zone"),
        ("[[models.rules]]\nfrom = 2026-07-01\nuntil = 2026-07-01\ninput = 1", 10, "after from"),
        ("[[models.rules]]\nhours_utc = [\"9-17\"]\ninput = 1", 9, "hours_utc"),
        ("[[models.rules]]\nweekdays = []\ninput = 1", 9, "weekdays"),
        ("[[plans]]\nid = \"p\"\ndiscount = 10", 10, "from 0 to 1"),
        (
            "[[plans]]\nid = \"p\"\naccounts = [\"a\"]\n[[plans]]\nid = \"q\"\naccounts = [\"a\"]",
            13,
            "two plans at once",
        ),
        ("[[plans]]\nid = \"p\"\n[[plans]]\nid = \"p\"", 11, "already a plan"),
        ("[[plans]]\nid = \"p\"\ncurrency = \"EUR\"", 10, "exchange_rates"),
        ("[[plans]]\nid = \"p\"\n[[plans.models]]\nid = \"n\"", 11, "no model"),
        ("web_search = 1e9\n[[plans]]\nid = \"p\"\nmarkup = 1", 9, "past the limit"),
    ];
    for (extra_toml, line, message_fragment) in cases {
        let error = Catalog::parse(&format!("{}{extra_toml}\n", FLAT_CATALOG.replace("\n[[", "[["))).unwrap_err();
        assert!(error.line == line && error.to_string().contains(message_fragment), "{extra_toml}: {error}");
    }
    assert_eq!(Catalog::parse("\n").unwrap_err().to_string(), "line 1: the catalog is empty");
}

#[test]
fn catalog_with_bom_and_crlf_parses_unquoted_numbers_exactly() {
    let mut pricer =
        build_pricer("\u{feff}[[models]]\r\nid = 'm'\r\ninput = 0.123456789012345678901\r\noutput = 1_0e-1\r\n");
    let card = pricer.find_rate_card(&PricingTerms { model: "m", ..PricingTerms::default() }).unwrap();
    assert_eq!(card.get_rate(ItemKind::Input).to_string(), "0.123456789012345678901");
    assert_eq!(card.get_rate(ItemKind::Output).to_string(), "1");
}

#[test]
fn model_name_resolves_without_fuzzy_matching() {
    let build_model_toml =
        |id, aliases| format!("[[models]]\nid = '{id}'\naliases = {aliases}\ninput = 1\noutput = 1\n");
    let toml = build_model_toml("Glm-5.2", "['zhipu-large', 'b']")
        + &build_model_toml("glm-5.2-2026-01-01", "[]")
        + &build_model_toml("b", "[]");
    let catalog = Catalog::parse(&toml).unwrap();
    for name in ["glm-5.2", "ZHIPU-large", "openrouter/z-ai/glm-5.2", "glm-5.2-20260701", "x/glm-5.2@20260701"] {
        assert_eq!(catalog.resolve_model_id(name), Some("Glm-5.2"), "{name}");
    }
    assert_eq!(catalog.resolve_model_id("z-ai/glm-5.2-2026-01-01"), Some("glm-5.2-2026-01-01"));
    assert_eq!(catalog.resolve_model_id("b"), Some("b"));
    for name in
        ["glm-5.2-honey", "glm-5", "glm-5.2-0701", "glm-5.2-20261399", "glm-5.2:free", "glm-5.2/x", "", "é-20260701"]
    {
        assert!(!catalog.contains_model(name), "{name}");
    }
}

#[test]
fn bundled_models_are_fallbacks_only_when_enabled() {
    let file_toml = "[[models]]\nid = 'gpt-4o'\naliases = ['claude-sonnet-4-5']\ninput = 1\noutput = 1\ncache_ttl = '24h'\ncache_min_tokens = 64";
    assert!(!Catalog::parse(file_toml).unwrap().contains_model("gpt-5"));
    let catalog = Catalog::parse(&format!("bundled = true\n{file_toml}")).unwrap();
    let get_source = |name| catalog.get_model_prices(name, None, 0).unwrap().source;
    assert_eq!(
        ["gpt-5", "gpt-4o", "gpt-4o-2024-05-13"].map(get_source),
        [PriceSource::Bundle, PriceSource::File, PriceSource::File]
    );
    assert_eq!(
        catalog
            .list_prices(None, 0)
            .iter()
            .filter(|model| model.id.starts_with("gpt-4o-2024") || model.id == "gpt-4o")
            .count(),
        1
    );
    assert_eq!(
        catalog.resolve_model_id("claude-sonnet-4.5"),
        Some("gpt-4o"),
        "a bundled alias resolves to the override"
    );
    assert_eq!(catalog.get_cache_hints("gpt-4o"), CacheHints { min_tokens: 64, ttl_seconds: 86_400 });
    assert_eq!(catalog.get_cache_hints("unknown"), CacheHints { min_tokens: 1024, ttl_seconds: 300 });
}

#[test]
fn bundled_model_without_provider_uses_vendor_price() {
    let mut pricer = Pricer::new(Arc::new(Catalog::bundled()));
    let mut get_input_rate = |model, provider| {
        let card = pricer.find_rate_card(&PricingTerms {
            model,
            provider,
            timestamp_ms: 1_791_192_600_000,
            ..PricingTerms::default()
        });
        card.unwrap().get_rate(ItemKind::Input).to_string()
    };
    assert_eq!(get_input_rate("claude-sonnet-4-5-20250929", ""), "3");
    assert_eq!(get_input_rate("claude-sonnet-4-5-20250929", "bedrock"), "3.3");
    assert_eq!(get_input_rate("us.anthropic.claude-sonnet-4-5-20250929-v1:0", ""), "3.3");
}

#[test]
fn rules_apply_in_order_before_fallback_prices() {
    let catalog = r#"
        [[models]]
        id = "m"
        input = 1
        output = 0
        rules = [
          { service_tier = "standard", provider = ["groq", "Cerebras"], input = 2 },
          { hours_utc = ["22:00-02:00"], weekdays = ["Sunday"], input = 3 },
          { from = 2026-10-10, until = "2026-10-11T01:00:00+00:00", input = 4 },
          { hours_utc = ["08:00-09:00"], input = 5 },
        ]"#;
    let build_case = |timestamp: &str, provider: &str, cost: &str| {
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": 1_000_000});
        (json!({"timestamp": timestamp, "provider": provider, "usage": usage}), json!({"cost": cost}))
    };
    assert_priced_events(
        catalog,
        [
            build_case("2026-10-09T23:59:59.999Z", "other", "1"),
            build_case("2026-10-09T23:59:59.999Z", "cerebras", "2"),
            build_case("2026-10-10T00:00:00Z", "groq", "4"),
            build_case("2026-10-11T00:59:59.999Z", "", "4"),
            build_case("2026-10-11T01:00:00Z", "", "3"),
            build_case("2026-10-11T02:00:00Z", "", "1"),
            build_case("2026-10-11T22:00:00Z", "", "3"),
            build_case("2026-10-12T00:00:00Z", "", "1"),
            build_case("2026-10-12T08:00:00Z", "", "5"),
            build_case("2026-10-12T09:00:00Z", "", "1"),
        ],
    );
}

#[test]
fn explicit_cache_rule_does_not_apply_to_automatic_caching() {
    let catalog = format!("{FLAT_CATALOG}rules = [{{ cache_mode = 'explicit', cache_read = 0.1 }}]");
    let build_case = |cache_type: Option<&str>, cost: &str| {
        let details = json!({"cached_tokens": 1_000_000, "cache_type": cache_type});
        (json!({"usage": {"prompt_tokens": 1_000_000, "prompt_tokens_details": details}}), json!({"cost": cost}))
    };
    assert_priced_events(&catalog, [build_case(Some("ephemeral"), "0.1"), build_case(None, "0.2")]);
}

#[test]
fn missing_audio_price_uses_first_available_fallback() {
    for (explicit_prices, expected) in [
        ("", ["1", "1", "2"]),
        ("audio_input = 3", ["3", "3", "2"]),
        ("audio_input = 3\ncache_read = 4", ["3", "4", "2"]),
        ("cache_read = 4\naudio_cache_read = 5\naudio_output = 6", ["1", "5", "6"]),
    ] {
        let mut pricer = build_pricer(&format!("[[models]]\nid = 'm'\ninput = 1\noutput = 2\n{explicit_prices}"));
        let card = pricer.find_rate_card(&PricingTerms { model: "m", ..PricingTerms::default() }).unwrap();
        let kinds = [ItemKind::AudioInput, ItemKind::AudioCacheRead, ItemKind::AudioOutput];
        assert_eq!(kinds.map(|kind| card.get_rate(kind).to_string()), expected, "{explicit_prices}");
    }
}

#[test]
fn pricer_returns_correct_cards_after_cache_eviction() {
    let plans: String = (0..9_000).map(|n| format!("[[plans]]\nid = 'p{n}'\n")).collect();
    let mut pricer = build_pricer(&format!("{FLAT_CATALOG}{plans}"));
    for n in 0..18_000 {
        let (model, plan) = (format!("v{n}/m"), format!("p{}", n % 9_000));
        assert_eq!(
            pricer
                .find_rate_card(&PricingTerms { model: &model, plan: &plan, ..PricingTerms::default() })
                .unwrap()
                .plan,
            plan
        );
    }
}
