//! Queries over rollups return the same results as queries over raw rows, including during concurrent writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_maintenance::RollupBuilder;
use meterbook_query::{Filter, QueryParams, RequestListQuery, RequestQueries, Selection, SpendQueries, SpendQuery};
use meterbook_storage::{Sql, Store, list_day_watermarks};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{CATALOG_TOML, TestServer, build_chat_usage, build_event, list_all_requests, parse_amount};

/// 2026-10-23, so that the time range includes the end of daylight saving time in Europe.
const START_MS: i64 = 1_792_713_600_000;
const DAY_MS: i64 = 86_400_000;
const PAGE_COUNT: usize = 2;

/// Ids come from a small set, so many events are resends, corrections, voids or duplicates.
fn generate_event(rng: &mut Rng, offset_range_ms: std::ops::Range<i64>) -> Value {
    let timestamp = START_MS + rng.random_range(offset_range_ms) / 300_000 * 300_000 - rng.random_range(0..2);
    let overrides = json!({
        "timestamp": timestamp,
        "account": *["acme", "pro-customer", "resold"].choose(rng).unwrap(),
        "model": *["example-flat", "example-flat", "glm-5.2", "unknown"].choose(rng).unwrap(),
        "provider": *[None, Some("p")].choose(rng).unwrap(),
        "key_id": format!("k{}", rng.random_range(0..3)),
        "user": format!("u{}", rng.random_range(0..3)),
        "usage": build_chat_usage(rng.random_range(5000..9000), rng.random_range(0..5000), rng.random_range(0..900)),
        "estimated": rng.random_bool(0.2),
        "revision": rng.random_range(0..3),
        "void": rng.random_bool(0.05),
    });
    build_event(&format!("r{}", rng.random_range(0..500)), overrides)
}

fn generate_query_params(rng: &mut Rng) -> QueryParams {
    let mut choose_param = |name: &'static str, values: &[&'static str]| (name, *values.choose(rng).unwrap());
    let pairs = [
        choose_param("from", &["2026-10-01", "2026-10-24", "2026-10-23T07:15:00Z", "2026-10-23T07:19:59.999Z"]),
        choose_param("to", &["2026-11-01", "2026-10-26", "2026-10-26T13:45:00Z", "2026-10-25T00:04:59.999Z"]),
        choose_param("tz", &["UTC", "UTC", "Europe/Berlin", "Asia/Kathmandu", "America/St_Johns"]),
        choose_param("group_by", &["none", "model", "account", "model,provider", "account,key_id,model", "user"]),
        choose_param("interval", &["", "", "hour", "day", "week", "month"]),
        choose_param("account", &["", "", "acme"]),
        choose_param("model", &["", "", "", "example-flat"]),
        choose_param("key_id", &["", "", "", "k1"]),
        choose_param("user", &["", "", "", "", "u1"]),
        choose_param("provider", &["", "", "", "p"]),
        choose_param("estimated", &["", "", "", "true", "false"]),
        choose_param("unpriced", &["", "", "", "true", "false"]),
    ];
    pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

async fn list_top_costs(store: &Store, selection: &Selection) -> Vec<i128> {
    let (mut costs, mut cursor) = (Vec::new(), None::<String>);
    for _ in 0..PAGE_COUNT {
        let pairs =
            [("sort", "cost"), ("limit", "3")].into_iter().chain(cursor.as_deref().map(|cursor| ("cursor", cursor)));
        let page = RequestQueries::new(store)
            .list_requests(&RequestListQuery::from_query_params(&mut pairs.collect(), selection.clone()).unwrap())
            .await
            .unwrap();
        costs.extend(page.data.iter().map(|row| row.cost.unwrap_or_default().atto()));
        let Some(next) = page.next_cursor else { break };
        cursor = Some(next);
    }
    costs
}

/// Asserts that rollups and raw rows agree. Returns `false`, without comparing, if rows changed between the queries.
async fn compare_with_raw_rows(store: &Store, query_params: QueryParams) -> bool {
    let mut params = query_params.clone();
    let selection = Selection::from_query_params(&mut params, Scope::AllAccounts, &TimeZone::UTC).unwrap();
    let query = SpendQuery::from_query_params(&mut params, selection.clone()).unwrap();
    let before = list_day_watermarks(store).await.unwrap();
    let [rolled_up, raw] =
        SpendQueries::new(store).query_spend_batch([&query, &query.clone().without_rollups()]).await.unwrap();
    let top_costs = list_top_costs(store, &selection).await;
    // The user condition is written here, independently of the query builder under test.
    let user = selection.filter().user.first().map_or("1".into(), |user| format!("user = '{user}'"));
    let filter = Filter { user: Vec::new(), ..selection.filter().clone() };
    let mut sql = Sql::default();
    let base_condition = Selection::new(Scope::AllAccounts, selection.period().clone(), filter)
        .unwrap()
        .build_counted_condition(&mut sql);
    let statement = format!("SELECT cost FROM requests FINAL WHERE {base_condition} AND {user} ORDER BY cost DESC");
    let costs: Vec<i128> = store.fetch_all(sql.with_statement(statement)).await.unwrap();
    if list_day_watermarks(store).await.unwrap() != before {
        return false;
    }
    assert_eq!(
        rolled_up.totals.iter().map(|row| row.cost.unwrap_or_default().atto()).sum::<i128>(),
        costs.iter().sum::<i128>()
    );
    assert_eq!((rolled_up.data, rolled_up.totals), (raw.data, raw.totals), "{query_params:?}");
    assert_eq!(top_costs, costs[..costs.len().min(PAGE_COUNT * 3)], "{query_params:?}");
    true
}

#[test]
fn rollup_queries_equal_raw_queries_during_late_events_corrections_repricing_and_rebuilds() {
    let server = TestServer::start();
    let (env, store) = (Arc::clone(&server.env), server.env.connect_store());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut rng = Rng::seed_from_u64(5);
    server.send_events(&(0..1500).map(|_| generate_event(&mut rng, 0..5 * DAY_MS)).collect::<Vec<_>>());
    env.run_command(&["settle"]);

    let is_done = AtomicBool::new(false);
    let compared_count = std::thread::scope(|scope| {
        // Including the server, three processes run maintenance concurrently.
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    env.run_command(&["settle"]);
                    std::thread::sleep(Duration::from_millis(rand::random_range(0..2000)));
                }
            });
        }
        let rounds = scope.spawn(|| {
            let mut compared_count = 0;
            for round in 0..12 {
                let from = rng.random_range(0..5 * DAY_MS);
                server.send_events(
                    &(0..20).map(|_| generate_event(&mut rng, from..from + DAY_MS / 4)).collect::<Vec<_>>(),
                );
                if round % 4 == 1 {
                    std::fs::write(
                        env.resolve_path("new.toml"),
                        CATALOG_TOML.replace("\"8\"", &format!("\"{round}\"")),
                    )
                    .unwrap();
                    env.run_command(&[
                        "reprice",
                        "--prices",
                        "new.toml",
                        "--from",
                        "2026-10-24",
                        "--to",
                        "2026-10-26",
                        "--apply",
                    ]);
                }
                for _ in 0..6 {
                    compared_count +=
                        usize::from(runtime.block_on(compare_with_raw_rows(&store, generate_query_params(&mut rng))));
                }
            }
            compared_count
        });
        let compared_count = rounds.join();
        is_done.store(true, Ordering::Relaxed);
        compared_count.unwrap()
    });
    assert!(compared_count >= 36, "only {compared_count} results were compared");

    env.run_command(&["settle"]);
    runtime.block_on(async {
        let count_generations =
            async || store.fetch_all::<u64>("SELECT uniqExact(generation) FROM rollups").await.unwrap()[0];
        let before = count_generations().await;
        RollupBuilder::new(&store).drop_rollups_unused_for(Duration::ZERO).await.unwrap();
        while count_generations().await == before {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        for _ in 0..8 {
            assert!(compare_with_raw_rows(&store, generate_query_params(&mut rng)).await);
        }
    });
    env.run_command(&["verify"]);
}

#[test]
fn pagination_by_cost_includes_lines_sharing_a_rollup_bucket_with_a_more_expensive_one() {
    let server = TestServer::start();
    let mut rng = Rng::seed_from_u64(6);
    let events = (0..400).map(|index| {
        let (account, quarter) = (format!("a{}", rng.random_range(0..30)), rng.random_range(0..4));
        let usage = build_chat_usage(rng.random_range(1..300), 0, 0);
        build_event(
            &format!("r{index}"),
            json!({"account": account, "timestamp": START_MS + quarter * 3_600_000, "usage": usage}),
        )
    });
    server.send_events(&events.collect::<Vec<_>>());
    let list_costs = |query| -> Vec<_> {
        list_all_requests(&server, query, || ()).iter().map(|row| parse_amount(&row["cost"])).collect()
    };
    let mut expected = list_costs("month=2026-10&limit=1000");
    expected.sort_by(|a, b| b.cmp(a));
    server.env.run_command(&["settle"]);
    assert_eq!((expected.len(), list_costs("month=2026-10&sort=cost&limit=9")), (400, expected));
}

#[test]
fn small_days_batched_in_one_query_are_each_deduplicated_repriced_and_exported() {
    const PERIOD_ARGUMENTS: [&str; 4] = ["--from", "2026-09-01", "--to", "2026-11-01"];
    let server = TestServer::start();
    let build_event_on_day = |id: &str, day: i64, hour: i64| {
        build_event(&format!("{id}{day}"), json!({"timestamp": START_MS - day * DAY_MS + hour * 3_600_000}))
    };
    server.send_events(&(0..40).map(|day| build_event_on_day("r", day, 1)).collect::<Vec<_>>());
    server.env.run_command(&["settle"]);
    // The days now differ in their watermarks and in which hours are stale.
    server.send_events(&[
        build_event_on_day("late", 3, 5),
        build_event_on_day("r", 4, 2),
        build_event_on_day("late", 35, 1),
    ]);
    server.send_events(&[build_event_on_day("later", 3, 7)]);
    assert_eq!(server.get_csv("/api/v1/export/requests.csv?from=2026-09-01&to=2026-11-01").len(), 43);
    std::fs::write(server.env.resolve_path("new.toml"), CATALOG_TOML.replace("\"8\"", "\"9\"")).unwrap();
    server.env.run_command(&[&["reprice", "--prices", "new.toml", "--apply"], &PERIOD_ARGUMENTS[..]].concat());
    server.env.run_command(&["settle"]);

    let current_generations = "SELECT arrayJoin(arrayPushBack(hours, whole_day)) \
                    FROM (SELECT * FROM rollup_manifests ORDER BY build DESC LIMIT 1 BY day)";
    let levels = format!(
        "SELECT uniqExact(toDate(start)), sum(requests), toString(sum(cost)) FROM rollups \
         WHERE generation IN ({current_generations}) GROUP BY level"
    );
    let store = server.env.connect_store();
    let levels = tokio::runtime::Runtime::new().unwrap().block_on(store.fetch_all::<(u64, u64, String)>(levels));
    assert_eq!(levels.unwrap(), vec![(40, 43, "0.211388".to_owned()); 3]);
}
