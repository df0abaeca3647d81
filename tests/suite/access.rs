//! Authorization of routes, API keys, sessions and sign-in links.

use std::collections::BTreeSet;
use std::sync::Arc;

use scraper::{Html, Selector};
use serde_json::{Value, json};

use crate::support::{
    ADMIN_KEY, HttpClient, OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_event, send_signal, wait_until,
};

#[derive(Clone, Copy, PartialEq, Debug)]
enum Audience {
    Anyone,
    AnyKey,
    /// Read keys, including those bound to one account.
    Readers,
    /// Read keys for all accounts.
    Operators,
    Ingesters,
    Admin,
}

const ROUTE_AUDIENCES: &[(&str, &str, Audience)] = &[
    ("GET", "/healthz", Audience::Anyone),
    ("GET", "/readyz", Audience::Anyone),
    ("GET", "/metrics", Audience::Operators),
    ("POST", "/api/v1/events", Audience::Ingesters),
    ("GET", "/api/v1/requests", Audience::Readers),
    ("GET", "/api/v1/requests/{request_id}", Audience::Readers),
    ("GET", "/api/v1/twins", Audience::Operators),
    ("GET", "/api/v1/spend", Audience::Readers),
    ("GET", "/api/v1/export/requests.csv", Audience::Readers),
    ("GET", "/api/v1/export/spend.csv", Audience::Readers),
    ("GET", "/api/v1/export/focus.csv", Audience::Readers),
    ("GET", "/api/v1/export/statements.csv", Audience::Readers),
    ("GET", "/api/v1/statements", Audience::Readers),
    ("POST", "/api/v1/statements/close", Audience::Admin),
    ("GET", "/api/v1/statements/unbilled", Audience::Readers),
    ("GET", "/api/v1/statements/{id}", Audience::Readers),
    ("GET", "/api/v1/statements/{id}/lines.csv", Audience::Readers),
    ("GET", "/api/v1/credits", Audience::Readers),
    ("POST", "/api/v1/credits", Audience::Admin),
    ("GET", "/api/v1/balances", Audience::Readers),
    ("GET", "/api/v1/holds", Audience::Readers),
    ("POST", "/api/v1/holds", Audience::Ingesters),
    ("DELETE", "/api/v1/holds/{request_id}", Audience::Ingesters),
    ("GET", "/api/v1/insights", Audience::Readers),
    ("GET", "/api/v1/event.schema.json", Audience::Anyone),
    ("POST", "/api/v1/ingest/litellm", Audience::Ingesters),
    ("POST", "/v1/traces", Audience::Ingesters),
    ("POST", "/api/v1/sign-in-links", Audience::Operators),
    ("GET", "/api/v1/sign-in-links", Audience::Operators),
    ("DELETE", "/api/v1/sign-in-links/{id}", Audience::Operators),
    ("GET", "/api/v1/models", Audience::AnyKey),
    ("POST", "/api/v1/quote", Audience::AnyKey),
    ("POST", "/api/v1/reprice", Audience::Admin),
    ("GET", "/api/v1/rejects", Audience::Operators),
    ("POST", "/api/v1/rejects/replay", Audience::Admin),
    ("POST", "/api/v1/rejects/dismiss", Audience::Admin),
    ("GET", "/api/v1/rejects/dismissals", Audience::Operators),
    ("POST", "/api/v1/rejects/dismissals/{id}/undo", Audience::Admin),
    ("GET", "/api/v1/keys", Audience::Admin),
    ("POST", "/api/v1/keys", Audience::Admin),
    ("POST", "/api/v1/keys/resume", Audience::Admin),
    ("DELETE", "/api/v1/keys/{id}", Audience::Admin),
];

#[test]
fn routes_admit_exactly_the_documented_key_roles() {
    let server = TestServer::start();
    let document = server.create_anonymous_client().get_json("/api/v1/openapi.json");
    let paths = document["paths"].as_object().unwrap();
    let documented_routes: BTreeSet<(String, &str)> = paths
        .iter()
        .flat_map(|(path, item)| item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.as_str())))
        .collect();
    assert_eq!(
        documented_routes,
        ROUTE_AUDIENCES.iter().map(|(method, path, _)| (method.to_string(), *path)).collect()
    );

    let now = jiff::Timestamp::now().to_string();
    server.send_events(&[build_event("private", json!({"account": "secret-account", "timestamp": now}))]);
    let revoked =
        server.post("/api/v1/keys", &json!({"role": "read", "all_accounts": true})).expect_success().parse_json();
    server.send_request("DELETE", &format!("/api/v1/keys/{}", revoked["id"].as_str().unwrap()), "").expect_success();
    use Audience::*;
    let callers = [
        ("no key", server.create_anonymous_client(), 401, vec![Anyone]),
        ("a wrong key", server.with_key("mb_read_0000"), 401, vec![Anyone]),
        ("a revoked key", server.with_key(revoked["key"].as_str().unwrap()), 401, vec![Anyone]),
        ("an ingest key", server.with_new_key("ingest", None), 403, vec![Anyone, AnyKey, Ingesters]),
        ("another account's key", server.with_new_key("read", Some("other")), 403, vec![Anyone, AnyKey, Readers]),
        ("a read key", server.with_new_key("read", None), 403, vec![Anyone, AnyKey, Readers, Operators]),
        ("the admin key", server.clone(), 0, vec![Anyone, AnyKey, Readers, Operators, Ingesters, Admin]),
    ];
    for (method, route, audience) in ROUTE_AUDIENCES {
        let path: Vec<&str> =
            route.split('/').map(|part| if part.starts_with('{') { "private" } else { part }).collect();
        for (name, client, refusal_status, allowed) in &callers {
            let response = client.send_request(method, &path.join("/"), "{}");
            if allowed.contains(audience) {
                assert!(
                    ![401, 403].contains(&response.status) && response.status < 500,
                    "{method} {route} with {name}: {response:?}"
                );
            } else {
                assert_eq!(response.status, *refusal_status, "{method} {route} with {name}");
            }
            assert!(
                allowed.contains(&Operators) || !response.text.contains("secret-account"),
                "{route} leaks to {name}"
            );
        }
    }
}

#[test]
fn customer_key_reads_only_its_account_without_providers_or_markup() {
    let server = TestServer::start();
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 0, "cost": 0.000777, "strange_cached_tokens": 5});
    let resold =
        json!({"account": "resold", "provider": "upstream-x", "model": "upstream-x/example-flat", "usage": usage});
    server.send_events(&[build_event("own", resold), build_event("foreign", json!({}))]);
    let customer = server.with_new_key("read", Some("resold"));

    let secrets = ["upstream-x", "0.000777", "strange_cached_tokens", "markup"];
    assert!(secrets.iter().all(|secret| server.get("/api/v1/requests/own").text.contains(secret)));
    for path in ["requests", "requests/own", "spend", "export/requests.csv", "export/spend.csv"] {
        let text = customer.get(&format!("/api/v1/{path}?{OCTOBER_QUERY}")).expect_success().text;
        assert!(text.contains("0.0025"), "{path}: {text}");
        for secret in secrets.iter().chain(&["provider", "foreign", "acme"]) {
            assert!(!text.contains(secret), "{path} shows {secret}");
        }
    }
    assert_eq!(customer.get_json("/api/v1/requests/own")["lines"][0]["items"][0]["rate"], "2.5");
    assert!(!customer.get("/api/v1/models").expect_success().text.contains("markup"));
    assert_eq!(customer.get("/api/v1/requests/foreign").status, 404);
    for path in [
        "spend?account=acme",
        "spend?account=resold&account=acme",
        "spend?provider=x",
        "spend?group_by=provider",
        "models?account=acme",
    ] {
        assert_eq!(customer.get(&format!("/api/v1/{path}")).status, 403, "{path}");
    }
    for field in ["plan", "provider"] {
        let quote = build_event("q", json!({"account": "resold", field: "pro"}));
        assert_eq!(customer.post("/api/v1/quote", &quote).status, 403, "{field}");
    }
    let shows_activity_hint =
        |client: &HttpClient| client.get("/usage?month=2026-01").expect_success().text.contains("October 2026");
    assert!(
        shows_activity_hint(&server) && !shows_activity_hint(&server.with_new_key("read", Some("idle"))),
        "the usage page reveals another account's activity"
    );
}

#[test]
fn bound_ingest_key_supplies_its_account_and_rejects_other_accounts() {
    let server = TestServer::start();
    let events = json!([build_event("a", json!({"account": null})), build_event("b", json!({"account": "other"}))]);
    let receipt =
        server.with_new_key("ingest", Some("acme")).post("/api/v1/events", &events).expect_success().parse_json();
    assert_eq!(
        [&receipt["rejected"][0]["index"], &receipt["rejected"][0]["code"]],
        [&json!(1), &json!("wrong_account")]
    );
    assert_eq!(server.post("/api/v1/rejects/replay", &Value::Null).expect_success().parse_json()["accepted"], 0);
    assert_eq!(
        (server.get_total(OCTOBER_QUERY), server.get_total(&format!("{OCTOBER_QUERY}&account=acme"))),
        ((1, REFERENCE_COST), (1, REFERENCE_COST))
    );
}

#[test]
fn key_created_by_command_is_usable_immediately_stored_hashed_and_revocable() {
    let server = TestServer::start();
    assert!(server.env.run_failing_command(&["keys", "create", "--role", "read"]).contains("--all-accounts"));
    let secret = server.env.run_command(&["keys", "create", "--role", "read", "--account", "acme", "--name", "portal"]);
    let client = server.with_key(secret.trim());
    client.get("/api/v1/spend").expect_success();
    server.env.execute_sql(&format!("SELECT throwIf(position(toString(tuple(*)), '{}') > 0) FROM keys", secret.trim()));

    let key_list = server.env.run_command(&["keys", "list"]);
    let id = key_list.lines().find(|line| line.contains("portal")).unwrap().split_whitespace().next().unwrap();
    server.env.run_command(&["keys", "revoke", id]);
    wait_until("the revocation", || client.get("/api/v1/spend").status == 401);
}

const LINKS_PATH: &str = "/api/v1/sign-in-links";

/// Returns the `name=value` part of a `Set-Cookie` header.
fn parse_cookie(header: &str) -> &str {
    header.split(';').next().unwrap()
}

/// Submits the sign-in form, and returns the session cookie if it was accepted.
fn sign_in(server: &TestServer, form: &str) -> Option<String> {
    let response = server.create_anonymous_client().send_request("POST", "/sign-in", form);
    assert!([303, 401].contains(&response.status), "{response:?}");
    (response.status == 303).then(|| parse_cookie(response.header("set-cookie")).to_owned())
}

fn is_signed_in(server: &TestServer, cookie: &str) -> bool {
    let status = server.create_anonymous_client().with_header("cookie", cookie).get("/api/v1/spend").status;
    assert!([200, 401].contains(&status), "{status}");
    status == 200
}

/// Returns the id of a new link, and its `token=…` query.
fn create_link(client: &HttpClient, account: &str) -> (String, String) {
    let link = client.post(LINKS_PATH, &json!({"account": account})).expect_success().parse_json();
    let query = link["url"].as_str().unwrap().split_once('?').unwrap().1;
    (link["id"].as_str().unwrap_or_default().into(), query.into())
}

fn select_attributes(html: &str, selector: &str, attribute: &str) -> Vec<String> {
    let (page, selector) = (Html::parse_document(html), Selector::parse(selector).unwrap());
    page.select(&selector).map(|element| element.attr(attribute).unwrap().to_owned()).collect()
}

/// Opens a link's page, and returns the body that its form submits.
fn fetch_link_form(server: &TestServer, query: &str) -> String {
    let html = server.create_anonymous_client().get(&format!("/sign-in?{query}")).expect_success().text;
    let [names, values] = ["name", "value"].map(|attribute| select_attributes(&html, "form input", attribute));
    names.iter().zip(values).map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}

#[test]
fn restore_suspends_keys_until_resumed_and_ends_sessions_and_links() {
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    let [kept, revoked_later, revoked_earlier] = [(); 3].map(|()| {
        server.post("/api/v1/keys", &json!({"role": "read", "all_accounts": true})).expect_success().parse_json()
    });
    let get_field = |key: &Value, field: &str| key[field].as_str().unwrap().to_owned();
    server.env.run_command(&["keys", "revoke", &get_field(&revoked_earlier, "id")]);
    let kept_form = format!("key={}", get_field(&kept, "key"));
    let used_link_form = fetch_link_form(&server, &create_link(&server, "acme").1);
    let cookies =
        [&format!("key={ADMIN_KEY}"), &kept_form, &used_link_form].map(|form| sign_in(&server, form).unwrap());
    let (_, unused_link) = create_link(&server, "acme");
    let archive = server.env.resolve_path("store.tar");
    server.env.run_command(&["backup", archive.to_str().unwrap()]);

    let env = Arc::new(TestEnv::embedded());
    let output = env.run_command(&["restore", archive.to_str().unwrap()]);
    let restored = TestServer::start_with(Arc::clone(&env), &[]);
    let get_spend = |key: &Value| restored.with_key(&get_field(key, "key")).get("/api/v1/spend");
    for (key, is_suspended) in [(&kept, true), (&revoked_later, true), (&revoked_earlier, false)] {
        let response = get_spend(key);
        assert_eq!((response.status, response.text.contains("suspended")), (401, is_suspended), "{response:?}");
    }
    assert!(restored.create_anonymous_client().send_request("POST", "/sign-in", &kept_form).text.contains("suspended"));
    assert_eq!(
        select_attributes(&restored.get("/keys").expect_success().text, "#suspended", "action"),
        ["/keys/resume"]
    );

    env.run_command(&["keys", "revoke", &get_field(&revoked_later, "id")]);
    let command = shlex::split(output.lines().find(|line| line.contains("keys resume")).unwrap()).unwrap();
    assert_eq!(env.run_command(&command[1..].iter().map(String::as_str).collect::<Vec<_>>()), "Resumed 1 key.\n");
    wait_until("the key to be resumed", || get_spend(&kept).status == 200);
    assert_eq!([get_spend(&revoked_later).status, get_spend(&revoked_earlier).status], [401, 401]);
    assert!(!cookies.iter().any(|cookie| is_signed_in(&restored, cookie)));
    assert_eq!([sign_in(&restored, &unused_link), sign_in(&restored, &used_link_form)], [None, None]);

    env.run_command(&["keys", "suspend"]);
    wait_until("the key to be suspended", || get_spend(&kept).status == 401);
    assert_eq!(restored.send_request("POST", "/keys/resume", "").header("location"), "/keys");
    get_spend(&kept).expect_success();
}

#[test]
fn link_form_submitted_twice_signs_in_one_browser_only() {
    let server = TestServer::start();
    let (_, query) = create_link(&server, "acme");
    let (form, other_browser_form) = (fetch_link_form(&server, &query), fetch_link_form(&server, &query));
    let [first, second] = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| sign_in(&server, &form))).map(|handle| handle.join().unwrap())
    });
    assert_eq!([&second, &sign_in(&server, &form)], [&first, &first]);
    let cookie = first.unwrap();
    assert!(is_signed_in(&server, &cookie));
    assert_eq!([sign_in(&server, &other_browser_form), sign_in(&server, &query)], [None, None]);

    server.create_anonymous_client().with_header("cookie", &cookie).send_request("POST", "/sign-out", "");
    assert_eq!(sign_in(&server, &form), None);
}

#[test]
fn links_are_listed_and_revoked_by_api_page_and_command() {
    let server = TestServer::start();
    let list_ids = |client: &HttpClient| -> BTreeSet<String> {
        client.get_json(LINKS_PATH)["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|link| link["id"].as_str().unwrap().into())
            .collect()
    };
    let reader = server.with_new_key("read", None);
    let (used_id, used_query) = create_link(&reader, "acme");
    let [(page_id, page_query), (command_id, command_query)] = ["b", "c"].map(|account| create_link(&server, account));
    let cookie = sign_in(&server, &used_query).unwrap();

    let all_ids = BTreeSet::from([used_id.clone(), page_id.clone(), command_id.clone()]);
    assert_eq!((list_ids(&server), list_ids(&reader)), (all_ids.clone(), BTreeSet::from([used_id.clone()])));
    assert_eq!(reader.get_json(LINKS_PATH)["data"][0]["used"], true);
    let (html, table) = (server.get("/keys").expect_success().text, server.env.run_command(&["links", "list"]));
    assert_eq!(BTreeSet::from_iter(select_attributes(&html, "button[name=link]", "value")), all_ids);
    assert!(all_ids.iter().all(|id| table.contains(id)), "{table}");
    assert!([&html, &table, &server.get(LINKS_PATH).text].iter().all(|text| !text.contains("mb_link_")));

    assert_eq!(reader.send_request("DELETE", &format!("{LINKS_PATH}/{page_id}"), "").status, 404);
    assert_eq!(reader.send_request("DELETE", &format!("{LINKS_PATH}/{used_id}"), "").status, 204);
    assert!(!is_signed_in(&server, &cookie));
    assert_eq!(server.send_request("POST", "/keys/link/revoke", format!("link={page_id}")).header("location"), "/keys");
    server.env.run_command(&["links", "revoke", &command_id]);
    assert_eq!([sign_in(&server, &page_query), sign_in(&server, &command_query)], [None, None]);
    assert_eq!(list_ids(&server), BTreeSet::new());
    assert!(server.env.run_failing_command(&["links", "revoke", "link_0"]).contains("no sign-in link has the id"));
}

#[test]
fn sign_out_clears_the_cookie_while_clickhouse_is_unavailable() {
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    let cookie = sign_in(&server, &format!("key={ADMIN_KEY}")).unwrap();
    let engine_pid = server.env.read_engine_record().unwrap()["pid"].as_u64().unwrap();
    send_signal(engine_pid, "STOP");
    let response =
        server.create_anonymous_client().with_header("cookie", &cookie).send_request("POST", "/sign-out", "");
    // Killing the engine also fails the revocation in flight, so only a retry can revoke the session.
    send_signal(engine_pid, "KILL");
    assert_eq!((response.status, parse_cookie(response.header("set-cookie"))), (303, "meterbook_session="));
    let copied_cookie = server.create_anonymous_client().with_header("cookie", &cookie);
    wait_until("the revocation", || copied_cookie.get("/api/v1/spend").status == 401);
}

#[test]
fn keys_page_redirects_after_post_and_shows_the_secret_once() {
    let server = TestServer::start();
    for (route, form, prefix) in
        [("/keys", "all_accounts=true", "mb_read_"), ("/keys/link", "customer=acme", "mb_link_")]
    {
        let created = server.send_request("POST", route, form);
        assert_eq!((created.status, created.header("location")), (303, "/keys"));
        assert!(created.header("set-cookie").contains("Path=/keys; Max-Age=60; HttpOnly"), "{created:?}");
        let page =
            server.with_header("cookie", parse_cookie(created.header("set-cookie"))).get("/keys").expect_success();
        assert!(page.text.contains(prefix));
        assert!(page.header("set-cookie").starts_with("meterbook_new_secret=; Path=/keys; Max-Age=0"), "{page:?}");
        assert_eq!(page.header("cache-control"), "no-store");
        assert!(!server.get("/keys").expect_success().text.contains(prefix));
    }
    let page = server.with_header("cookie", "meterbook_new_secret=mb_read_unknown").get("/keys").expect_success();
    assert!(!page.text.contains("mb_read_unknown"));
}
