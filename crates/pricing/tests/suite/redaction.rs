//! Redaction removes prompt and completion text from every field. `support::assert_priced_events` checks that a
//! redacted event can still be replayed.

use meterbook_pricing::{parse_event, redact_event};
use serde_json::json;

use crate::support::{CONTEXT, build_event};

#[test]
fn redacted_event_and_rejection_contain_no_prompt_text() {
    let chunk = json!({"model": "m", "choices": [{"delta": {"content": "SECRET"}}]});
    let fields_with_text = [
        json!({"messages": [{"content": "SECRET"}]}),
        json!({"response": {"choices": [{"message": {"content": "SECRET"}}], "usage": {"prompt_tokens": 1}}}),
        json!({"response": format!("data: {chunk}\n\n")}),
        json!({"response": "SECRET"}),
        json!({"usage": {"response": "SECRET", "context": [777_777], "message": {"content": "777777"}, "eval_count": 1}}),
        json!({"usage": "SECRET"}),
        json!({"estimate": {"input_chars": "SECRET"}}),
        json!({"user": {"content": "SECRET"}, "tags": {"prompt": ["SECRET"]}}),
    ];
    for fields in fields_with_text {
        let event = build_event(fields).to_string();
        let redacted = redact_event(event.as_bytes()).unwrap();
        let message = parse_event(event.as_bytes(), &CONTEXT).err().map(|rejection| rejection.message);
        let stored_text = format!("{redacted}{message:?}");
        assert!(
            redacted.contains("acme") && !stored_text.contains("SECRET") && !stored_text.contains("777777"),
            "{stored_text}"
        );
    }
    assert_eq!(redact_event(b"SECRET"), None);
    assert_eq!(redact_event(b"[\"SECRET\"]"), None);
}

#[test]
fn flagged_raw_usage_is_redacted_and_size_limited() {
    let flagged_usage = json!({"cached_tokens": 9, "prompt_eval_count": 5, "response": "SECRET"});
    let get_raw_usage =
        |usage| parse_event(build_event(json!({"usage": usage})).to_string().as_bytes(), &CONTEXT).unwrap().raw_usage;
    let redacted = r#"{"cached_tokens":9,"prompt_eval_count":5,"response":""}"#;
    assert_eq!(get_raw_usage(flagged_usage.clone()), redacted);
    assert_eq!(get_raw_usage(json!(vec![flagged_usage; 500])), format!("[{redacted},{redacted}]"));
}
