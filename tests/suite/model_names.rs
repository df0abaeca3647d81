//! Model names: what a customer sees of them, and pages for periods that have very many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;
use scraper::{Html, Selector};
use serde_json::{Value, json};

use crate::support::{
    HttpClient, OCTOBER_QUERY, TestEnv, TestServer, build_chat_usage, build_event, parse_amount, sum_column, wait_until,
};

const FIREWORKS_ID: &str = "accounts/fireworks/models/gpt-oss-120b";
const CEREBRAS_ID: &str = "cerebras/gpt-oss-120b";
const BEDROCK_ID: &str = "global.anthropic.claude-opus-4-6-v1:0";
const UNPRICED_NAME: &str = "azure/prod-eastus-gpt4o";
const HOST_FRAGMENTS: [&str; 8] =
    ["fireworks", "cerebras", "azure", "eastus", "global.anthropic", "togethercomputer", "-maas", "groq"];
const OPERATOR_MODEL: &str =
    "[[models]]\nid = \"house/premium\"\naliases = [\"azure/prod-eastus-premium\"]\ninput = 3\noutput = 9\n";

fn create_hold(request_id: &str, model: &str) -> Value {
    json!({"request_id": request_id, "account": "acme", "model": model, "input_tokens": 100, "max_tokens": 10})
}

/// A server with bundled, operator-defined and unpriced models in a closed month, and an open hold.
fn start_server_with_hosted_models() -> TestServer {
    let env = TestEnv::new();
    env.write_catalog(&format!("bundled = true\n{OPERATOR_MODEL}"));
    let server = TestServer::start_with(Arc::new(env), &[]);
    let uncached = build_chat_usage(10_000, 0, 300);
    let advisor = json!({"input_tokens": 10, "output_tokens": 5, "iterations": [
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
        {"type": "advisor_message", "model": BEDROCK_ID, "input_tokens": 700, "output_tokens": 20},
    ]});
    let mut events = vec![
        build_event("hosted", json!({"model": FIREWORKS_ID, "user": "ann", "session": "s"})),
        build_event("second-host", json!({"model": CEREBRAS_ID, "session": "s"})),
        build_event("advised", json!({"model": "azure/prod-eastus-premium", "usage": advisor})),
        build_event("unpriced", json!({"model": UNPRICED_NAME})),
        build_event("second-unpriced", json!({"model": "azure/prod-eastus-mini"})),
        build_event("failed", json!({"model": UNPRICED_NAME, "status": 500, "usage": null})),
    ];
    // These never hit the cache, which produces a finding for each model.
    for (key_id, model) in [("priced", BEDROCK_ID), ("unpriced", UNPRICED_NAME)] {
        events.extend((0..12).map(|minute| {
            let timestamp = format!("2026-10-06T09:{minute:02}:00Z");
            let fields = json!({"model": model, "key_id": key_id, "timestamp": timestamp, "usage": uncached});
            build_event(&format!("miss-{key_id}-{minute}"), fields)
        }));
    }
    server.send_events(&events);
    let top_up = json!({"id": "top-up", "account": "acme", "currency": "USD", "amount": "100"});
    server.post("/api/v1/credits", &top_up).expect_success();
    server.post("/api/v1/holds", &create_hold("held", FIREWORKS_ID)).expect_success();
    server.env.run_command(&["statements", "close", "2026-10", "--force"]);
    server
}

fn get_statement_id(client: &HttpClient) -> String {
    client.get_json("/api/v1/statements")["data"][0]["id"].as_str().unwrap().to_owned()
}

fn get_costs_by_model(client: &HttpClient, filter: &str) -> BTreeMap<String, Option<Decimal>> {
    let spend = client.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}&{filter}"));
    let rows = spend["data"].as_array().unwrap();
    let get_cost = |row: &Value| row["cost"].is_string().then(|| parse_amount(&row["cost"]));
    let costs: BTreeMap<_, _> = rows.iter().map(|row| (row["model"].as_str().unwrap().into(), get_cost(row))).collect();
    assert_eq!(costs.len(), rows.len(), "a name has several rows: {spend}");
    costs
}

fn select_texts(page: &Html, selector: &str) -> Vec<String> {
    let selector = Selector::parse(selector).unwrap();
    page.select(&selector).map(|element| element.text().collect::<String>().trim().to_owned()).collect()
}

#[test]
fn customer_routes_and_pages_contain_no_host_fragment() {
    let server = start_server_with_hosted_models();
    let (reader, ingester) = (server.with_new_key("read", Some("acme")), server.with_new_key("ingest", Some("acme")));
    let statement_id = get_statement_id(&reader);
    let request_ids = ["hosted", "advised", "unpriced", "failed"];

    // Routes come from the OpenAPI document, so that a new route is covered without a change here.
    let mut paths = BTreeSet::new();
    for (route, methods) in server.get_json("/api/v1/openapi.json")["paths"].as_object().unwrap() {
        let Some(operation) = methods.get("get") else { continue };
        let has_month = operation["parameters"].as_array().into_iter().flatten().any(|item| item["name"] == "month");
        let route = route.replace("{id}", &statement_id) + if has_month { "?month=2026-10" } else { "" };
        paths.extend(request_ids.map(|id| route.replace("{request_id}", id)));
    }
    // The event schema is static and public. It names the usage fields of each supported provider.
    paths.remove("/api/v1/event.schema.json");
    paths.retain(|path| reader.get(path).status != 403);
    paths.extend(request_ids.map(|id| format!("/request?id={id}")));
    paths.extend(["/usage", "/usage/activity", "/cache", "/exports"].map(|page| format!("{page}?{OCTOBER_QUERY}")));
    paths.extend(["/statements", "/statements?unbilled=true", "/credits", "/reference"].map(String::from));
    paths.extend((1..=16).map(|page| format!("/models?page={page}")));
    paths.extend([
        format!("/usage?{OCTOBER_QUERY}&top=100&sort=cost"),
        format!("/statements/{statement_id}"),
        format!("/api/v1/export/requests.csv?statement={statement_id}"),
        format!("/api/v1/spend?{OCTOBER_QUERY}&group_by=user,model&interval=day"),
    ]);
    let mut responses: Vec<_> = paths.into_iter().map(|path| (reader.get(&path).expect_success().text, path)).collect();
    assert_eq!(reader.get("/api/v1/twins").status, 403);
    let insights = reader.get_json(&format!("/api/v1/insights?{OCTOBER_QUERY}"));
    let findings = insights["data"].as_array().unwrap();
    for key_id in ["priced", "unpriced"] {
        assert!(findings.iter().any(|finding| finding["key_id"] == key_id), "no finding for {key_id}: {insights}");
    }

    for model in [FIREWORKS_ID, UNPRICED_NAME, "azure/prod-eastus-premium"] {
        let quote = reader.post("/api/v1/quote", &build_event("quote", json!({"model": model})));
        responses.push((quote.expect_success().text, format!("quote of {model}")));
    }
    for (request_id, model, expected_status) in
        [("new", BEDROCK_ID, 201), ("held", FIREWORKS_ID, 200), ("held", "gpt-4o", 409), ("other", UNPRICED_NAME, 422)]
    {
        let response = ingester.post("/api/v1/holds", &create_hold(request_id, model));
        assert_eq!(response.status, expected_status, "{response:?}");
        responses.push((response.text, format!("hold of {model}")));
    }
    responses.push((
        ingester.send_request("DELETE", "/api/v1/holds/held", "").expect_success().text,
        "release of a hold".into(),
    ));

    let leaks = responses.iter().filter_map(|(text, source)| {
        let text = text.to_lowercase();
        Some(format!("{source}: {}", HOST_FRAGMENTS.iter().find(|fragment| text.contains(**fragment))?))
    });
    assert_eq!(leaks.collect::<Vec<_>>(), Vec::<String>::new());
}

#[test]
fn customer_spend_is_grouped_and_filtered_by_public_name() {
    let server = start_server_with_hosted_models();
    let customer = server.with_new_key("read", Some("acme"));
    let costs = get_costs_by_model(&server, "account=acme");
    let expected = BTreeMap::from([
        ("gpt-oss-120b".to_owned(), Some(costs[FIREWORKS_ID].unwrap() + costs[CEREBRAS_ID].unwrap())),
        ("claude-opus-4-6".to_owned(), costs[BEDROCK_ID]),
        ("house/premium".to_owned(), costs["house/premium"]),
        ("Unpriced model".to_owned(), None),
    ]);
    for reads_rollups in [false, true] {
        if reads_rollups {
            server.env.run_command(&["settle"]);
            assert!(server.env.has_rows("rollups"));
            // Stored rows keep their names after their models have left the catalog.
            server.env.write_catalog("[[models]]\nid = \"replacement\"\ninput = 1\noutput = 1\n");
            wait_until("the catalog reload", || server.get("/api/v1/models").text.contains("replacement"));
        }
        assert_eq!(get_costs_by_model(&customer, ""), expected);
        for (filter, line_count) in [
            ("model=gpt-oss-120b", 2),
            ("model=gpt-oss-120b&user=ann", 1),
            ("model=house/premium&model=claude-opus-4-6", 14),
            ("model=Unpriced+model", 15),
            (&format!("model={FIREWORKS_ID}"), 0),
            (&format!("model={UNPRICED_NAME}"), 0),
        ] {
            let rows = customer.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}&{filter}"));
            assert_eq!(rows.len(), line_count, "{filter}");
            assert!(rows.iter().all(|row| expected.contains_key(&row["model"])), "{filter}");
            assert_eq!(
                customer.get_total(&format!("{OCTOBER_QUERY}&{filter}")).1,
                sum_column(&rows, "cost"),
                "{filter}"
            );
            let page = customer.get_json(&format!("/api/v1/requests?{OCTOBER_QUERY}&{filter}&sort=cost&limit=1"));
            assert_eq!(page["data"].as_array().unwrap().len(), line_count.min(1), "{filter}");
        }
    }

    let focus = customer.get_csv(&format!("/api/v1/export/focus.csv?{OCTOBER_QUERY}"));
    let focus_names: BTreeSet<_> = focus.iter().map(|row| row["ServiceName"].as_str()).collect();
    assert_eq!(focus_names, ["claude-opus-4-6", "gpt-oss-120b", "house/premium"].into());
    assert_eq!(sum_column(&focus, "BilledCost"), server.get_total(OCTOBER_QUERY).1);

    let path = format!("/api/v1/statements/{}/lines.csv", get_statement_id(&server));
    let (public_lines, stored_lines) = (customer.get_csv(&path), server.get_csv(&path));
    assert_eq!(public_lines.len(), stored_lines.len());
    assert_eq!(sum_column(&public_lines, "amount"), sum_column(&stored_lines, "amount"));
    assert!(stored_lines.iter().any(|line| line["model"] == FIREWORKS_ID));
    for path in ["/api/v1/holds?account=acme", "/credits?account=acme", "/usage?month=2026-10&account=acme"] {
        assert!(server.get(path).expect_success().text.contains("fireworks"), "{path} hides the id from the operator");
    }
}

#[test]
fn customer_price_list_has_unique_names_that_can_be_quoted() {
    let server = start_server_with_hosted_models();
    let customer = server.with_new_key("read", Some("acme"));
    let list = customer.get_json("/api/v1/models");
    let entries = list["data"].as_array().unwrap();
    let cards: BTreeMap<_, _> = entries.iter().map(|entry| (entry["id"].as_str().unwrap(), &entry["card"])).collect();
    assert_eq!(cards.len(), entries.len());
    // Only Fireworks has `glm-5p3`, so the catalog does not match that name.
    for name in ["glm-5p3", "gpt-oss-120b", "house/premium"] {
        let quote = customer
            .post("/api/v1/quote", &json!({"model": name, "usage": build_chat_usage(10, 0, 1)}))
            .expect_success()
            .parse_json();
        assert_eq!(&quote["lines"][0]["rate_card"], cards[name]);
    }
    let search_path = "/models?q=azure/prod-eastus-premium";
    assert!(server.get(search_path).expect_success().text.contains("house/premium"));
    assert!(!customer.get(search_path).expect_success().text.contains("house/premium"));
}

#[test]
fn pages_with_120_000_model_names_show_top_rows_and_exact_remainder() {
    const UNPRICED_COUNT: usize = 120_000;
    // Model N has a rate of N dollars for each bucket. Only `priced-1` reports cache writes.
    let entries = (1..=15).map(|rate| format!("[[models]]\nid = \"priced-{rate}\"\ninput = {rate}\noutput = {rate}\n"));
    let env = TestEnv::new();
    env.write_catalog(&entries.collect::<String>());
    let server = TestServer::start_with(Arc::new(env), &[]);
    let priced = (1..=15).flat_map(|rate| {
        let writes = if rate == 1 { 100_000 } else { 0 };
        let usage = json!({"input_tokens": 700_000 - writes, "cache_read_input_tokens": 300_000,
            "cache_creation_input_tokens": writes, "output_tokens": 0});
        ["2026-10-05T09:30:00Z", "2026-10-07T09:30:00Z"].map(|timestamp| {
            let model = format!("priced-{rate}");
            let fields = json!({"model": model, "key_id": model, "timestamp": timestamp, "usage": usage});
            build_event(&format!("{model}-{timestamp}"), fields)
        })
    });
    let unpriced = (0..UNPRICED_COUNT)
        .map(|index| build_event(&format!("request-{index}"), json!({"model": format!("unpriced-{index}")})));
    server.send_events(&priced.chain(unpriced).collect::<Vec<_>>());
    let fetch_page = |path: &str| Html::parse_document(&server.get(path).expect_success().text);

    let usage = fetch_page("/usage?month=2026-10&by=key_id");
    let priced_cells = select_texts(&usage, "#breakdowns section:first-child tbody:first-of-type td");
    assert_eq!(priced_cells[..3], ["priced-15", "2", "$30.00"]);
    assert_eq!(priced_cells[7 * 3..], ["Other models", "16", "$72.00"]);
    let unpriced_cells = select_texts(&usage, "#breakdowns section:first-child tbody:last-of-type td");
    assert_eq!(unpriced_cells[3 * 3..], ["Other models", "119,997", "Unpriced"]);
    let key_cells = select_texts(&usage, "#breakdowns section:last-child tbody:first-of-type td");
    assert_eq!(key_cells[9 * 3..], ["Other keys", "12", "$42.00"]);
    // Each day's column totals $120, of which the nine models without a layer cost $45.
    let chart = select_texts(&usage, ".chart").concat();
    assert_eq!((chart.matches("$120.00").count(), chart.matches("$45.00").count()), (2, 2), "{chart}");

    let long_ranking = fetch_page("/usage?month=2026-10&top=1000");
    let unpriced_cells = select_texts(&long_ranking, "#breakdowns section:first-child tbody:last-of-type td");
    assert_eq!(unpriced_cells[1000 * 3..], ["Other models", "119,000", "Unpriced"]);

    // The remainder has 3,000,000 reads, of which only the 600,000 of `priced-1` count against its 200,000 writes.
    let cache = fetch_page("/cache?month=2026-10");
    let model_cells = select_texts(&cache, ".pair > section:first-child .caching td");
    assert_eq!(model_cells[10 * 4..10 * 4 + 3], ["Other models", "30.0%", "3.0"]);
    // November's pages group October as their previous period.
    for path in ["/cache?month=2026-11", "/usage?month=2026-11", "/exports?month=2026-10"] {
        server.get(path).expect_success();
    }
    assert_eq!(server.get(&format!("/api/v1/spend?{OCTOBER_QUERY}")).status, 422);
}
