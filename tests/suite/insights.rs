//! Cache findings. Each is tested with traffic that triggers it, and similar traffic that must not.

use meterbook_traffic::{DEMO_CATALOG, TrafficConfig, TrafficGenerator};
use serde_json::{Value, json};

use crate::support::{
    HttpClient, OCTOBER_QUERY, TestEnv, TestServer, build_chat_usage, build_event, merge_fields, parse_amount,
};

/// 2026-10-05T09:00:00Z
const START_SECONDS: i64 = 1_791_190_800;

/// Builds event fields for a turn of one session at `offset_seconds`, with Anthropic Messages usage.
fn build_turn(offset_seconds: i64, [read, written, input]: [u64; 3]) -> Value {
    let usage = json!({
        "input_tokens": input, "cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": 0,
    });
    json!({"timestamp": START_SECONDS + offset_seconds, "usage": usage, "session": "s", "key_id": "k", "provider": "first-upstream"})
}

fn build_periodic_turns(seconds: i64, count: i64, tokens: [u64; 3]) -> Vec<Value> {
    (0..count).map(|index| build_turn(index * seconds, tokens)).collect()
}

/// Builds a cache write and a cache hit, followed by `later_turns`.
fn build_conversation(later_turns: &[Value]) -> Vec<Value> {
    [&[build_turn(0, [0, 20_000, 0]), build_turn(30, [20_000, 0, 0])], later_turns].concat()
}

fn merge_into_each(events: Vec<Value>, overrides: Value) -> Vec<Value> {
    events.into_iter().map(|event| merge_fields(event, overrides.clone())).collect()
}

fn send_turns(server: &HttpClient, account: &str, turns: &[Value]) {
    let events = turns.iter().enumerate().map(|(index, turn)| {
        merge_fields(build_event(&format!("r{index}"), turn.clone()), json!({"account": account}))
    });
    server.send_events(&events.collect::<Vec<_>>());
}

fn list_findings(server: &HttpClient, query: &str) -> Vec<Value> {
    server.get_json(&format!("/api/v1/insights?{OCTOBER_QUERY}&{query}"))["data"].as_array().unwrap().clone()
}

fn get_evidence<'a>(finding: &'a Value, name: &str) -> &'a Value {
    &finding["evidence"].as_array().unwrap().iter().find(|evidence| evidence["name"] == name).unwrap()["value"]
}

/// Prices per million tokens are $2 for input, $0.20 for a cache read, $2.50 for a write and $4 for a long write.
#[test]
fn each_cache_fault_produces_only_its_finding_and_healthy_traffic_none() {
    let (cache_write, cache_read, uncached) = ([0, 20_000, 0], [20_000, 0, 0], [0, 0, 20_000]);
    let build_vendor_counter_usage =
        |cached: u64| merge_fields(build_chat_usage(20_000, 0, 0), json!({"kv_cache_reused_tokens": cached}));
    let long_write = json!({"usage": {"input_tokens": 0, "cache_creation_input_tokens": 20_000, "output_tokens": 0,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 20_000}}});
    let cases = [
        // Eleven requests could have read 20,000 tokens each, saving $1.80 per million.
        ("never_hit", 12, "0.396", build_periodic_turns(30, 12, uncached), build_periodic_turns(30, 12, [0, 0, 1_000])),
        // Nine tenths of 20,000 tokens at $10 per million.
        (
            "no_cache_price",
            1,
            "0.18",
            merge_into_each(build_conversation(&[]), json!({"model": "example-advisor"})),
            build_conversation(&[]),
        ),
        // Twelve requests paid a write premium of $0.50 per million.
        (
            "writes_seldom_read",
            12,
            "0.12",
            build_periodic_turns(30, 12, cache_write),
            build_conversation(&build_periodic_turns(30, 12, cache_read)[2..]),
        ),
        (
            "markers_dropped",
            2,
            "0.036",
            merge_into_each(build_periodic_turns(30, 2, uncached), json!({"cache_markers_dropped": true})),
            merge_into_each(build_conversation(&[]), json!({"cache_markers_dropped": false})),
        ),
        // One request wrote tokens that it could have read, at $2.30 more per million.
        (
            "expired",
            1,
            "0.046",
            build_conversation(&[build_turn(630, cache_write)]),
            vec![merge_fields(build_turn(0, cache_write), long_write), build_turn(630, cache_read)],
        ),
        (
            "model_switch",
            1,
            "0.0165",
            build_conversation(&[merge_fields(build_turn(60, uncached), json!({"model": "glm-5.2"}))]),
            build_conversation(&[
                merge_fields(build_turn(60, [0, 0, 2_000]), json!({"model": "glm-5.2"})),
                build_turn(90, cache_read),
            ]),
        ),
        (
            "upstream_switch",
            1,
            "0.046",
            build_conversation(&[merge_fields(build_turn(60, cache_write), json!({"provider": "second-upstream"}))]),
            build_conversation(&[merge_fields(build_turn(60, cache_read), json!({"provider": "second-upstream"}))]),
        ),
        (
            "compaction",
            1,
            "0.0115",
            build_conversation(&[build_turn(60, [0, 5_000, 0]), build_turn(90, [5_000, 100, 0])]),
            build_conversation(&[build_turn(60, [0, 5_000, 0]), build_turn(90, cache_read)]),
        ),
        (
            "parallel_writes",
            2,
            "0.092",
            build_periodic_turns(0, 3, cache_write),
            build_conversation(&[build_turn(30, cache_read), build_turn(30, cache_read)]),
        ),
        (
            "unread_counter",
            2,
            "0.036",
            merge_into_each(
                build_periodic_turns(30, 2, uncached),
                json!({"usage": build_vendor_counter_usage(19_000)}),
            ),
            merge_into_each(build_periodic_turns(30, 2, uncached), json!({"usage": build_vendor_counter_usage(0)})),
        ),
    ];
    let server = TestServer::start();
    for (kind, requests, potential_savings, faulty, healthy) in cases {
        send_turns(&server, kind, &faulty);
        send_turns(&server, &format!("no-{kind}"), &healthy);
        let findings = list_findings(&server, &format!("account={kind}"));
        let summarize =
            |finding: &Value| json!([finding["kind"], finding["requests"], finding["at_stake"], finding["inferred"]]);
        assert_eq!(
            findings.iter().map(summarize).collect::<Vec<_>>(),
            [json!([kind, requests, potential_savings, false])]
        );
        assert_eq!(findings[0]["what_if"], kind != "writes_seldom_read");
        assert_eq!(
            list_findings(&server, &format!("account=no-{kind}")),
            [] as [Value; 0],
            "healthy traffic for {kind}"
        );

        let linked_page =
            server.get(findings[0]["url"].as_str().unwrap().strip_prefix(&server.url).unwrap()).expect_success().text;
        let example = findings[0]["examples"][0]["request_id"].as_str().unwrap();
        assert!(linked_page.contains(&format!("id={example}&")), "the link of {kind} does not lead to its requests");
    }

    // Estimated usage carries no information about cache hits.
    send_turns(
        &server,
        "estimated",
        &merge_into_each(build_periodic_turns(30, 12, uncached), json!({"estimated": true})),
    );
    assert_eq!(list_findings(&server, "account=estimated"), [] as [Value; 0]);

    let expired = &list_findings(&server, "account=expired")[0];
    assert_eq!(get_evidence(expired, "median_pause_seconds"), 600);
    // The cost of two writes and a read, compared with one long write and two reads.
    assert_eq!(get_evidence(expired, "cost_as_billed"), "0.104");
    assert_eq!(get_evidence(expired, "cost_with_long_lifetime"), "0.088");
    let savings: Vec<_> = list_findings(&server, "").iter().map(|finding| parse_amount(&finding["at_stake"])).collect();
    assert!(savings.len() == 10 && savings.is_sorted_by(|a, b| a >= b), "{savings:?}");

    let switch = &list_findings(&server, "account=upstream_switch")[0];
    assert_eq!(get_evidence(switch, "commonest_switch"), "first-upstream → second-upstream");
    let customer = server.with_new_key("read", Some("upstream_switch"));
    assert_eq!(list_findings(&customer, "").len(), 1);
    for path in ["/api/v1/insights", "/cache"] {
        let text = customer.get(&format!("{path}?{OCTOBER_QUERY}")).expect_success().text;
        assert!(text.contains("served by another upstream") && !text.contains("-upstream"), "{text}");
    }
}

#[test]
fn findings_without_sessions_are_grouped_by_key_and_marked_inferred() {
    let server = TestServer::start();
    let (cache_write, cache_read) = ([0, 20_000, 0], [20_000, 0, 0]);
    for (kind, cache_miss_turns) in [
        ("expired", vec![build_turn(630, cache_write)]),
        ("model_switch", vec![merge_fields(build_turn(60, [0, 0, 20_000]), json!({"model": "glm-5.2"}))]),
        ("upstream_switch", vec![merge_fields(build_turn(60, cache_write), json!({"provider": "second-upstream"}))]),
        ("compaction", vec![build_turn(60, [20_000, 40_000, 0]), build_turn(90, [0, 30_000, 0])]),
        ("parallel_writes", vec![build_turn(0, cache_write), build_turn(60, cache_read)]),
    ] {
        // A finding inferred without sessions requires three users, because two may be a coincidence.
        for (user, expected) in [("a", json!([])), ("b", json!([])), ("c", json!([[kind, true, 3]]))] {
            let turns = merge_into_each(
                build_conversation(&cache_miss_turns),
                json!({"session": null, "user": user, "account": kind}),
            );
            let events =
                turns.into_iter().enumerate().map(|(index, turn)| build_event(&format!("{user}{index}"), turn));
            server.send_events(&events.collect::<Vec<_>>());
            let findings = list_findings(&server, &format!("account={kind}"));
            let findings =
                findings.iter().map(|finding| json!([finding["kind"], finding["inferred"], finding["requests"]]));
            assert_eq!(findings.collect::<Value>(), expected, "{kind}");
        }
    }

    // Each consecutive conversation starts with a short prompt, which is neither compaction nor expiry.
    let new_conversations = (0..6)
        .flat_map(|index| [build_turn(index * 900, [0, 9_000, 0]), build_turn(index * 900 + 30, [9_000, 9_000, 0])]);
    send_turns(&server, "starting", &merge_into_each(new_conversations.collect(), json!({"session": null})));
    assert_eq!(list_findings(&server, "account=starting"), [] as [Value; 0]);
}

#[test]
fn findings_use_the_catalog_cache_minimum_and_ttl() {
    let env = TestEnv::new();
    let model = "id = 'example-flat'\ninput = 2\ncache_read = '0.2'\noutput = 8";
    env.write_catalog(&format!("[[models]]\n{model}\ncache_min_tokens = 4096\ncache_ttl = '30m'\n"));
    let server = TestServer::start_with(env.into(), &[]);
    send_turns(&server, "short", &build_periodic_turns(30, 12, [0, 0, 4_000]));
    send_turns(&server, "brief-pause", &build_conversation(&[build_turn(630, [0, 20_000, 0])]));
    send_turns(&server, "long-pause", &build_conversation(&[build_turn(2_000, [0, 20_000, 0])]));
    let insights = server.get_json(&format!("/api/v1/insights?{OCTOBER_QUERY}"));
    assert_eq!(insights["analysed"]["too_short_to_cache"], 12);
    assert_eq!(
        insights["data"].as_array().unwrap().iter().map(|finding| &finding["account"]).collect::<Vec<_>>(),
        ["long-pause"]
    );
}

#[test]
fn prompt_below_a_bundled_cache_minimum_is_not_a_miss() {
    let env = TestEnv::new();
    env.remove_catalog();
    let server = TestServer::start_with(env.into(), &[]);
    for model in ["claude-haiku-4-5", "claude-sonnet-4-5", "gemini-3.5-flash"] {
        send_turns(
            &server,
            model,
            &merge_into_each(build_periodic_turns(30, 12, [0, 0, 3_000]), json!({"model": model})),
        );
    }
    let findings = list_findings(&server, "").into_iter().map(|finding| json!([finding["kind"], finding["model"]]));
    assert_eq!(findings.collect::<Value>(), json!([["never_hit", "claude-sonnet-4-5"]]));
}

#[test]
fn insights_beyond_max_requests_analyse_the_latest_without_extrapolating() {
    let server = TestServer::start();
    // Ten requests one minute apart, at the start of the same three hours on each of three days.
    let seconds = (0..90).map(|index| index / 30 * 86_400 + index / 10 % 3 * 3_600 + index % 10 * 60);
    send_turns(
        &server,
        "acme",
        &seconds.map(|offset_seconds| build_turn(offset_seconds, [0, 20_000, 0])).collect::<Vec<_>>(),
    );
    for (max_requests, requests, from) in [
        (90, 90, "2026-10-01T00:00:00+00:00"),
        (70, 60, "2026-10-06T00:00:00+00:00"),
        (25, 20, "2026-10-07T10:00:00+00:00"),
        (7, 7, "2026-10-07T11:03:00+00:00"),
    ] {
        let insights = server.get_json(&format!("/api/v1/insights?{OCTOBER_QUERY}&max_requests={max_requests}"));
        let analysed = &insights["analysed"];
        assert_eq!(
            json!([analysed["requests"], analysed["period"]["from"], analysed["whole"]]),
            json!([requests, from, max_requests == 90])
        );
        assert_eq!(parse_amount(&insights["data"][0]["at_stake"]), rust_decimal::Decimal::new(requests, 2));
        let page = server.get(&format!("/cache?{OCTOBER_QUERY}&max_requests={max_requests}")).expect_success().text;
        assert_eq!(page.contains("Only the latest part"), max_requests != 90);
    }
}

#[test]
fn generated_traffic_produces_all_findings_only_with_cache_faults() {
    for (cache_faults, expected_kind_count) in [(false, 0), (true, 10)] {
        let env = TestEnv::new();
        env.write_catalog(DEMO_CATALOG);
        let server = TestServer::start_with(env.into(), &[]);
        let defaults = TrafficConfig::default();
        let to_ms = defaults.from_ms + 3 * 86_400_000;
        let (mut traffic, mut lines) =
            (TrafficGenerator::new(TrafficConfig { events: 20_000, to_ms, cache_faults, ..defaults }), Vec::new());
        while traffic.write_next(&mut lines) {
            lines.push(b'\n');
        }
        assert_eq!(
            server.send_request("POST", "/api/v1/events", &lines).expect_success().parse_json()["accepted"],
            20_000
        );
        if !cache_faults {
            // Repeat the traffic for other accounts, without session ids.
            let sessionless =
                String::from_utf8(lines).unwrap().replace("\"session\"", "\"x\"").replace("acct-", "solo-");
            server.send_request("POST", "/api/v1/events", sessionless).expect_success();
        }
        let findings = list_findings(&server, "");
        let distinct: std::collections::BTreeSet<_> = findings.iter().map(|finding| finding["kind"].as_str()).collect();
        assert_eq!(distinct.len(), expected_kind_count, "{findings:#?}");
        let has_healthy_key = |finding: &&Value| {
            ["agent-", "chat-", "tasks-"].iter().any(|key| finding["key_id"].to_string().contains(key))
        };
        assert_eq!(findings.iter().find(has_healthy_key), None);
    }
}
