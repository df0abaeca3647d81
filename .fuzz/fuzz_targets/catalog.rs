#![no_main]

use meterbook_fuzz::{NOW_MS, check_rate_card};
use meterbook_pricing::{Buckets, Catalog, PriceSource, Quantities};

libfuzzer_sys::fuzz_target!(|toml: &str| {
    let max_count = u32::MAX;
    let tokens = Buckets {
        input: max_count,
        cache_read: max_count,
        cache_write: max_count,
        cache_write_long: 7,
        output: max_count,
        reasoning: 0,
    };
    let quantities =
        Quantities { tokens, audio_input: 1, audio_cache_read: 2, audio_output: 3, web_searches: max_count };
    match Catalog::parse(toml) {
        Ok(catalog) if catalog.count_models(PriceSource::Bundle) > 0 => {}
        Ok(catalog) => {
            for account in [None, Some("acme")] {
                catalog.list_prices(account, NOW_MS).iter().for_each(|model| check_rate_card(&model.card, &quantities));
            }
        }
        Err(error) => assert!((1..=toml.matches('\n').count() + 1).contains(&error.line)),
    }
});
