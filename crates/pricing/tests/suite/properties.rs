//! Seeded property tests: token totals are conserved, formats agree, and costs match a decimal reference model.

use meterbook_pricing::{Buckets, Decimal, ItemKind, Money, PricingTerms, Quantities, UsageSource, parse_event};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::support::{CONTEXT, FLAT_CATALOG, build_event, build_pricer, price_event};

fn generate_count() -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), 0..10_u32, 0..500_000_u32]
}

fn generate_buckets() -> impl Strategy<Value = Buckets> {
    prop::array::uniform6(generate_count()).prop_map(|[input, cache_read, short, long, text, reasoning]| Buckets {
        input,
        cache_read,
        cache_write: short + long,
        cache_write_long: long,
        output: text + reasoning,
        reasoning,
    })
}

/// Encodes `tokens` in each usage format that can represent all of its counts.
fn encode_in_all_formats(tokens: Buckets) -> Vec<Value> {
    let Buckets { input, cache_read: read, cache_write: write, cache_write_long: long, output, reasoning } = tokens;
    let (prompt, text) = (tokens.prompt_tokens(), output - reasoning);
    let total = prompt + u64::from(output);
    let cache_ttls = json!({"ephemeral_5m_input_tokens": write - long, "ephemeral_1h_input_tokens": long});
    let mut usages = vec![
        json!({"input_tokens": input, "cache_read_input_tokens": read, "cache_creation_input_tokens": write, "cache_creation": cache_ttls, "output_tokens": output}),
        json!({"input_tokens": prompt, "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": write, "cache_write_tokens_details": {"ttl_12h_tokens": long}}, "output_tokens": output, "output_tokens_details": {"reasoning_tokens": reasoning}, "total_tokens": total}),
        json!({"inputTokens": input, "cacheReadInputTokens": read, "cacheReadInputTokenCount": read, "cacheWriteInputTokens": write, "cacheDetails": [{"ttl": "1h", "inputTokens": long}], "outputTokens": output, "totalTokens": total}),
        json!({"prompt_tokens": prompt, "cache_read_input_tokens": read, "cache_creation_input_tokens": write, "prompt_tokens_details": {"cached_tokens": read, "cache_creation_token_details": cache_ttls}, "completion_tokens": output, "total_tokens": total}),
    ];
    if long == 0 {
        usages.extend([
            json!({"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": write}, "completion_tokens": output, "completion_tokens_details": {"reasoning_tokens": reasoning}, "total_tokens": total}),
            json!({"inputTokens": prompt, "inputTokenDetails": {"noCacheTokens": input, "cacheReadTokens": read, "cacheWriteTokens": write}, "outputTokens": output, "outputTokenDetails": {"reasoningTokens": reasoning}, "totalTokens": total}),
            json!({"inputTokens": {"total": prompt, "noCache": input, "cacheRead": read, "cacheWrite": write}, "outputTokens": {"total": output, "text": text, "reasoning": reasoning}}),
            json!({"gen_ai.usage.input_tokens": prompt, "gen_ai.usage.cache_read.input_tokens": read, "gen_ai.usage.cache_creation.input_tokens": write, "gen_ai.usage.output_tokens": output}),
        ]);
    }
    if write == 0 {
        usages.extend([
            json!({"promptTokenCount": prompt, "cachedContentTokenCount": read, "candidatesTokenCount": text, "thoughtsTokenCount": reasoning, "totalTokenCount": total}),
            json!({"prompt_token_count": prompt, "cached_content_token_count": read, "candidates_token_count": text, "thoughts_token_count": reasoning}),
            json!({"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": read}, "completion_tokens": text, "completion_tokens_details": {"reasoning_tokens": reasoning}, "total_tokens": total}),
            json!({"prompt_tokens": prompt, "prompt_cache_hit_tokens": read, "prompt_cache_miss_tokens": input, "completion_tokens": output}),
            json!({"input_tokens": prompt, "cached_input_tokens": read, "output_tokens": output, "reasoning_output_tokens": reasoning}),
            json!({"inputTokens": prompt, "cachedInputTokens": read, "outputTokens": text, "reasoningTokens": reasoning, "totalTokens": total}),
            json!({"prompt_eval_count": prompt, "prompt_eval_cached_count": read, "eval_count": output}),
        ]);
    }
    usages
}

/// At most ten digits and twelve decimal places, so that the 28-digit reference model never rounds.
fn generate_rate() -> impl Strategy<Value = Decimal> {
    (0..10_000_000_000_i64, prop_oneof![Just(7_u32), 7..=12_u32])
        .prop_map(|(digits, scale)| Decimal::new(digits, scale))
}

fn round_to_money(amount: Decimal) -> Money {
    amount.round_dp(18).to_string().parse().unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 512, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn request_costs_the_same_in_every_format(tokens in generate_buckets()) {
        let mut pricer = build_pricer(FLAT_CATALOG);
        let quantities = Quantities { tokens, ..Quantities::default() };
        let card = pricer.find_rate_card(&PricingTerms { model: "m", ..PricingTerms::default() }).unwrap();
        let expected = json!([card.compute_cost(&quantities, UsageSource::Reported, true).cost, tokens.input, tokens.cache_read, tokens.cache_write, tokens.output, []]);
        for usage in encode_in_all_formats(tokens) {
            let line = &price_event(&mut pricer, &build_event(json!({"usage": usage})))[0];
            let actual = &line["tokens"];
            let actual = json!([line["cost"], actual["input"], actual["cache_read"], actual["cache_write"], actual["output"], line["flags"]]);
            prop_assert_eq!(&actual, &expected, "{}", usage);
        }
    }

    #[test]
    fn buckets_sum_to_total_with_contradictory_counts(
        [prompt, read, write, long, output, reasoning, audio, surplus] in prop::array::uniform8(generate_count()),
    ) {
        let total = prompt + output + surplus;
        let details = json!({"cached_tokens": read, "cache_write_tokens": write, "audio_tokens": audio, "ephemeral_1h_input_tokens": long});
        let usage = json!({"prompt_tokens": prompt, "prompt_tokens_details": details, "completion_tokens": output, "reasoning_tokens": reasoning, "total_tokens": total});
        let text = build_event(json!({"usage": usage})).to_string();
        let quantities = parse_event(text.as_bytes(), &CONTEXT).unwrap().lines[0].quantities;
        let tokens = quantities.tokens;
        prop_assert_eq!(tokens.prompt_tokens() + u64::from(tokens.output), u64::from(total));
        prop_assert!(tokens.reasoning <= tokens.output && tokens.cache_write_long <= tokens.cache_write);
        prop_assert!(quantities.audio_input <= tokens.input && quantities.audio_cache_read <= tokens.cache_read);
    }

    #[test]
    fn cost_matches_decimal_reference_model(
        tokens in generate_buckets(),
        searches in 0..5_u32,
        [input, output, search, per_request] in prop::array::uniform4(generate_rate()),
        [read, write, long] in prop::array::uniform3(prop::option::of(generate_rate())),
        (discount, markup) in (0..=1000_i64, 0..300_i64),
    ) {
        let (discount, markup) = (Decimal::new(discount, 3), Decimal::new(markup, 2));
        let optional = [("cache_read", read), ("cache_write", write), ("cache_write_long", long)];
        let optional: String = optional.iter().filter_map(|(key, price)| Some(format!("{key} = {}\n", (*price)?))).collect();
        let mut pricer = build_pricer(&format!(
            "[[models]]\nid = 'm'\ninput = {input}\noutput = {output}\nweb_search = {search}\nper_request = {per_request}\n\
             {optional}[[plans]]\nid = 'p'\ndefault = true\ndiscount = {discount}\nmarkup = {markup}"
        ));
        let card = pricer.find_rate_card(&PricingTerms { model: "m", ..PricingTerms::default() }).unwrap();

        let to_decimal = Decimal::from;
        let compute_list_cost = |read: Decimal, write: Decimal, long: Decimal| {
            let per_million = to_decimal(tokens.input) * input + to_decimal(tokens.cache_read) * read + to_decimal(tokens.output) * output
                + to_decimal(tokens.cache_write - tokens.cache_write_long) * write + to_decimal(tokens.cache_write_long) * long;
            (per_million / to_decimal(1_000_000) + to_decimal(searches) * search + per_request) * (Decimal::ONE + markup)
        };
        let list_cost = compute_list_cost(read.unwrap_or(input), write.unwrap_or(input), long.or(write).unwrap_or(input));
        let cost = round_to_money(list_cost * (Decimal::ONE - discount));
        let saved = round_to_money(compute_list_cost(input, input, input) * (Decimal::ONE - discount)) - cost;

        let quantities = Quantities { tokens, web_searches: searches, ..Quantities::default() };
        let (total, charge) = (card.compute_cost(&quantities, UsageSource::Reported, true), card.compute_charge(&quantities, UsageSource::Reported, true));
        prop_assert_eq!((total.cost, total.saved), (cost, saved));
        prop_assert_eq!((charge.cost, charge.saved, charge.list_cost), (cost, saved, round_to_money(list_cost)));
        prop_assert_eq!(charge.items.iter().map(|item| item.cost).sum::<Money>(), cost);
        prop_assert_eq!(charge.items.iter().map(|item| item.list_cost).sum::<Money>(), charge.cost + charge.discount);
    }

    #[test]
    fn money_round_trips_through_text(atto in -i128::MAX..=i128::MAX, shift in 0..127_u32) {
        let amount = Money::from_atto(atto >> shift);
        prop_assert_eq!(amount.to_string().parse(), Ok(amount));
    }
}

#[test]
fn cost_at_maximum_rates_and_counts_does_not_overflow() {
    let prices: String = ItemKind::ALL.iter().map(|kind| format!("{} = 1e9\n", kind.as_str())).collect();
    let max_count = u32::MAX;
    let tokens = Buckets {
        input: max_count,
        cache_read: max_count,
        cache_write: max_count,
        output: max_count,
        ..Buckets::default()
    };
    let quantities = Quantities { tokens, web_searches: max_count, ..Quantities::default() };
    for (discount, cost) in [("0", "4294984475869180000"), ("1e-18", "4294984475869179995.70501552413082")] {
        let mut pricer =
            build_pricer(&format!("[[models]]\nid = 'm'\n{prices}[[plans]]\nid = 'p'\ndiscount = {discount}"));
        let card = pricer.find_rate_card(&PricingTerms { model: "m", plan: "p", ..PricingTerms::default() }).unwrap();
        assert_eq!(card.compute_charge(&quantities, UsageSource::Reported, true).cost.to_string(), cost);
    }
}
