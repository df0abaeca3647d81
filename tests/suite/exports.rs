//! CSV exports and the `report` command, compared with the API's totals.

use rust_decimal::Decimal;
use serde_json::json;

use crate::support::{
    CATALOG_TOML, OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_chat_usage, build_event, sum_column,
};

/// The second model's costs have more than 18 decimal places, so each request's cost is rounded.
const ADDITIONAL_MODELS_TOML: &str = r#"
[[models]]
id = "tiered"
input = "3"
output = "15"
per_request = "0.001"
[[models.rules]]
prompt_tokens_above = 20000
input = "6"

[[models]]
id = "fine"
input = "0.33333333333333333"
cache_read = "0.07777777777777777"
output = "1.11111111111111111"
"#;

fn start_populated_server() -> TestServer {
    let env = TestEnv::new();
    env.write_catalog(&(CATALOG_TOML.to_owned() + ADDITIONAL_MODELS_TOML));
    let server = TestServer::start_with(env.into(), &[]);
    let mut events = vec![
        build_event("plain", json!({})),
        build_event("discounted", json!({"account": "pro-customer"})),
        build_event("resold", json!({"account": "resold", "provider": "secret-vendor"})),
        build_event("short", json!({"model": "tiered", "usage": build_chat_usage(1000, 0, 10)})),
        build_event("long", json!({"model": "tiered", "usage": build_chat_usage(30_000, 0, 10)})),
        build_event(
            "failed",
            json!({"model": "tiered", "usage": null, "status": 500, "estimate": {"input_tokens": 77}}),
        ),
        build_event("unpriced", json!({"model": "unheard-of"})),
        build_event("=1+1", json!({"account": "=Café বাংলা", "timestamp": "2026-10-31T23:30:00Z"})),
    ];
    let build_high_precision_event = |index: u64| {
        build_event(
            &format!("fine-{index}"),
            json!({"model": "fine", "usage": build_chat_usage(1001 + index * 7, index, 3 + index)}),
        )
    };
    events.extend((0..50).map(build_high_precision_event));
    server.send_events(&events);
    server
}

#[test]
fn exports_sum_to_the_api_total_and_the_command_writes_identical_files() {
    let server = start_populated_server();
    let (_, total) = server.get_total(OCTOBER_QUERY);
    for (table, column) in [("requests", "cost"), ("spend", "cost"), ("focus", "BilledCost")] {
        let path = format!("/api/v1/export/{table}.csv?{OCTOBER_QUERY}");
        assert_eq!(sum_column(&server.get_csv(&path), column), total, "{table}");
        server.env.run_command(&[
            "export",
            table,
            "--month=2026-10",
            "--bom",
            "--separator=semicolon",
            "--output=out.csv",
        ]);
        let written = std::fs::read_to_string(server.env.resolve_path("out.csv")).unwrap();
        assert_eq!(
            written,
            server.get(&format!("{path}&bom=true&separator=semicolon")).expect_success().text,
            "{table}"
        );
    }
    let report = server.env.run_command(&["report", "--month", "2026-10", "--group-by", "account"]);
    assert!(report.lines().any(|line| line.starts_with("Total") && line.contains(&total.to_string())), "{report}");
    assert!(report.contains("no price: 1."), "{report}");

    assert!(server.env.run_failing_command(&["export", "requests", "--group-by", "model"]).contains("--group-by"));
    assert!(
        server.env.run_failing_command(&["export", "--month", "2026-13", "--output", "never.csv"]).contains("`month`")
    );
    assert!(!server.env.resolve_path("never.csv").exists());
}

#[test]
fn focus_export_has_one_row_per_rate_with_exact_list_and_billed_costs() {
    let server = start_populated_server();
    let path = "/api/v1/export/focus.csv?from=2026-10-01&to=2026-11-02&tz=Europe/Berlin&issuer=Example";
    assert_eq!(server.get(path).header("meterbook-unpriced-requests"), "1");
    let rows = server.get_csv(path);
    let filter_rows =
        |column: &str, value: &str| -> Vec<_> { rows.iter().filter(|row| row[column] == value).cloned().collect() };
    for row in rows.iter().filter(|row| row["ServiceName"] != "fine") {
        let parse_cell = |column: &str| row[column].parse::<Decimal>().unwrap();
        assert_eq!(parse_cell("ListUnitPrice") * parse_cell("PricingQuantity"), parse_cell("ListCost"), "{row:?}");
        assert_eq!(
            parse_cell("ContractedUnitPrice") * parse_cell("PricingQuantity"),
            parse_cell("BilledCost"),
            "{row:?}"
        );
    }
    let discounted = filter_rows("BillingAccountId", "pro-customer");
    assert_eq!(sum_column(&discounted, "ListCost"), REFERENCE_COST);
    assert_eq!(sum_column(&discounted, "BilledCost"), REFERENCE_COST * Decimal::new(9, 1));
    assert_eq!(sum_column(&filter_rows("SkuId", "tiered/input"), "ConsumedQuantity"), Decimal::from(31_000));
    let counts =
        ["input", "output", "per_request"].map(|bucket| filter_rows("SkuId", &format!("tiered/{bucket}")).len());
    assert_eq!(counts, [2, 1, 1]);

    let list_price_ids =
        |account| filter_rows("BillingAccountId", account).into_iter().map(|row| row["SkuPriceId"].clone());
    assert_eq!(
        Vec::from_iter(list_price_ids("resold")),
        Vec::from_iter(list_price_ids("pro-customer")),
        "a markup changed a price's id"
    );

    let month_end_row = &filter_rows("BillingAccountId", "'=Café বাংলা")[0];
    let periods = ["BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"]
        .map(|name| &month_end_row[name]);
    assert_eq!(
        periods,
        ["2026-10-31T23:00:00Z", "2026-11-30T23:00:00Z", "2026-10-31T23:00:00Z", "2026-11-01T23:00:00Z"]
    );

    assert_eq!(server.get_csv("/api/v1/export/focus.csv?from=2200-01-01&to=2201-01-01").len(), 0);

    let customer = server.with_new_key("read", Some("resold"));
    assert_eq!(sum_column(&customer.get_csv(path), "ListCost"), REFERENCE_COST * Decimal::new(125, 2));
    assert!(!customer.get(path).text.contains("secret-vendor"));
}
