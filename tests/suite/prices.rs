//! Catalog reloading, repricing and quotes.

use std::sync::Arc;

use meterbook_ingest::CatalogStore;
use meterbook_pricing::Catalog;
use rust_decimal::Decimal;
use scraper::{Html, Selector};
use serde_json::{Value, json};

use crate::support::{
    CATALOG_TOML, OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_advisor_usage, build_chat_usage,
    build_event, encode_json_lines, poll_until, wait_until,
};

const NEW_MODEL_TOML: &str = "\n[[models]]\nid = 'new-model'\ninput = 1\noutput = 0\n";

#[test]
fn catalog_reload_prices_unpriced_requests_and_ignores_an_invalid_file() {
    let server = TestServer::start();
    server
        .send_events(&[build_event("known", json!({})), build_event("waiting", json!({"model": "Vendor/New-Model"}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));

    server.env.write_catalog(&(CATALOG_TOML.replace("output = \"8\"", "output = \"80\"") + NEW_MODEL_TOML));
    wait_until("the unpriced request's price", || server.get_total(OCTOBER_QUERY).0 == 2);
    assert_eq!(server.get_total(OCTOBER_QUERY).1, REFERENCE_COST + Decimal::new(1, 2), "a stored price changed");
    assert_eq!(server.get_json("/api/v1/requests/waiting")["model"], "new-model");

    server.env.write_catalog("[[models]]\nid = 'new-model'\ninptu = 5\n");
    wait_until("the catalog error in the log", || server.read_log().contains("line 3"));
    assert_eq!(
        server
            .post("/api/v1/quote", &json!({"model": "new-model", "usage": build_chat_usage(1000, 0, 0)}))
            .expect_success()
            .parse_json()["cost"],
        "0.001"
    );
}

/// Imports a request for `example-flat`, priced only by the file, and one for `gpt-4o`, priced only by the bundle.
fn import_pair(env: &TestEnv, name: &str, extra_arguments: &[&str]) {
    let pair = [build_event(name, json!({})), build_event(&format!("{name}-listed"), json!({"model": "gpt-4o"}))];
    std::fs::write(env.resolve_path("pair.jsonl"), encode_json_lines(&pair)).unwrap();
    env.run_command(&[&["import", "pair.jsonl"], extra_arguments].concat());
}

fn get_cost(server: &TestServer, request_id: &str) -> Value {
    server.get_json(&format!("/api/v1/requests/{request_id}"))["cost"].clone()
}

fn wait_for_cost(server: &TestServer, request_id: &str) -> Value {
    poll_until("the request's price", || Some(get_cost(server, request_id)).filter(|cost| !cost.is_null()))
}

#[test]
fn store_without_prices_option_uses_its_stored_catalog_not_the_bundle() {
    let env = Arc::new(TestEnv::new());
    import_pair(&env, "first", &[]);
    env.remove_catalog();
    import_pair(&env, "second", &[]);
    assert!(env.run_command(&["reprice", "--month", "2026-10", "--apply"]).contains("0 of 4 lines were repriced"));
    let server = TestServer::start_with(Arc::clone(&env), &[]);
    server.send_events(&[build_event("third", json!({})), build_event("waiting", json!({"model": "new-model"}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (3, REFERENCE_COST * Decimal::from(3)));
    std::fs::write(env.resolve_path("once.toml"), "bundled = true").unwrap();
    import_pair(&env, "old", &["--prices", "once.toml"]);
    import_pair(&env, "next", &[]);
    assert_eq!(
        get_cost(&server, "next"),
        "0.004616",
        "a command's catalog replaced the one that the service runs with"
    );

    std::fs::write(env.resolve_path("new.toml"), format!("{CATALOG_TOML}{NEW_MODEL_TOML}")).unwrap();
    let other = TestServer::start_with(Arc::clone(&env), &["--prices", "new.toml"]);
    assert_eq!(wait_for_cost(&other, "waiting"), "0.01");
    wait_until("the first server to adopt the catalog", || server.get("/api/v1/models").text.contains("new-model"));

    // One command's catalog does not replace the service's.
    import_pair(&env, "once", &["--prices", "once.toml"]);
    import_pair(&env, "last", &[]);
    let costs = ["first-listed", "second-listed", "once-listed", "last-listed"].map(|id| get_cost(&server, id));
    assert_eq!(json!(costs), json!([null, null, "0.01565", null]));

    // A catalog that only a command has used does not count as replaced, so a service may start with it.
    let bundled_server = TestServer::start_with(Arc::clone(&env), &["--prices", "once.toml"]);
    bundled_server.send_events(&[build_event("served-listed", json!({"model": "gpt-4o"}))]);
    assert_eq!(get_cost(&bundled_server, "served-listed"), "0.01565");
}

#[test]
fn migrated_store_without_a_copy_of_its_catalog_prices_nothing_until_given_a_file() {
    let env = Arc::new(TestEnv::embedded());
    // Schema 3 has no `catalogs` table, and this store was priced from a file.
    let archive = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/schema-3/store.tar.gz"));
    let mut backup = std::fs::File::create(env.resolve_path("store.tar")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(archive.unwrap()), &mut backup).unwrap();
    env.remove_catalog();
    env.run_command(&["restore", "store.tar"]);

    let server = TestServer::start_with(Arc::clone(&env), &[]);
    assert!(server.read_log().contains("--prices"));
    let migration = include_str!("../../schema/migrations/0010_operations.sql");
    migration.split_terminator(";\n").for_each(|statement| env.execute_sql(statement));
    assert_eq!(list_catalog_changes(&server).len(), 1);
    assert!(!env.has_rows(&format!("catalogs WHERE id != {}", read_store_catalog(&env).id())));
    import_pair(&env, "second", &[]);
    assert_eq!(json!([get_cost(&server, "second"), get_cost(&server, "second-listed")]), json!([null, null]));
    env.write_catalog(CATALOG_TOML);
    import_pair(&env, "third", &[]);
    assert_eq!(wait_for_cost(&server, "second"), "0.004616");
    let costs = ["third", "second-listed", "third-listed"].map(|id| get_cost(&server, id));
    assert_eq!(json!(costs), json!(["0.004616", null, null]));
}

fn read_store_catalog(env: &TestEnv) -> Catalog {
    let store = env.connect_store();
    let read = async {
        CatalogStore::new(&store)
            .load_catalog(&CatalogStore::new(&store).list_catalogs().await.unwrap()[0])
            .await
            .unwrap()
    };
    tokio::runtime::Runtime::new().unwrap().block_on(read)
}

/// Returns the text of each catalog on the Health page, newest first.
fn list_catalog_changes(server: &TestServer) -> Vec<String> {
    let page = Html::parse_document(&server.get("/health").expect_success().text);
    let selector = Selector::parse("#catalog-changes td:last-child").unwrap();
    page.select(&selector).map(|cell| cell.text().collect()).collect()
}

#[test]
fn catalog_rollback_is_logged_by_every_process_and_listed_on_health() {
    let server = TestServer::start();
    let env = Arc::clone(&server.env);
    std::fs::write(env.resolve_path("copy.toml"), CATALOG_TOML).unwrap();
    let follower = TestServer::start_with(Arc::clone(&env), &["--prices", "copy.toml"]);
    let new_prices = format!("{CATALOG_TOML}{NEW_MODEL_TOML}");
    let [old_id, new_id] =
        [CATALOG_TOML, &new_prices].map(|text| format!("{:016x}", Catalog::parse(text).unwrap().id()));
    for (prices, id, previous_id, verb) in
        [(new_prices.as_str(), &new_id, &old_id, "changed"), (CATALOG_TOML, &old_id, &new_id, "was rolled back")]
    {
        env.write_catalog(prices);
        let path = env.resolve_path("prices.toml").display().to_string();
        let expected = format!("catalog {verb} from {path} ({previous_id}) to {path} ({id})");
        wait_until("the writer's log line", || server.read_log().contains(&expected));
        let expected = format!("adopted the store's price catalog: {path} ({id}) replaces {previous_id}");
        wait_until("the follower's log line", || follower.read_log().contains(&expected));
    }
    // A command's file does not replace a service's catalog, so it is not a change.
    std::fs::write(env.resolve_path("once.toml"), "bundled = true").unwrap();
    import_pair(&env, "once", &["--prices", "once.toml"]);
    env.execute_sql("OPTIMIZE TABLE catalogs FINAL");

    let changes = list_catalog_changes(&follower);
    let suffixes = [format!("({old_id}) Rollback Current"), format!("({new_id})"), format!("({old_id})")];
    assert_eq!(changes.len(), suffixes.len(), "{changes:?}");
    assert!(changes.iter().zip(&suffixes).all(|(change, suffix)| change.ends_with(suffix)), "{changes:?}");
}

#[test]
fn service_without_a_file_restores_its_catalog_to_a_store_that_lost_it() {
    let env = Arc::new(TestEnv::new());
    import_pair(&env, "first", &[]);
    env.remove_catalog();
    let _server = TestServer::start_with(Arc::clone(&env), &[]);
    env.execute_sql("TRUNCATE TABLE catalogs");
    wait_until("the catalog to be stored again", || env.has_rows("catalogs"));
    assert_eq!(read_store_catalog(&env).source_text(), CATALOG_TOML);
}

#[test]
fn service_with_replaced_catalog_adopts_the_new_one_and_restarts_only_after_its_file_is_saved() {
    let env = Arc::new(TestEnv::new());
    let old_prices = CATALOG_TOML.replace("output = \"8\"", "output = 80") + NEW_MODEL_TOML;
    let write_old_catalog = || std::fs::write(env.resolve_path("old.toml"), &old_prices).unwrap();
    let start_with_old_catalog = || TestServer::start_with(Arc::clone(&env), &["--prices", "old.toml"]);
    write_old_catalog();
    let outdated = start_with_old_catalog();
    let _server = TestServer::start_with(Arc::clone(&env), &[]);

    wait_until("the outdated-catalog gauge", || outdated.get("/metrics").text.contains("meterbook_catalog_outdated 1"));
    outdated.send_events(&[build_event("waiting", json!({"model": "new-model"})), build_event("new", json!({}))]);
    assert_eq!(json!([get_cost(&outdated, "waiting"), get_cost(&outdated, "new")]), json!([null, "0.004616"]));
    for (content, is_broken) in [("broken", 1), (&old_prices, 0)] {
        std::fs::write(env.resolve_path("old.toml"), content).unwrap();
        let gauge = format!("meterbook_catalog_broken {is_broken}");
        wait_until("the broken-catalog gauge", || outdated.get("/metrics").text.contains(&gauge));
    }
    assert!(
        !outdated.read_log().contains("catalog is in force"),
        "a restored, unchanged file replaced the store's catalog"
    );
    drop(outdated);
    std::fs::File::open(env.resolve_path("old.toml")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let refusal = env.run_failing_command(&["serve", "--listen=127.0.0.1:0", "--prices=old.toml"]);
    assert!(refusal.contains("old.toml is a price catalog that this store has since replaced"), "{refusal}");

    write_old_catalog();
    assert_eq!(wait_for_cost(&start_with_old_catalog(), "waiting"), "0.01");
}

#[test]
fn service_keeps_its_catalog_when_the_store_is_rolled_back() {
    let server = TestServer::start();
    let list_catalogs = || {
        let store = server.env.connect_store();
        tokio::runtime::Runtime::new().unwrap().block_on(CatalogStore::new(&store).list_catalogs()).unwrap()
    };
    server.send_events(&[build_event("waiting", json!({"model": "new-model"}))]);
    server.env.write_catalog(&format!("{CATALOG_TOML}{NEW_MODEL_TOML}"));
    wait_for_cost(&server, "waiting");
    let newest = list_catalogs().remove(0).id;
    server.env.execute_sql(&format!("ALTER TABLE catalogs DELETE WHERE id = {newest} SETTINGS mutations_sync = 1"));

    wait_until("the catalog to be stored again", || list_catalogs()[0].id == newest);
    server.send_events(&[build_event("later", json!({"model": "new-model"}))]);
    assert_eq!(get_cost(&server, "later"), "0.01");
}

#[test]
fn reprice_previews_by_default_writes_with_apply_and_is_idempotent() {
    let server = TestServer::start();
    let duplicate = build_event("a", json!({"timestamp": "2026-10-05T10:00:00Z"}));
    server.send_events(&[
        build_event("a", json!({})),
        duplicate,
        build_event("b", json!({})),
        build_event("other", json!({"account": "other"})),
    ]);
    server.env.run_command(&["settle"]);
    std::fs::write(server.env.resolve_path("new.toml"), CATALOG_TOML.replace("output = \"8\"", "output = \"18\""))
        .unwrap();
    let reprice = ["reprice", "--prices", "new.toml", "--month", "2026-10", "--account", "acme"];
    let apply = [&reprice[..], &["--apply"]].concat();

    let preview = server.env.run_command(&reprice);
    assert!(
        preview.contains("0.009232 USD  0.015232 USD   0.006") && preview.contains("2 of 2 lines would be"),
        "{preview}"
    );
    assert_eq!(server.get_total(OCTOBER_QUERY).1, REFERENCE_COST * Decimal::from(3));

    server.env.run_command(&apply);
    let repriced = (3, REFERENCE_COST * Decimal::from(3) + Decimal::new(6, 3));
    assert_eq!(server.get_total(OCTOBER_QUERY), repriced);
    assert!(server.env.run_command(&apply).contains("0 of 2 lines were repriced"));
    assert_eq!(server.get_json("/api/v1/requests/a")["lines"][0]["items"][2]["rate"], "18");

    server.send_events(&[build_event("a", json!({})), build_event("b", json!({}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), repriced, "a replay undid the repricing");
    server.send_events(&[build_event("b", json!({"revision": 1, "void": true}))]);
    let reverted = server
        .send_request("POST", &format!("/api/v1/reprice?{OCTOBER_QUERY}&apply=true"), "")
        .expect_success()
        .parse_json();
    assert_eq!(
        (reverted["changes"][0]["lines"].as_u64(), server.get_total(OCTOBER_QUERY)),
        (Some(1), (2, REFERENCE_COST + REFERENCE_COST))
    );
    server.env.run_command(&["verify"]);
}

#[test]
fn quote_and_price_list_apply_the_callers_plan_and_store_nothing() {
    let server = TestServer::start();
    let usage = json!({"model": "example-flat", "usage": build_chat_usage(10_000, 9880, 300)});
    for (account, cost, input_rate) in
        [(None, "0.004616", "2"), (Some("pro-customer"), "0.0041544", "2"), (Some("resold"), "0.00577", "2.5")]
    {
        let client = server.with_new_key("read", account);
        assert_eq!(client.post("/api/v1/quote", &usage).expect_success().parse_json()["cost"], cost);
        let models = client.get_json("/api/v1/models");
        let flat = models["data"].as_array().unwrap().iter().find(|model| model["id"] == "example-flat").unwrap();
        assert_eq!(flat["card"]["rates"]["input"], input_rate);
    }
    let refused = server.post("/api/v1/quote", &json!({"model": "example-flat", "usage": {"prompt_tokens": -1}}));
    assert!(refused.status == 422 && refused.text.contains("prompt_tokens"), "{refused:?}");
    assert_eq!(server.get_total(""), (0, Decimal::ZERO));
}

#[test]
fn reprice_updates_each_line_and_a_higher_rank_event_still_replaces_them() {
    let server = TestServer::start();
    server.send_events(&[build_event("r", json!({"usage": build_advisor_usage(0)}))]);
    for (advisor_rate, main_rate, expected_thousandths) in [(20, 2, 22), (30, 3, 33)] {
        let prices = CATALOG_TOML.replace("input = \"10\"", &format!("input = {advisor_rate}"));
        std::fs::write(
            server.env.resolve_path("new.toml"),
            prices.replace("input = \"2\"", &format!("input = {main_rate}")),
        )
        .unwrap();
        server.env.run_command(&["reprice", "--prices", "new.toml", "--month", "2026-10", "--apply"]);
        server.env.run_command(&["settle"]);
        assert_eq!(server.get_total(OCTOBER_QUERY), (1, Decimal::new(expected_thousandths, 3)));
    }
    server.send_events(&[build_event("r", json!({"usage": build_advisor_usage(1)}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, Decimal::new(1205, 5)));
}

#[test]
fn each_rule_condition_selects_the_same_price_at_ingest_and_reprice() {
    let env = TestEnv::new();
    env.write_catalog(
        r#"
        plans = [{ id = "half", discount = 0.5 }]
        [[models]]
        id = "example-flat"
        aliases = ["example-advisor"]
        input = 0
        output = 0
        per_request = 1
        rules = [
          { service_tier = "flex", per_request = 2 },
          { provider = "upstream", per_request = 3 },
          { cache_mode = "explicit", per_request = 4 },
          { prompt_tokens_above = 10_000, per_request = 5 },
          { from = 2026-10-06, per_request = 6 },
        ]"#,
    );
    let server = TestServer::start_with(env.into(), &[]);
    let cases = [
        ("1", json!({"usage": build_advisor_usage(0)})),
        ("2", json!({"service_tier": "flex"})),
        ("3", json!({"provider": "upstream"})),
        ("4", json!({"usage": {"prompt_tokens": 1, "prompt_tokens_details": {"cache_type": "ephemeral"}}})),
        ("5", json!({"usage": build_chat_usage(10_001, 10_000, 0)})),
        ("6", json!({"timestamp": "2026-10-06T00:00:00Z"})),
        ("0.5", json!({"plan": "half"})),
    ];
    server.send_events(&cases.map(|(cost, changes)| build_event(cost, changes)));
    for row in server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}")) {
        assert_eq!(row["cost"], if row["line"] == "0" { &row["request_id"] } else { "0" });
    }
    assert!(server.env.run_command(&["reprice", "--month", "2026-10"]).contains("0 of 8 lines"));
}
