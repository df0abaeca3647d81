//! Claude Code and Codex logs.

use serde_json::{Value, json};

use super::support::{assert_lines_contain, create_reader, read_as_lines, read_with_defaults};
use crate::files::TableOptions;

fn to_json_lines(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn format_timestamp(second: f64) -> String {
    format!("2026-10-05T09:30:{second:06.3}Z")
}

fn create_assistant_line(id: &str, second: f64, input: u32, output: u32) -> Value {
    let usage = json!({"input_tokens": input, "cache_read_input_tokens": 0, "output_tokens": output});
    let request = id.strip_prefix("msg_").map(|rest| format!("req_{rest}"));
    json!({"type": "assistant", "sessionId": "s", "requestId": request, "timestamp": format_timestamp(second),
           "message": {"id": id, "model": "claude", "usage": usage, "content": [{"type": "text", "text": "private"}]}})
}

#[test]
fn claude_code_response_in_several_lines_uses_first_timestamp_and_last_usage() {
    let mut subagent = create_assistant_line("msg_2", 2.0, 7, 70);
    subagent["agentId"] = "a1".into();
    let mut notice = create_assistant_line("msg_3", 5.0, 0, 0);
    notice["message"]["model"] = "<synthetic>".into();
    let result =
        json!({"type": "user", "message": {"role": "assistant"}, "toolUseResult": {"usage": {"input_tokens": 9}}});
    let lines = [
        create_assistant_line("msg_1", 1.0, 5, 1),
        subagent,
        result,
        create_assistant_line("msg_1", 4.0, 5, 50),
        notice,
    ];
    let expected = [
        "msg_1 2026-10-05T09:30:01Z fallback claude [5, 0, 0, 50] s",
        "msg_2 2026-10-05T09:30:02Z fallback claude [7, 0, 0, 70] s/a1",
    ];
    assert_eq!(read_with_defaults(to_json_lines(&lines)), expected);
}

#[test]
fn claude_code_response_copied_to_another_file_is_emitted_only_with_higher_usage() {
    let mut reader = create_reader(TableOptions::default());
    assert_eq!(
        read_as_lines(
            &mut reader,
            to_json_lines(&[create_assistant_line("msg_1", 1.0, 5, 50), create_assistant_line("msg_2", 2.0, 5, 1)])
        )
        .len(),
        2
    );
    let copy = read_as_lines(
        &mut reader,
        to_json_lines(&[create_assistant_line("msg_1", 8.0, 5, 50), create_assistant_line("msg_2", 9.0, 5, 60)]),
    );
    assert_eq!(copy, ["msg_2 2026-10-05T09:30:02Z fallback claude [5, 0, 0, 60] s"]);
}

#[test]
fn claude_code_responses_with_repeated_message_id_get_distinct_request_ids() {
    let lines = read_with_defaults(to_json_lines(&[
        create_assistant_line("same", 1.0, 0, 0),
        create_assistant_line("same", 2.0, 5, 50),
        create_assistant_line("same", 3.0, 90, 10),
    ]));
    assert_lines_contain(
        &lines,
        &["09:30:01Z fallback claude [5, 0, 0, 50]", "09:30:03Z fallback claude [90, 0, 0, 10]"],
    );
    assert_ne!(lines[0].split(' ').next(), lines[1].split(' ').next());
}

#[test]
fn claude_code_invalid_line_is_rejected_without_its_text() {
    let mut invalid_line = create_assistant_line("msg_2", 2.0, 5, 50);
    invalid_line["timestamp"] = "private".into();
    let lines = read_with_defaults(to_json_lines(&[create_assistant_line("msg_1", 1.0, 5, 50), invalid_line]));
    assert_lines_contain(&lines, &["line 2: invalid_field: not a line of a Claude Code transcript", "msg_1"]);
    assert!(!lines[0].contains("private"));
}

fn create_codex_line(second: f64, kind: &str, payload: Value) -> Value {
    json!({"timestamp": format_timestamp(second), "type": kind, "payload": payload})
}

fn create_usage(input: u32) -> Value {
    json!({"input_tokens": input, "cached_input_tokens": input / 2, "output_tokens": input / 10})
}

fn create_token_count(second: f64, total: u32, last: Option<u32>) -> Value {
    let info = json!({"total_token_usage": create_usage(total), "last_token_usage": last.map(create_usage)});
    create_codex_line(second, "event_msg", json!({"type": "token_count", "info": info}))
}

fn create_turn_context(name: &str) -> Value {
    create_codex_line(0.0, "turn_context", json!({"model": name}))
}

#[test]
fn codex_token_count_becomes_one_request_with_model_of_its_turn() {
    let create_usage_record = |id, input| {
        create_codex_line(6.0, "token_usage_record", json!({"response_id": id, "usage": create_usage(input)}))
    };
    let create_compaction = |id| create_codex_line(7.0, "compacted", json!({"compaction_response_id": id}));
    let lines = [
        create_codex_line(0.0, "session_meta", json!({"id": "t", "source": "cli"})),
        create_turn_context("one"),
        create_codex_line(1.0, "event_msg", json!({"type": "token_count", "info": null})),
        create_token_count(2.0, 100, Some(100)),
        create_token_count(3.0, 100, Some(100)),
        create_turn_context("two"),
        create_token_count(4.0, 300, None),
        create_usage_record("local", 400),
        create_token_count(6.0, 700, Some(400)),
        create_compaction("local"),
        create_usage_record("remote", 800),
        create_compaction("remote"),
    ];
    let expected =
        ["one [50, 50, 0, 10] t", "two [100, 100, 0, 20] t", "two [200, 200, 0, 40] t", "two [400, 400, 0, 80] t"];
    assert_lines_contain(&read_with_defaults(to_json_lines(&lines)), &expected);
}

#[test]
fn codex_fork_omits_replayed_usage_with_or_without_parent_file() {
    let parent = [
        create_codex_line(0.0, "session_meta", json!({"id": "p"})),
        create_turn_context("m"),
        create_token_count(2.0, 100, Some(100)),
        create_token_count(9.0, 300, Some(200)),
    ];
    let create_fork = |meta: &Value, first, second| {
        let start = [
            create_codex_line(20.0, "session_meta", meta.clone()),
            create_codex_line(20.0, "session_meta", json!({"id": "p"})),
            create_turn_context("m"),
        ];
        to_json_lines(&start)
            + &to_json_lines(&[
                create_token_count(first, 100, Some(100)),
                create_token_count(second, 300, Some(200)),
                create_token_count(29.0, 700, Some(400)),
            ])
    };
    let expected = ["09:30:29Z fallback m [200, 200, 0, 40] c"];
    let spawned = json!({"id": "c", "source": {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}});
    for meta in [json!({"id": "c", "forked_from_id": "p"}), spawned] {
        assert_lines_contain(&read_with_defaults(create_fork(&meta, 20.6, 21.2)), &expected);
        assert_lines_contain(&read_with_defaults(create_fork(&meta, 2.0, 9.0)), &expected);

        let mut reader = create_reader(TableOptions::default());
        assert_eq!(read_as_lines(&mut reader, to_json_lines(&parent)).len(), 2);
        assert_lines_contain(&read_as_lines(&mut reader, create_fork(&meta, 22.0, 25.0)), &expected);
        assert_lines_contain(&read_as_lines(&mut reader, to_json_lines(&parent)), &[]);
    }
}

#[test]
fn codex_fork_without_replay_keeps_immediate_first_response() {
    let lines = [
        create_codex_line(0.0, "session_meta", json!({"id": "c", "forked_from_id": "p"})),
        create_turn_context("m"),
        create_codex_line(
            0.4,
            "token_usage_record",
            json!({"thread_id": "c", "response_id": "r", "usage": create_usage(400)}),
        ),
        create_token_count(0.4, 700, Some(400)),
    ];
    assert_lines_contain(&read_with_defaults(to_json_lines(&lines)), &["m [200, 200, 0, 40] c"]);
}
