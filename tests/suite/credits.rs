//! Top-ups, balances and holds.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use scraper::{Html, Selector};
use serde_json::{Value, json};

use crate::support::{
    HttpClient, TestEnv, TestServer, build_chat_usage, build_event, merge_fields, poll_until, send_signal, wait_until,
};

const CREDITS_PATH: &str = "/api/v1/credits";
const HOLDS_PATH: &str = "/api/v1/holds";

fn build_top_up(amount: &str) -> Value {
    json!({"id": "payment", "account": "acme", "currency": "USD", "amount": amount})
}

/// Builds a hold for 0.0224 USD, the cost of the reference event without cache reads.
fn build_hold(request_id: &str) -> Value {
    json!({"request_id": request_id, "account": "acme", "model": "example-flat", "input_tokens": 10_000, "max_tokens": 300})
}

/// Returns the `spend`, `held` and `balance` fields of `acme`, separated by spaces.
fn get_balance_summary(client: &HttpClient) -> String {
    let row = &client.get_json("/api/v1/balances?account=acme")["data"][0];
    ["spend", "held", "balance"].map(|field| row[field].as_str().unwrap()).join(" ")
}

#[test]
fn credit_is_idempotent_and_invalid_input_is_rejected() {
    let server = TestServer::start();
    let mut statuses = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| server.post(CREDITS_PATH, &build_top_up("10.10")).status))
            .map(|handle| handle.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 201]);
    assert!(server.env.run_command(&["credits", "top-up", "acme", "10.1", "usd", "--id=payment"]).contains("Already"));
    for (overrides, status, expected_fragment) in [
        (json!({"amount": "11"}), 409, "`id`"),
        (json!({"account": "other"}), 409, "`id`"),
        (json!({"id": "new", "amount": "-5"}), 400, "`amount`"),
        (json!({"id": "new", "amount": "1,50"}), 400, "`amount`"),
        (json!({"id": "new", "amount": "0", "kind": "adjustment"}), 400, "`amount`"),
        (json!({"id": "new", "amount": "99999999999999"}), 400, "`amount`"),
        (json!({"id": "new", "currency": "XYZ"}), 400, "EUR, USD"),
        (json!({"id": "new", "currency": "dollars"}), 400, "`currency`"),
        (json!({"id": "new", "timestamp": "2099-01-01T00:00:00Z"}), 400, "`timestamp`"),
        (json!({"id": ""}), 400, "`id`"),
    ] {
        let response = server.post(CREDITS_PATH, &merge_fields(build_top_up("10.10"), overrides));
        assert!(response.status == status && response.text.contains(expected_fragment), "{response:?}");
    }
    for role in ["read", "ingest"] {
        assert_eq!(
            server
                .with_new_key(role, None)
                .post(CREDITS_PATH, &merge_fields(build_top_up("1"), json!({"id": "new"})))
                .status,
            403
        );
    }
    server.env.run_command(&["credits", "adjust", "acme", "-0.1", "USD", "--id=refund"]);
    server
        .post(
            CREDITS_PATH,
            &merge_fields(build_top_up(""), json!({"id": "number", "account": "other", "amount": 0.29})),
        )
        .expect_success();
    server.send_events(&[build_event("spent", json!({})), build_event("in-euros", json!({"model": "glm-5.2"}))]);
    assert_eq!(get_balance_summary(&server), "0.004616 0 9.995384");

    let customer = server.with_new_key("read", Some("other"));
    for (path, field) in [("/api/v1/balances", "balance"), (CREDITS_PATH, "amount")] {
        let rows = customer.get_json(path)["data"].as_array().unwrap().clone();
        assert_eq!((rows.len(), &rows[0][field]), (1, &json!("0.29")));
        assert_eq!(customer.get(&format!("{path}?account=acme")).status, 403);
    }
}

#[test]
fn hold_reserves_uncached_price_and_its_event_settles_at_actual_cost() {
    let server = TestServer::start();
    let gateway = server.with_new_key("ingest", None);
    assert_eq!(gateway.post(HOLDS_PATH, &build_hold("penniless")).status, 402);
    server.post(CREDITS_PATH, &build_top_up("0.05")).expect_success();
    let first = gateway.post(HOLDS_PATH, &build_hold("hit"));
    assert_eq!((first.status, &first.parse_json()["amount"]), (201, &json!("0.0224")));
    let repeated = gateway.post(HOLDS_PATH, &build_hold("hit"));
    assert_eq!((repeated.status, repeated.text), (200, first.text));
    gateway.post(HOLDS_PATH, &build_hold("dropped")).expect_success();
    let insufficient = gateway.post(HOLDS_PATH, &build_hold("write"));
    assert_eq!((insufficient.status, &insufficient.parse_json()["error"]["shortfall"]), (402, &json!("0.0172")));
    for (overrides, status) in [
        (json!({"max_tokens": 1}), 409),
        (json!({"model": "unheard-of"}), 422),
        (json!({"max_tokens": -1}), 400),
        (json!({"ttl_seconds": 0}), 400),
        (json!({"account": null}), 400),
        (json!({"request_id": "euros", "model": "glm-5.2"}), 402),
    ] {
        assert_eq!(
            gateway.post(HOLDS_PATH, &merge_fields(build_hold("hit"), overrides.clone())).status,
            status,
            "{overrides}"
        );
    }
    let other_account_client = server.with_new_key("ingest", Some("other"));
    assert_eq!(other_account_client.post(HOLDS_PATH, &build_hold("theirs")).status, 403);
    assert_eq!(other_account_client.send_request("DELETE", "/api/v1/holds/hit", "").status, 404);
    assert_eq!(server.with_new_key("read", None).post(HOLDS_PATH, &build_hold("theirs")).status, 403);
    assert_eq!(get_balance_summary(&server), "0 0.0448 0.0052");

    let released = [(); 2].map(|()| gateway.send_request("DELETE", "/api/v1/holds/dropped", "").status);
    assert_eq!(released, [200, 404]);
    gateway.post(HOLDS_PATH, &build_hold("write")).expect_success();
    let cache_write_usage = json!({"input_tokens": 0, "cache_creation_input_tokens": 10_000, "output_tokens": 300});
    gateway.send_events(&[build_event("hit", json!({})), build_event("write", json!({"account": "other"}))]);
    assert_eq!(get_balance_summary(&server), "0.004616 0.0224 0.022984");
    gateway.send_events(&[build_event("write", json!({"usage": cache_write_usage}))]);
    assert_eq!(get_balance_summary(&server), "0.032016 0 0.017984");
}

#[test]
fn concurrent_holds_never_exceed_the_balance_even_while_settling() {
    let server = TestServer::start();
    server.post(CREDITS_PATH, &build_top_up("2.24")).expect_success();
    let admitted: Vec<String> = std::thread::scope(|scope| {
        let try_create_hold = |id: &String| match server.post(HOLDS_PATH, &build_hold(id)).status {
            201 => true,
            402 => false,
            other => panic!("{other}"),
        };
        let handles: Vec<_> = (0..250)
            .map(|thread_index| {
                scope.spawn(move || {
                    (0..4)
                        .map(|hold_index| format!("{thread_index}-{hold_index}"))
                        .filter(try_create_hold)
                        .collect::<Vec<_>>()
                })
            })
            .collect();
        handles.into_iter().flat_map(|handle| handle.join().unwrap()).collect()
    });
    assert_eq!((admitted.len(), get_balance_summary(&server)), (100, "0 2.24 0".into()));

    // Each event costs exactly the held amount, so the balance never covers another hold.
    let is_settling = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while is_settling.load(Ordering::Relaxed) {
                assert_eq!(server.post(HOLDS_PATH, &build_hold("greedy")).status, 402);
            }
        });
        for ids in admitted.chunks(10) {
            let build_uncached_event =
                |id: &String| build_event(id, json!({"usage": build_chat_usage(10_000, 0, 300)}));
            server.send_events(&ids.iter().map(build_uncached_event).collect::<Vec<_>>());
            server.get(HOLDS_PATH);
        }
        is_settling.store(false, Ordering::Relaxed);
    });
    assert_eq!(get_balance_summary(&server), "2.24 0 0");
}

#[test]
fn only_one_instance_admits_holds_and_they_persist_after_it_exits() {
    let first = TestServer::start();
    let env = Arc::clone(&first.env);
    first.post(CREDITS_PATH, &build_top_up("0.05")).expect_success();
    let second = TestServer::start_with(Arc::clone(&env), &[]);
    ["kept", "freed"].into_iter().for_each(|id| drop(second.post(HOLDS_PATH, &build_hold(id)).expect_success()));
    let refusal = first.post(HOLDS_PATH, &build_hold("elsewhere"));
    assert_eq!((refusal.status, &refusal.parse_json()["error"]["code"]), (503, &json!("not_admitting")));
    assert_eq!(get_balance_summary(&first), "0 0.0448 0.0052");
    env.run_command(&["holds", "release", "freed"]);
    wait_until("the admitting server to load the release", || {
        second.post(HOLDS_PATH, &build_hold("third")).status == 201
    });

    second.stop("KILL");
    let status = poll_until("the lease", || {
        Some(first.post(HOLDS_PATH, &build_hold("fourth")).status).filter(|status| *status != 503)
    });
    assert_eq!((status, first.post(HOLDS_PATH, &build_hold("kept")).status), (402, 200));
    assert!(first.stop("TERM").success());
    // A graceful shutdown releases the admission lease immediately.
    let take_arguments = [
        "holds",
        "take",
        "fifth",
        "--account=acme",
        "--model=example-flat",
        "--input-tokens=10000",
        "--max-tokens=300",
    ];
    assert!(env.run_failing_command(&take_arguments).contains("0.0172 short"));
    assert_eq!(env.run_command(&["holds", "list"]).matches("0.0224 USD").count(), 2);
}

#[test]
fn acknowledged_hold_is_backed_up_and_survives_server_and_engine_crash() {
    let env = Arc::new(TestEnv::embedded());
    let server = TestServer::start_with(Arc::clone(&env), &[]);
    server.post(CREDITS_PATH, &build_top_up("10")).expect_success();
    server.post(HOLDS_PATH, &build_hold("backed-up")).expect_success();
    // A server suspended by SIGSTOP cannot flush its journal to ClickHouse.
    server.send_signal("STOP");
    env.run_command(&["backup", "copy.tar"]);
    server.send_signal("CONT");
    env.run_command(&["restore", "copy.tar", "--data-dir", "restored"]);
    assert!(env.run_command(&["holds", "list", "--data-dir", "restored"]).contains("backed-up"));

    // While the engine is suspended, the following changes exist only in the journal.
    let engine_pid = env.read_engine_record().unwrap()["pid"].as_u64().unwrap();
    server.post(HOLDS_PATH, &build_hold("released")).expect_success();
    send_signal(engine_pid, "STOP");
    server.post(HOLDS_PATH, &build_hold("kept")).expect_success();
    server.send_request("DELETE", &format!("{HOLDS_PATH}/released"), b"").expect_success();
    server.stop("KILL");
    send_signal(engine_pid, "KILL");
    let hold_list = env.run_command(&["holds", "list"]);
    assert_eq!(["backed-up", "kept", "released"].map(|id| hold_list.contains(id)), [true, true, false], "{hold_list}");
}

#[test]
fn hold_without_event_expires_unless_ingest_lags() {
    let server = TestServer::start();
    server.post(CREDITS_PATH, &build_top_up("0.03")).expect_success();
    let report_progress = |consumed_until: &str| {
        server.env.execute_sql(&format!(
            "INSERT INTO kafka_progress (topic, consumed_until_ms) SELECT 'usage', {consumed_until}"
        ));
    };
    report_progress("0");
    let created_hold = server
        .post(HOLDS_PATH, &merge_fields(build_hold("forgotten"), json!({"ttl_seconds": 1})))
        .expect_success()
        .parse_json();
    let expiry: jiff::Timestamp = created_hold["expires_at"].as_str().unwrap().parse().unwrap();
    wait_until("the hold's expiry time", || jiff::Timestamp::now() > expiry);
    assert_eq!(
        (get_balance_summary(&server), server.post(HOLDS_PATH, &build_hold("next")).status),
        ("0 0.0224 0.0076".into(), 402)
    );
    report_progress("toUnixTimestamp64Milli(now64(3))");
    assert_eq!(
        (get_balance_summary(&server), server.post(HOLDS_PATH, &build_hold("next")).status),
        ("0 0 0.03".into(), 201)
    );
}

#[test]
fn hold_accepts_the_same_service_tier_aliases_as_events() {
    let env = TestEnv::new();
    env.write_catalog(
        "[[models]]\nid = 'example-flat'\ninput = 2\noutput = 0\nrules = [{ service_tier = 'flex', input = 1 }]",
    );
    let server = TestServer::start_with(Arc::new(env), &[]);
    server.post(CREDITS_PATH, &build_top_up("1")).expect_success();
    server.post(HOLDS_PATH, &merge_fields(build_hold("r"), json!({"service_tier": "ON_DEMAND_FLEX"}))).expect_success();
    assert_eq!(get_balance_summary(&server), "0 0.01 0.99");
}

fn list_held_request_ids(client: &HttpClient) -> Value {
    client.get_json(HOLDS_PATH)["data"].as_array().unwrap().iter().map(|hold| hold["request_id"].clone()).collect()
}

#[test]
fn hold_for_previously_used_request_id_has_one_state_in_admission_holds_and_balances() {
    let server = TestServer::start();
    let reader = TestServer::start_with(Arc::clone(&server.env), &[]);
    server.post(CREDITS_PATH, &build_top_up("0.03")).expect_success();
    // Admission starts before the events are stored, so it does not find them in its initial scan.
    server
        .post(HOLDS_PATH, &merge_fields(build_hold("initial"), json!({"input_tokens": 0, "max_tokens": 0})))
        .expect_success();
    let build_free_event = |request_id: &str, age_minutes: i64| {
        let timestamp = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(age_minutes);
        build_event(request_id, json!({"timestamp": timestamp.to_string(), "usage": build_chat_usage(0, 0, 0)}))
    };
    let ages = [("initial", 0), ("recent", 1), ("minutes-old", 10), ("days-old", 3000)];
    server.send_events(&ages.map(|(request_id, age_minutes)| build_free_event(request_id, age_minutes)));
    assert_eq!(list_held_request_ids(&server), json!([]));

    server.post(HOLDS_PATH, &build_hold("recent")).expect_success();
    for request_id in ["minutes-old", "days-old"] {
        assert_eq!((list_held_request_ids(&server), get_balance_summary(&server)), (json!([]), "0 0 0.03".into()));
        assert_eq!(server.post(HOLDS_PATH, &build_hold(request_id)).status, 201);
        for instance in [&server, &reader] {
            assert_eq!(list_held_request_ids(instance), json!([request_id]));
            assert_eq!(get_balance_summary(instance), "0 0.0224 0.0076");
        }
        assert_eq!(server.post(HOLDS_PATH, &build_hold("next")).parse_json()["error"]["balance"], "0.0076");
        server.send_events(&[build_free_event(request_id, 0)]);
        assert_eq!(list_held_request_ids(&reader), json!([]));
    }
}

#[test]
fn hold_is_settled_by_backdated_event_without_an_admitting_process() {
    let server = TestServer::start();
    server.post(CREDITS_PATH, &build_top_up("1")).expect_success();
    let options = ["--account=acme", "--model=example-flat", "--input-tokens=10000", "--max-tokens=300"];
    server.env.run_command(&[&["holds", "take", "backdated"], &options[..]].concat());
    assert_eq!(list_held_request_ids(&server), json!(["backdated"]));
    server.send_events(&[build_event("backdated", json!({}))]);
    assert_eq!(
        (list_held_request_ids(&server), get_balance_summary(&server)),
        (json!([]), "0.004616 0 0.995384".into())
    );
}

#[test]
fn balances_include_spend_in_a_currency_without_credits() {
    let server = TestServer::start();
    server.send_events(&[build_event("spent", json!({})), build_event("postpaid", json!({"account": "other"}))]);
    assert_eq!(server.post(CREDITS_PATH, &merge_fields(build_top_up("50"), json!({"currency": "EUR"}))).status, 201);
    let balances = server.get_json("/api/v1/balances");
    let rows = balances["data"].as_array().unwrap().iter();
    let rows: Value = rows.map(|row| json!([row["account"], row["currency"], row["balance"]])).collect();
    assert_eq!(rows, json!([["acme", "EUR", "50"], ["acme", "USD", "-0.004616"]]));
}

fn count_credits(client: &HttpClient) -> usize {
    client.get_json(CREDITS_PATH)["data"].as_array().unwrap().len()
}

/// Returns the body that a browser posts for the confirmation form of `page`.
fn encode_confirmation_form(page: &str) -> String {
    let (document, selector) = (Html::parse_document(page), Selector::parse("#confirmation [name]").unwrap());
    let fields = document.select(&selector).map(|field| (field.attr("name").unwrap(), field.attr("value").unwrap()));
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

#[test]
fn credits_form_requires_confirmation_for_unknown_account_or_unexpected_currency() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("spent", json!({})),
        build_event("unpriced", json!({"account": "new", "model": "unknown"})),
    ]);
    for (index, (fields, expected_warning)) in [
        ("account=acme&currency=USD&amount=5", None),
        ("account=new&currency=USD&amount=5", None),
        ("account=acmee&currency=USD&amount=5", Some("no requests and no credits")),
        ("account=acmee&currency=USD&amount=5", None),
        ("account=acme&currency=EUR&amount=5", Some("billed in USD, not in EUR")),
        ("account=acme&currency=EUR&amount=-5&kind=adjustment", Some("billed in USD, not in EUR")),
    ]
    .into_iter()
    .enumerate()
    {
        let form = format!("id=entry-{index}&note=%22%3Cb%3E%26&{fields}");
        let mut response = server.send_request("POST", "/credits", &form);
        if let Some(warning) = expected_warning {
            assert!(response.status == 200 && response.text.contains(warning), "{fields}: {response:?}");
            assert_eq!(count_credits(&server), index);
            response = server.send_request("POST", "/credits", encode_confirmation_form(&response.text));
        }
        // The repeat is accepted only if the confirmation stored the same content.
        for response in [response, server.send_request("POST", "/credits", &form)] {
            assert!(response.header("location").starts_with("/credits?account="), "{fields}: {response:?}");
        }
        assert_eq!(count_credits(&server), index + 1);
    }
}

#[test]
fn credits_page_redirects_failed_posts_to_a_page_with_the_cause() {
    let server = TestServer::start();
    server.post(CREDITS_PATH, &build_top_up("1")).expect_success();
    for (path, form, expected_texts) in [
        ("/credits", "id=new&account=acme&currency=USD&amount=1,5", ["plain decimal text", "value=\"1,5\""]),
        ("/credits", "id=payment&account=acme&currency=USD&amount=2", ["other content", "value=\"payment\""]),
        ("/credits/release", "account=acme&request_id=ended", ["already ended", "Balances"]),
    ] {
        let response = server.send_request("POST", path, form);
        assert_eq!(response.status, 303, "{form}");
        let page = server.get(response.header("location")).expect_success().text;
        assert!(expected_texts.iter().all(|text| page.contains(text)), "{form}: {page}");
    }
    assert_eq!(count_credits(&server), 1);
    assert_eq!(server.with_new_key("read", Some("acme")).get("/credits/draft?id=payment").status, 403);
}

/// Runs `command` on a pty, using util-linux `script`, and types `input`. Returns its success and the pty's output.
fn run_on_pty(command: &Command, input: &str) -> (bool, String) {
    let argv =
        std::iter::once(command.get_program()).chain(command.get_args()).map(|argument| argument.to_str().unwrap());
    let mut child = Command::new("script")
        .args(["--quiet", "--return", "--command", &shlex::try_join(argv).unwrap(), "/dev/null"])
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
}

#[test]
fn credits_command_prompts_on_a_terminal_and_not_in_a_script() {
    let server = TestServer::start();
    server.send_events(&[build_event("spent", json!({}))]);
    let mut expected_count = 0;
    for (arguments, input, expects_prompt, expects_success) in [
        ("top-up acmee 5 USD --id=a", "\n", true, false),
        ("adjust acme -5 EUR --id=a", "n\n", true, false),
        ("top-up acmee 5 USD --id=a", "\x04", true, false),
        ("top-up acmee 5 USD --id=a", "y\n", true, true),
        ("top-up acme 5 USD --id=b", "n\n", false, true),
        ("top-up acme 5 EUR --id=c --yes", "n\n", false, true),
    ] {
        let argv: Vec<&str> = std::iter::once("credits").chain(arguments.split(' ')).collect();
        let (succeeded, output) = run_on_pty(&server.env.build_command(&argv), input);
        assert_eq!((output.contains("[y/N]"), succeeded), (expects_prompt, expects_success), "{arguments}: {output}");
        expected_count += usize::from(expects_success);
        assert_eq!(count_credits(&server), expected_count, "{arguments}");
    }

    let output = server.env.build_command(&["credits", "top-up", "acme", "5", "EUR", "--id=d"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && stderr.contains("not in EUR") && stderr.contains("0.004616"), "{stderr}");
    assert_eq!(count_credits(&server), expected_count + 1);
}
