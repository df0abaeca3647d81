//! Dashboard pages, checked as parsed HTML. Tests that need a browser are in `tests/outside/browser`.

use std::sync::Arc;

use meterbook_ingest::{PartitionProgress, save_progress};
use scraper::{Html, Selector};
use serde_json::json;

use crate::support::{
    ADMIN_KEY, HtmlPage, HttpClient, OCTOBER_QUERY, TestEnv, TestServer, build_chat_usage, build_event, wait_until,
};

const READER_PAGE_PATHS: [&str; 8] = [
    "/usage?month=2026-10",
    "/cache?month=2026-10",
    "/request?id=a",
    "/exports",
    "/statements",
    "/credits",
    "/models",
    "/reference",
];

/// Posts `form` to the sign-in page, and returns a client that sends the session cookie.
#[track_caller]
fn sign_in(server: &TestServer, form: &str) -> HttpClient {
    let response = server.create_anonymous_client().send_request("POST", "/sign-in", form);
    assert_eq!(response.status, 303, "{}", response.text);
    server.create_anonymous_client().with_header("cookie", response.header("set-cookie").split(';').next().unwrap())
}

fn create_link_token(server: &HttpClient, request: serde_json::Value) -> String {
    let link = server.post("/api/v1/sign-in-links", &request).expect_success().parse_json();
    link["url"].as_str().unwrap().split_once('?').unwrap().1.to_owned()
}

#[test]
fn usage_page_lists_requests_and_separates_currencies_estimates_and_unpriced() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("before", json!({"timestamp": "2026-09-30T23:30:00Z"})),
        build_event("a", json!({})),
        build_event("guessed", json!({"timestamp": "2026-10-06T09:30:00Z", "estimated": true})),
        build_event(
            "euro",
            json!({"timestamp": "2026-10-07T09:30:00Z", "model": "glm-5.2", "usage": build_chat_usage(9_372, 9_344, 0)}),
        ),
        build_event(
            "odd",
            json!({"timestamp": "2026-10-08T09:30:00Z", "model": "<b>bold</b>", "account": "o'brien & \"co\""}),
        ),
    ]);
    let page = HtmlPage::fetch(&server, &format!("/usage?{OCTOBER_QUERY}&user="));
    assert_eq!(page.select_texts("td.tokens")[1..3], ["28 · 9,344 cached · 0", "120 · 9,880 cached · 300"]);
    assert_eq!(page.select_texts("td.cost"), ["–", "€0.0026004", "$0.004616", "$0.004616"]);
    assert_eq!(
        page.select_texts("td.model"),
        ["<b>bold</b> Unpriced", "glm-5.2", "example-flat Estimated", "example-flat"]
    );
    assert_eq!(page.select_attributes(".stat:first-child b", "title"), ["$0.009232", "€0.0026004"]);
    assert!(page.select_texts(".stat .change")[0].starts_with("↑ 100.0% from $0.0046"));
    assert_eq!(
        page.select_texts(".caveats li"),
        [
            "$0.0046 of the spend is estimated, for 1 request",
            "The spend leaves out 1 unpriced request",
            "Arrows compare with 1 Sep – 30 Sep 2026"
        ]
    );
    assert_eq!(page.select_texts(".columns > a").len(), 31);

    let filtered_page = HtmlPage::fetch(&server, &page.select_link(".ranked a[title*=brien]").unwrap());
    assert_eq!(filtered_page.select_texts("td.account"), ["o'brien & \"co\""]);
    assert_eq!(server.get_csv(&filtered_page.select_link("a[href*='requests.csv']").unwrap()).len(), 1);
    assert_eq!(
        HtmlPage::fetch(&server, &format!("/usage?{OCTOBER_QUERY}&tz=Europe/Berlin")).select_texts("td.when")[4],
        "1 Oct 01:30:00"
    );

    let filter_redirect =
        server.get("/usage?month=2026-09&first=2026-10-05&last=2026-10-06&filter=model&value=example-flat");
    assert_eq!(filter_redirect.header("location"), "/usage?model=example-flat&from=2026-10-05&to=2026-10-07");
    assert_eq!(
        HtmlPage::fetch(&server, filter_redirect.header("location")).select_attributes("[name=last]", "value"),
        ["2026-10-06"]
    );

    let (mut next, mut ids) = (Some(format!("/usage?{OCTOBER_QUERY}&limit=3")), Vec::new());
    while let Some(page) = next.map(|url| HtmlPage::fetch(&server, &url)) {
        ids.extend(page.select_texts("td.id"));
        next = page.select_link("a[rel=next]");
    }
    assert_eq!(ids, ["odd", "euro", "guessed", "a"]);

    for (path, status, expected_fragment) in [
        ("/usage?tz=Mars", 400, "tz"),
        ("/usage?colour=red", 400, "colour"),
        ("/usage?period=7d&month=2026-10", 400, "period"),
        ("/request?id=absent", 404, "no request has this id"),
        ("/nowhere", 404, "no page"),
    ] {
        let response = server.get(path);
        assert_eq!(response.status, status, "{path}");
        assert!(
            HtmlPage(Html::parse_document(&response.text)).select_texts("main")[0].contains(expected_fragment),
            "{path}"
        );
    }
}

#[test]
fn empty_usage_page_shows_a_working_curl_command() {
    let server = TestServer::start();
    let command = HtmlPage::fetch(&server, "/usage").select_texts(".snippet code").remove(0);
    let body = command.split_once("-d '").unwrap().1.trim_end_matches('\'');
    assert!(command.starts_with(&format!("curl {}/api/v1/events", server.url)), "{command}");
    let now = jiff::Timestamp::now().as_second().to_string();
    server.send_request("POST", "/api/v1/events", body.replace("'$(date +%s)'", &now)).expect_success();
    assert_eq!(HtmlPage::fetch(&server, "/usage").select_texts("td.tokens"), ["120 · 9,880 cached · 300"]);
}

#[test]
fn request_page_itemizes_cost_and_lists_session_turns() {
    let server = TestServer::start();
    let build_turn = |id, time: &str, account| {
        build_event(id, json!({"account": account, "session": "s", "timestamp": format!("2026-10-05T{time}:00Z")}))
    };
    server.send_events(&[
        build_turn("../first", "09:00", "pro-customer"),
        build_turn("b", "09:01", "pro-customer"),
        build_turn("b", "09:02", "acme"),
    ]);
    let receipt = HtmlPage::fetch(&server, "/request?id=b&account=pro-customer");
    assert_eq!(
        receipt.select_texts(".bill tbody tr"),
        [
            "Input 120 × $2.00 / M $0.00024",
            "Cache read 9,880 × $0.20 / M $0.001976",
            "Output 300 × $8.00 / M $0.0024",
            "Before the discount $0.004616",
            "Discount of 10%, plan pro −$0.0004616",
            "Cost $0.0041544",
            "Without the cache $0.02016",
            "Saved by the cache $0.0160056 (79.4%)",
        ]
    );
    assert_eq!(receipt.select_texts("#session td.id"), ["../first", "b"]);
    assert_eq!(
        HtmlPage::fetch(&server, &receipt.select_link("#session .when a").unwrap()).select_texts("h1"),
        ["../first"]
    );
    assert_eq!(HtmlPage::fetch(&server, "/request?id=b").select_texts("h1"), ["Which account?"]);
}

#[test]
fn sign_in_requires_a_read_key_and_forms_reject_cross_site_posts() {
    let server = TestServer::start();
    for path in READER_PAGE_PATHS.into_iter().chain(["/", "/usage/activity", "/health", "/keys"]) {
        assert!(
            server.create_anonymous_client().get(path).header("location").starts_with("/sign-in"),
            "{path} does not require sign-in"
        );
    }
    let ingest = server.post("/api/v1/keys", &json!({"role": "ingest", "all_accounts": true})).parse_json();
    for key in ["wrong", "", ingest["key"].as_str().unwrap()] {
        let response = server.create_anonymous_client().send_request("POST", "/sign-in", format!("key={key}"));
        assert_eq!((response.status, response.header("set-cookie")), (401, ""));
    }
    assert_eq!(server.with_key(ingest["key"].as_str().unwrap()).get("/usage").status, 403);
    for (next, target) in
        [("/models", "/models"), ("//example.com", "/usage"), ("https://example.com", "/usage"), ("/%5Cx", "/usage")]
    {
        let response =
            server.create_anonymous_client().send_request("POST", "/sign-in", format!("key={ADMIN_KEY}&next={next}"));
        assert_eq!(response.header("location"), target);
        let cookie = response.header("set-cookie");
        assert!(cookie.contains("HttpOnly; SameSite=Lax") && !cookie.contains(ADMIN_KEY), "{cookie}");
    }

    let browser = sign_in(&server, &format!("key={ADMIN_KEY}"));
    assert!(
        browser.get("/usage").expect_success().header("content-security-policy").ends_with("frame-ancestors 'none'")
    );
    for path in ["/keys", "/keys/revoke", "/keys/link", "/health", "/sign-out", "/sign-in"] {
        assert_eq!(
            browser.with_header("sec-fetch-site", "cross-site").send_request("POST", path, "all_accounts=true").status,
            403
        );
    }
    assert_eq!(browser.send_request("POST", "/keys", "role=read").status, 400);
    let created = browser.send_request("POST", "/keys", "name=finance&all_accounts=true");
    let keys_page = HtmlPage::fetch(
        &server.with_header("cookie", created.header("set-cookie").split(';').next().unwrap()),
        "/keys",
    );
    let reader = sign_in(&server, &format!("key={}", keys_page.select_texts("#secret code")[0]));
    assert_eq!([reader.get("/health").status, reader.get("/keys").status], [200, 403]);
    for path in ["/keys", "/keys/revoke", "/keys/link", "/health", "/statements", "/credits", "/credits/release"] {
        assert_eq!(reader.send_request("POST", path, "all_accounts=true").status, 403, "{path}");
    }

    browser.send_request(
        "POST",
        "/keys/revoke",
        format!("id={}", keys_page.select_attributes("button[name=id]", "value")[0]),
    );
    assert_eq!(reader.get("/usage").status, 303);
    browser.send_request("POST", "/sign-out", "");
    assert_eq!(browser.get("/usage").status, 303);
}

#[test]
fn sign_in_link_works_once_and_hides_other_accounts_providers_and_markup() {
    let server = TestServer::start();
    let secrets = json!({"account": "resold", "provider": "secret-upstream", "session": "s",
        "usage": {"prompt_tokens": 1000, "completion_tokens": 0, "cost": 0.777, "secret_cached": 5}});
    server.send_events(&[build_event("a", secrets), build_event("theirs", json!({"account": "secret-neighbour"}))]);
    let token = create_link_token(&server, json!({"account": "resold"}));
    // Fetch the link as a link preview bot would.
    server.create_anonymous_client().get(&format!("/sign-in?{token}")).expect_success();
    let token_as_key_client = server.with_key(token.trim_start_matches("token="));
    assert_eq!(token_as_key_client.get("/api/v1/spend").status, 401, "a link token is accepted as an API key");
    let customer = sign_in(&server, &token);
    assert_eq!(server.create_anonymous_client().send_request("POST", "/sign-in", &token).status, 401);

    let operator_page = server.get("/request?id=a").expect_success().text;
    let hidden = ["secret-upstream", "secret_cached", "markup", "0.777"];
    assert!(hidden.iter().all(|secret| operator_page.contains(secret)), "{operator_page}");
    for path in &READER_PAGE_PATHS[..7] {
        let text = customer.get(path).expect_success().text;
        assert_eq!(hidden.iter().chain(&["secret-neighbour"]).find(|secret| text.contains(*secret)), None, "{path}");
    }
    assert_eq!(HtmlPage::fetch(&customer, "/models?q=flat").select_texts(".prices td")[0], "$2.50");
    assert_eq!(customer.get("/request?id=theirs").status, 404);
    for path in [
        "/health",
        "/keys",
        "/usage?account=acme",
        "/cache?provider=x",
        "/models?account=acme",
        "/usage/activity?account=acme",
    ] {
        assert_eq!(customer.get(path).status, 403, "{path}");
    }
    assert_eq!(customer.get("/usage?by=provider").status, 400);
    for caller in [&customer, &server.with_new_key("ingest", None)] {
        assert_eq!(caller.post("/api/v1/sign-in-links", &json!({"account": "resold"})).status, 403);
    }

    let request = json!({"account": "resold", "expires_in_seconds": 1});
    let expiring = create_link_token(&server, request.clone());
    let later = server.post("/api/v1/sign-in-links", &request).parse_json();
    let expiry: jiff::Timestamp = later["expires_at"].as_str().unwrap().parse().unwrap();
    wait_until("the link to expire", || jiff::Timestamp::now() > expiry);
    assert_eq!(server.create_anonymous_client().send_request("POST", "/sign-in", expiring).status, 401);
}

#[test]
fn public_url_prefixes_all_links_and_frame_ancestors_allows_embedding() {
    let options = ["--public-url", "https://example.com/billing", "--frame-ancestors", "https://app.example.com"];
    let server = TestServer::start_with(Arc::new(TestEnv::new()), &options);
    server.send_events(&[build_event("a", json!({"session": "s", "key_id": "k"}))]);
    for path in READER_PAGE_PATHS.into_iter().chain(["/health", "/keys", "/sign-in"]) {
        let page = HtmlPage::fetch(&server, &format!("/billing{path}"));
        let urls = ["href", "src", "action"].map(|name| page.select_attributes("*", name)).concat();
        assert_eq!(urls.iter().find(|url| !url.starts_with("/billing/") && !url.starts_with('#')), None, "{path}");
        server.create_anonymous_client().get(&page.select_link("link[rel=stylesheet]").unwrap()).expect_success();
    }
    assert_eq!(server.get("/billing").header("location"), "/billing/usage");
    assert_eq!(
        server.create_anonymous_client().get("/billing/models").header("location"),
        "/billing/sign-in?next=/billing/models"
    );
    let response = server.create_anonymous_client().send_request(
        "POST",
        "/billing/sign-in",
        create_link_token(&server, json!({"account": "acme"})),
    );
    assert_eq!(response.header("location"), "/billing/usage");
    assert!(
        response
            .header("set-cookie")
            .ends_with("Path=/billing; Max-Age=43200; HttpOnly; SameSite=None; Secure; Partitioned")
    );
    assert!(response.header("content-security-policy").ends_with("frame-ancestors https://app.example.com"));
    assert!(
        server
            .env
            .run_failing_command(&["serve", "--frame-ancestors", "https://a; script-src *"])
            .contains("not an origin")
    );
}

#[test]
fn health_page_lists_rejects_and_a_catalog_template_for_unpriced_models() {
    let server = TestServer::start();
    let now = jiff::Timestamp::now().to_string();
    server.send_events(&[build_event("a", json!({"model": "new \"one\"", "timestamp": now}))]);
    assert_eq!(server.post("/api/v1/events", &build_event("b", json!({"usage": null}))).status, 422);
    let page = HtmlPage::fetch(&server, "/health");
    assert_eq!(page.select_texts(".stat b")[2..], ["1", "1"]);
    assert_eq!(page.select_texts("#rejects .lines code"), ["missing_usage"]);

    let entry: String = page.0.select(&Selector::parse("#unpriced pre").unwrap()).flat_map(|pre| pre.text()).collect();
    assert!(meterbook_pricing::Catalog::parse(&entry).is_err(), "the unedited entry would price the model at zero");
    let completed_catalog = meterbook_pricing::Catalog::parse(&entry.replace("= \"\"", "= \"1\"")).unwrap();
    assert!(completed_catalog.contains_model("new \"one\""));

    let replayed = server.send_request("POST", "/health", "action=replay&code=missing_usage");
    assert!(server.get(replayed.header("location")).expect_success().text.contains("1 still rejected"));
}

#[test]
fn health_page_shows_unknown_lag_for_a_partition_with_stale_progress() {
    let server = TestServer::start();
    let now_ms = jiff::Timestamp::now().as_millisecond();
    // The partition, its lag, the time since it last caught up, and the expected total lag and warning count.
    for (partition, lag, behind_ms, expected_lag_text, expected_warning_count) in
        [(0, 0, -600_000, "0", 0), (1, 0, 60_000, "Unknown", 1), (2, 7, 60_000, "7 or more", 1)]
    {
        let (consumer_group, topic, consumed_until_ms) = ("group".into(), "topic".into(), now_ms - behind_ms);
        let report = PartitionProgress {
            consumer_group,
            topic,
            partition,
            lag,
            consumed_until_ms,
            next_offset: 0,
            topic_id: String::new(),
            partition_count: 3,
        };
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(save_progress(&server.env.connect_store(), &[report]))
            .unwrap();
        let page = HtmlPage::fetch(&server, "/health");
        assert_eq!(
            (page.select_texts(".stat b")[1].as_str(), page.select_texts(".notice.bad").len()),
            (expected_lag_text, expected_warning_count)
        );
    }
}

#[test]
fn api_reference_for_a_customer_lists_only_permitted_routes() {
    let server = TestServer::start();
    let customer = server.with_new_key("read", Some("acme"));
    let routes = HtmlPage::fetch(&customer, "/reference").select_texts("details > summary");
    let routes: Vec<_> = routes.iter().filter_map(|route| route.split_once(" /")).collect();
    assert!(routes.len() > 10, "{routes:?}");
    for (method, rest) in routes {
        let path = format!("/{}", rest.split(' ').next().unwrap().replace(['{', '}'], ""));
        assert_ne!(customer.send_request(method, &path, "{}").status, 403, "{method} {path}");
    }
}
