//! Import of the genai-prices and LiteLLM price lists. The prices are fictional.

use meterbook_pricing::{ImportError, import_prices};
use serde_json::{Value, json};

use crate::support::assert_priced_events;

/// Builds a test case that expects `cost` for one million cache read tokens.
fn build_cost_case(mut fields: Value, cost: Value) -> (Value, Value) {
    fields["usage"] = json!({"input_tokens": 0, "cache_read_input_tokens": 1_000_000});
    (fields, json!({"cost": cost}))
}

#[test]
fn genai_prices_import_preserves_history_tiers_variants_and_providers() {
    let price_list = json!([
        {"id": "groq", "models": [{"id": "m", "match": {"equals": "openai/m"}, "prices": {"input_mtok": 9}}]},
        {"id": "openai", "models": [
            {"id": "m", "match": {"or": [{"starts_with": "m"}, {"equals": "em"}, {"regex": "^x"}]},
             "prices": [
                {"prices": {"input_mtok": 1, "cache_read_mtok": 0.180_000_000_000_000_02, "output_image_mtok": 30}},
                {"constraint": {"start_date": "2026-11-01"},
                 "prices": {"input_mtok": {"base": 2, "tiers": [{"start": 200_000, "price": 4}]}}}],
             "price_variants": [
                {"when": {"processing": "batch"}, "prices": {"cache_read_mtok": 0.05}},
                {"when": {"processing": "batch"}, "prices": {"cache_read_mtok": 0.07}},
                {"when": {"route": "eu"}, "prices": {"input_mtok": 3}}]},
            {"id": "voice", "match": {"equals": "voice"}, "prices": {"audio_hours": 1}}]},
    ]);
    let imported = import_prices(&price_list.to_string(), &[]).unwrap();
    assert_priced_events(
        &imported.toml,
        [
            build_cost_case(json!({"model": "em"}), json!("0.18")),
            build_cost_case(json!({"timestamp": "2026-11-01T00:00:00Z"}), json!("4")),
            build_cost_case(json!({"service_tier": "batch"}), json!("0.05")),
            build_cost_case(json!({"model": "openai/m", "provider": "groq"}), json!("9")),
            build_cost_case(json!({"model": "m-variant"}), Value::Null),
            build_cost_case(json!({"model": "voice"}), Value::Null),
            (json!({"usage": {"prompt_tokens": 1}}), json!({"flags": ["unexpressed_charge"]})),
        ],
    );
    assert_eq!(
        imported.omissions,
        [
            "voice at openai: left out, as it has no price per token",
            "m: cannot express the price of output image tokens",
            "m: cannot express the price when route is eu",
        ]
    );
    assert!(matches!(
        import_prices(&price_list.to_string(), &["grok".to_owned()]),
        Err(ImportError::UnknownProvider(..))
    ));
}

#[test]
fn deepseek_peak_prices_exclude_weekends_and_earlier_dates() {
    let build_peak_entry =
        |start, end| json!({"constraint": {"start_time": start, "end_time": end}, "prices": {"input_mtok": 2}});
    let prices = json!([{"prices": {"input_mtok": 1}}, build_peak_entry("01:00:00Z", "04:00:00Z"), build_peak_entry("06:00:00Z", "10:00:00Z")]);
    let price_list =
        json!({"providers": [{"id": "deepseek", "models": [{"id": "m", "match": {"equals": "m"}, "prices": prices}]}]});
    let build_case_on_day =
        |day, cost| build_cost_case(json!({"timestamp": format!("2026-{day}T02:00:00Z")}), json!(cost));
    assert_priced_events(
        &import_prices(&price_list.to_string(), &[]).unwrap().toml,
        [
            build_case_on_day("08-14", "1"),
            build_case_on_day("08-22", "2"),
            build_case_on_day("09-05", "1"),
            build_case_on_day("09-07", "2"),
        ],
    );
}

#[test]
fn litellm_import_converts_key_suffixes_to_rules() {
    let price_list = json!({
        "sample_spec": {"litellm_provider": "one of them", "input_cost_per_token": 0},
        "latest": {"alias_of": "m"},
        "m": {"litellm_provider": "openai", "input_cost_per_token": 4.000_000_000_000_000_3e-7,
              "input_cost_per_token_above_200k_tokens": 8e-7, "input_cost_per_token_batches": 2e-7,
              "input_cost_per_token_above_200k_tokens_batches": 5e-7, "output_cost_per_image": 0.04,
              "off_peak_pricing": {"windows": [{"hours_utc": "00:00-00:00", "weekdays": [7]}], "input_cost_per_token": 1e-7},
              "scheduled_pricing": [{"effective_at": "2026-12-01T08:00:00Z", "input_cost_per_token": 3e-6}]},
        "ranged": {"litellm_provider": "dashscope", "tiered_pricing": [
            {"range": [0, 256_000.0], "input_cost_per_token": 1e-6}, {"range": [256_000.0, 1e6], "input_cost_per_token": 7e-6}]},
        "painter": {"litellm_provider": "openai", "input_cost_per_token": 0, "output_cost_per_image": 0.04},
    });
    let imported = import_prices(&price_list.to_string(), &[]).unwrap();
    assert!(imported.models == 2 && imported.omissions.len() == 2 && imported.toml.contains("input = \"0.4\""));
    assert_priced_events(
        &imported.toml,
        [
            build_cost_case(json!({"model": "latest"}), json!("0.8")),
            build_cost_case(json!({"service_tier": "batch"}), json!("0.5")),
            build_cost_case(json!({"timestamp": "2026-10-04T23:59:00Z"}), json!("0.1")),
            build_cost_case(json!({"timestamp": "2026-12-01T08:00:00Z"}), json!("3")),
            build_cost_case(json!({"model": "ranged"}), json!("7")),
            build_cost_case(json!({"model": "painter"}), Value::Null),
        ],
    );
}

#[test]
fn import_rejects_unrecognized_formats() {
    for text in ["", "7", "[7]", "{}", r#"{"data": [{"id": "m"}]}"#] {
        assert!(import_prices(text, &[]).unwrap_err().to_string().contains("LiteLLM"), "{text}");
    }
}
