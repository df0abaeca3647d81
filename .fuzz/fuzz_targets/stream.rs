#![no_main]

// The input is a response's text, inside an event that is otherwise valid.
libfuzzer_sys::fuzz_target!(|stream: &str| {
    let event = serde_json::json!({
        "request_id": "r", "timestamp": 1_791_192_600, "account": "a", "model": "m", "response": stream,
    });
    meterbook_fuzz::check_event(event.to_string().as_bytes());
});
