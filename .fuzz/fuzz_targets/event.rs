#![no_main]

libfuzzer_sys::fuzz_target!(|json: &[u8]| meterbook_fuzz::check_event(json));
