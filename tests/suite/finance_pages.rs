//! The pages for exports, statements and credits.

use scraper::{Html, Selector};
use serde_json::json;

use crate::support::{HtmlPage, HttpClient, OCTOBER_QUERY, TestServer, build_chat_usage, build_event};

const SCRIPT_INJECTION: &str = "<script>alert(1)</script>";

fn fetch_texts(client: &HttpClient, path: &str, selector: &str) -> Vec<String> {
    HtmlPage::fetch(client, path).select_texts(selector)
}

#[test]
fn month_closed_from_the_page_shows_its_statement_to_the_customer() {
    let server = TestServer::start();
    let build_large_event = |id: &str| build_event(id, json!({"usage": build_chat_usage(1_000_000, 0, 1_000)}));
    server.send_events(&[
        build_large_event("first"),
        build_event("other", json!({"account": SCRIPT_INJECTION})),
        build_event("odd", json!({"model": "new"})),
    ]);
    let customer = server.with_new_key("read", Some("acme"));
    assert_eq!(customer.send_request("POST", "/statements", "month=2026-10&force=true").status, 403);
    let refusal = submit_form(&server, "/statements", OCTOBER_QUERY);
    assert!(fetch_texts(&server, &refusal, "#refusal").concat().contains("1 unpriced request"));
    let closed = server.send_request("POST", "/statements", "month=2026-10&force=true");
    assert_eq!(fetch_texts(&server, closed.header("location"), "#statements tbody th"), [SCRIPT_INJECTION, "acme"]);

    server.send_events(&[build_large_event("late")]);
    let unbilled = fetch_texts(&customer, "/statements?unbilled=true", "#statements tbody tr");
    assert_eq!(unbilled, ["acme Leaves out 1 unpriced request $0.00 $2.01 $0.00 $2.01"]);
    server.send_request("POST", "/statements", "month=2026-11&force=true");
    assert_eq!(fetch_texts(&customer, "/statements", "#statements tbody th"), ["acme", "acme"]);
    let id = customer.get_json("/api/v1/statements?month=2026-11")["data"][0]["id"].as_str().unwrap().to_owned();
    let lines = [
        "Adjustments to October 2026",
        "example-flat Input 1,000,000 $2.00 / M $2.00",
        "example-flat Output 1,000 $8.00 / M $0.01",
        "Total $2.01",
    ];
    assert_eq!(fetch_texts(&customer, &format!("/statements/{id}"), "#charges tbody tr"), lines);
    assert_eq!(server.with_new_key("read", Some("other")).get(&format!("/statements/{id}")).status, 404);
}

#[test]
fn top_up_form_updates_the_balance_of_its_account_only() {
    let server = TestServer::start();
    server.send_events(&[build_event("spent", json!({"usage": build_chat_usage(1_000_000, 0, 0)}))]);
    let (customer, other) = (server.with_new_key("read", Some("acme")), server.with_new_key("read", Some("other")));
    let form = "id=payment&account=acme&currency=USD&kind=top_up&amount=50";
    assert_eq!(customer.send_request("POST", "/credits", form).status, 403);
    assert_eq!(server.send_request("POST", "/credits", format!("{form},5")).status, 303);
    assert_eq!(server.get_json("/api/v1/credits")["data"], json!([]));
    assert_eq!([(); 2].map(|()| server.send_request("POST", "/credits", form).status), [303, 303]);
    let hold = json!({"request_id": SCRIPT_INJECTION, "account": "acme", "model": "example-flat", "input_tokens": 500_000, "max_tokens": 0});
    server.post("/api/v1/holds", &hold).expect_success();

    assert_eq!(fetch_texts(&customer, "/usage", "#balance b"), ["$47.00"]);
    assert_eq!(fetch_texts(&customer, "/credits", "#holds tbody th"), [SCRIPT_INJECTION]);
    assert!(
        fetch_texts(&other, "/usage", "#balance").is_empty() && fetch_texts(&other, "/credits", "table").is_empty()
    );
    let release = format!("account=acme&request_id={SCRIPT_INJECTION}");
    assert_eq!(
        [&customer, &*server].map(|client| client.send_request("POST", "/credits/release", &release).status),
        [403, 303]
    );
    assert_eq!(fetch_texts(&server, "/usage?account=acme", "#balance b"), ["$48.00"]);
}

#[test]
fn exports_page_downloads_start_with_a_byte_order_mark() {
    let server = TestServer::start();
    server.send_events(&[build_event("only", json!({}))]);
    assert_eq!(fetch_texts(&server, &format!("/exports?{OCTOBER_QUERY}"), ".stat b"), ["$0.0046", "1"]);
    for (file, first_column) in [("requests", "request_id;"), ("spend", "account;"), ("focus", "BillingAccountId;")] {
        let form = format!(
            "/exports/download?{OCTOBER_QUERY}&separator=semicolon&group_by=account&interval=&issuer=Us&file={file}"
        );
        let text = server.get(server.get(&form).header("location")).expect_success().text;
        assert!(text.starts_with(&format!("\u{FEFF}{first_column}")) && text.contains(";0,00"), "{text}");
    }
}

fn select_attributes(client: &HttpClient, path: &str, selector: &str, attribute: &str) -> Vec<String> {
    let (document, selector) =
        (Html::parse_document(&client.get(path).expect_success().text), Selector::parse(selector).unwrap());
    document.select(&selector).map(|element| element.attr(attribute).unwrap().to_owned()).collect()
}

/// The targets of the matching links, without their fragments.
fn select_links(client: &HttpClient, path: &str, selector: &str) -> Vec<String> {
    let urls = select_attributes(client, path, selector, "href");
    urls.iter().map(|url| url.split('#').next().unwrap().to_owned()).collect()
}

/// The body that a browser posts for the button with the value `action` in the first form that has one.
fn build_health_form(client: &HttpClient, path: &str, action: &str) -> String {
    let document = Html::parse_document(&client.get(path).expect_success().text);
    let [forms, button, inputs] =
        ["form", &format!("button[value={action}]"), "input"].map(|text| Selector::parse(text).unwrap());
    let form = document.select(&forms).find(|form| form.select(&button).next().is_some()).unwrap();
    let fields = form.select(&inputs).map(|input| (input.attr("name").unwrap(), input.attr("value").unwrap()));
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).append_pair("action", action).finish()
}

/// Posts a form that must redirect, and returns the target.
#[track_caller]
fn submit_form(client: &HttpClient, path: &str, form: &str) -> String {
    let response = client.send_request("POST", path, form);
    assert_eq!(response.status, 303, "{form}");
    response.header("location").to_owned()
}

#[test]
fn health_dismiss_affects_only_the_rejects_shown_and_can_be_undone() {
    let server = TestServer::start();
    let post_reject =
        |id: &str| assert_eq!(server.post("/api/v1/events", &build_event(id, json!({"usage": null}))).status, 422);
    let list_unresolved = || {
        let rejects = server.get_json("/api/v1/rejects");
        Vec::from_iter(rejects["data"].as_array().unwrap().iter().map(|reject| reject["event"]["request_id"].clone()))
    };
    let submit_health_form =
        |form: &str| fetch_texts(&server, &submit_form(&server, "/health", form), "[role=status]").concat();
    post_reject("shown");
    let first_form = build_health_form(&server, "/health", "dismiss");
    post_reject("later");
    server.send_request("POST", "/health", &first_form);
    assert_eq!(list_unresolved(), ["later"]);
    assert!(submit_health_form(&first_form).starts_with("Nothing was dismissed"));
    assert!(submit_health_form(&build_health_form(&server, "/health", "replay")).contains("1 still rejected"));

    // This form does not cover `shown`, although the undo restores it with an earlier time of arrival.
    let second_form = build_health_form(&server, "/health", "dismiss");
    let undo_form = build_health_form(&server, "/health", "undo");
    assert_eq!(server.with_new_key("read", None).send_request("POST", "/health", &undo_form).status, 403);
    assert_eq!(
        [submit_health_form(&undo_form), submit_health_form(&undo_form)],
        ["Restored 1 reject.", "Restored 0 rejects."]
    );
    assert!(submit_health_form(&second_form).starts_with("Nothing was dismissed"));
    assert_eq!(server.send_request("POST", "/health", "action=dismiss&code=missing_usage").status, 400);
    assert_eq!(list_unresolved(), ["later", "shown"]);
    assert!(submit_health_form(&build_health_form(&server, "/health", "dismiss")).starts_with("Dismissed 2 rejects"));
    assert_eq!(fetch_texts(&server, "/health", ".stat b")[2], "0");
}

#[test]
fn refused_close_redirects_to_links_for_old_models_and_rejects() {
    let server = TestServer::start();
    let timestamp = "2024-02-05T00:00:00Z";
    server.send_events(&[
        build_event("priced", json!({"timestamp": timestamp})),
        build_event("odd", json!({"timestamp": timestamp, "model": SCRIPT_INJECTION})),
    ]);
    server.post("/api/v1/events", &build_event("blocking", json!({"timestamp": timestamp, "usage": null})));
    server.post("/api/v1/events", &build_event("other-month", json!({"usage": null})));
    server.env.run_command(&["credits", "top-up", "acme", "10", "USD", "--id=paid"]);
    let refusal = submit_form(&server, "/statements", "month=2024-02");
    assert_eq!(
        fetch_texts(&server, &refusal, "#refusal a"),
        [SCRIPT_INJECTION, "Add them to the catalog", "missing_usage"]
    );
    let [usage, health, rejects] = select_links(&server, &refusal, "#refusal a").try_into().unwrap();
    assert!(fetch_texts(&server, &usage, "#listing").concat().contains(SCRIPT_INJECTION));
    assert_eq!(fetch_texts(&server, &health, "#unpriced tbody a"), [SCRIPT_INJECTION]);
    submit_form(&server, "/health", &build_health_form(&server, &rejects, "dismiss"));
    assert_eq!(server.get_json("/api/v1/rejects")["counts"], json!({"missing_usage": 1}));
    assert_eq!(fetch_texts(&server, &refusal, "#refusal a").len(), 2);
    let invalid_month = submit_form(&server, "/statements", "month=October");
    assert!(fetch_texts(&server, &invalid_month, "#refusal").concat().contains("expected a month"));

    let (closed, customer) =
        (submit_form(&server, "/statements", "month=2024-02&force=true"), server.with_new_key("read", Some("acme")));
    assert!(fetch_texts(&server, &closed, ".overridden").concat().contains(SCRIPT_INJECTION));
    assert!(fetch_texts(&customer, &closed, ".overridden").is_empty());
    assert_eq!(customer.get(&refusal).status, 403);
    let statement = select_links(&customer, &closed, "#statements tbody a").remove(0);
    for path in [&closed, &statement, "/credits", "/usage"] {
        assert!(customer.get(path).expect_success().text.contains("eaves out 1 unpriced request"), "{path}");
    }
    assert_eq!(fetch_texts(&customer, "/statements?unbilled=true", "#unpriced li"), ["acme 1"]);
    assert!(!customer.get("/statements?unbilled=true").text.contains("All spend is on a statement"));
}

#[test]
fn statements_page_with_many_accounts_is_paginated() {
    let server = TestServer::start();
    let accounts: Vec<String> = (0..250).map(|index| format!("account-{index:03}")).collect();
    server
        .send_events(&Vec::from_iter(accounts.iter().map(|account| build_event("only", json!({"account": account})))));
    let assert_pages = |first_path: &str| {
        let mut path = Some(first_path.to_owned());
        for expected in accounts.chunks(100) {
            let current = path.unwrap();
            assert_eq!(fetch_texts(&server, &current, "#statements tbody th"), expected);
            path = select_links(&server, &current, "a[rel=next]").pop();
        }
        assert_eq!(path, None);
    };
    assert_pages("/statements?unbilled=true");
    assert_eq!(server.env.run_command(&["statements", "close", "2026-10"]).lines().count(), 1 + 100);
    assert_pages("/statements");
    assert_eq!(fetch_texts(&server, "/statements?account=account-249", "#statements tbody th"), ["account-249"]);
}
