"""Benchmarks API and page reads on a large database against aggregations over the raw `requests` rows."""

import datetime
import random
import statistics
from decimal import Decimal

from harness import (
    Harness,
    Service,
    assert_equal,
    compute_quantile,
    count_response_lines,
    measure_seconds,
    print_comparison,
    print_measurement,
)

FINAL_SETTINGS = {"do_not_merge_across_partitions_select_final": 1, "use_query_condition_cache": 0}
BASE_AGGREGATES = """countIf(line = 0), sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(output_tokens),
    sum(saved), sum(cost)"""
# The remaining fields of a row of /api/v1/spend.
EXTRA_AGGREGATES = """countIf(line = 0 AND standing = 1), countIf(rate_card = 0 AND standing != 2), sumIf(cost, standing = 1),
    sum(cache_write_long_tokens), sum(reasoning_tokens)"""
ROLLUP_PATHS = ["/api/v1/spend", "/api/v1/spend?interval=day", "/api/v1/spend?group_by=account", "/usage"]
SAMPLE_COUNT = 20


def populate_database(harness: Harness, database: str, event_count: int) -> None:
    """Imports `event_count` events over the 29 days before today if `database` is empty, and builds its rollups."""
    row_count_query = f"SELECT sum(rows) FROM parts WHERE active AND database = '{database}' AND table = 'requests'"
    if harness.execute_sql("system", row_count_query) == "0":
        today = datetime.datetime.now(datetime.UTC).date()
        period = ["--from", str(today - datetime.timedelta(days=29)), "--to", str(today)]
        traffic = ["--events", str(event_count), "--accounts", "1000", *period]
        import_seconds = measure_seconds(lambda: harness.import_generated_events(database, *traffic))
        print_measurement(f"generating and importing {event_count:,} events", f"{import_seconds:.0f} s")
        settle_seconds = measure_seconds(lambda: harness.run_command(database, "settle"))
        print_measurement("  then `settle`", f"{settle_seconds:.0f} s")
    harness.run_command(database, "settle")
    harness.wait_for_merges()


def query_raw_spend(
    harness: Harness, database: str, group_by: str = "model", condition: str = "1", aggregates: str = BASE_AGGREGATES
) -> str:
    """Aggregates the last 30 days with a FINAL scan. Returns tab-separated rows: key, currency, then `aggregates`."""
    period = "timestamp >= today() - 29 AND timestamp < today() + 1"
    query = f"""SELECT {group_by} AS k, currency, {aggregates} FROM requests FINAL
        WHERE {period} AND gone = 0 AND {condition} GROUP BY k, currency"""
    return harness.execute_sql(database, query, **FINAL_SETTINGS)


def assert_spend_matches_raw(service: Service, query_string: str, raw_result: str) -> None:
    """Compares the API's total cost per currency with a result of `query_raw_spend`."""
    rows = [line.split("\t") for line in raw_result.splitlines()]
    currencies = {row[1] for row in rows} - {""}
    expected = {currency: sum(Decimal(row[-1]) for row in rows if row[1] == currency) for currency in currencies}
    totals = service.fetch_json(f"/api/v1/spend?{query_string}")["totals"]
    actual = {row["currency"]: Decimal(row["cost"]) for row in totals if row["currency"]}
    assert_equal(f"totals of spend?{query_string}", actual, expected)


def time_requests(service: Service, paths: list[str]) -> list[float]:
    """Returns the seconds needed to GET and fully read each path, sequentially."""

    def time_request(path: str) -> float:
        return measure_seconds(lambda: count_response_lines(service.fetch_response(path)))

    return [time_request(path) for path in paths]


def benchmark_read_routes(harness: Harness, service: Service, raw_seconds: list[float]) -> None:
    """Prints each route's p95. Half of the accounts are sampled weighted by traffic, and half uniformly."""
    choose = random.Random(1).choice
    sample_query = "SELECT request_id, account FROM requests WHERE id_hash % 9973 = 1 AND gone = 0 LIMIT 1 BY id_hash"
    requests = [line.split("\t") for line in harness.execute_sql("large", sample_query).splitlines()]
    accounts = sorted({account for _, account in requests})
    time_zones = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Los_Angeles"]
    cursors = {}
    for sort in ("newest", "cost"):
        cursor = ""
        for _ in range(10):
            cursor = "&cursor=" + service.fetch_json(f"/api/v1/requests?sort={sort}&limit=1000{cursor}")["next_cursor"]
        cursors[sort] = cursor
    for route in [
        "/api/v1/spend?tz={tz}",
        "/api/v1/spend?tz={tz}&interval=day",
        "/api/v1/spend?tz={tz}&group_by=account",
        "/api/v1/spend?tz={tz}&account={account}&interval=day",
        "/api/v1/requests?tz={tz}",
        "/api/v1/requests?account={account}",
        "/api/v1/requests?sort=newest{newest}",
        "/api/v1/requests?sort=cost",
        "/api/v1/requests?sort=cost&account={account}",
        "/api/v1/requests?sort=cost{cost}",
        "/api/v1/requests/{id}",
        "/api/v1/insights",
        "/usage?tz={tz}",
        "/usage?tz={tz}&account={account}",
        "/request?id={id}",
        "/cache?tz={tz}",
        "/cache?account={account}",
    ]:
        paths = [
            route.format(
                tz=choose(time_zones),
                id=choose(requests)[0],
                account=choose([choose(accounts), choose(requests)[1]]),
                **cursors,
            )
            for _ in range(SAMPLE_COUNT)
        ]
        print_comparison(f"p95 {route}", [compute_quantile(time_requests(service, paths), 0.94)], raw_seconds, "15")


def benchmark_reads(harness: Harness) -> None:
    """Runs every read benchmark, then repeats the rollup reads on a database of a tenth of the size."""
    event_count = harness.scale_count(100_000_000)
    populate_database(harness, "large", event_count)
    size_query = (
        "SELECT sum(bytes_on_disk) / sumIf(rows, table = 'requests') FROM parts WHERE active AND database = 'large'"
    )
    bytes_per_request = float(harness.execute_sql("system", size_query))
    print_measurement("on disk, rollups included", f"{bytes_per_request:.1f} bytes per request")
    with harness.start_service("large", "serve") as service:
        assert_spend_matches_raw(service, "", query_raw_spend(harness, "large"))
        raw_seconds = [measure_seconds(lambda: query_raw_spend(harness, "large")) for _ in range(harness.run_count)]
        spend_seconds = time_requests(service, ["/api/v1/spend"] * SAMPLE_COUNT)
        print_comparison(f"spend by model, {event_count:,} requests / raw FINAL", spend_seconds, raw_seconds, "50")
        benchmark_read_routes(harness, service, raw_seconds)
        large_medians = time_rollup_reads(service)
        session = harness.execute_sql("large", "SELECT session FROM requests WHERE session != '' LIMIT 1")
        for query_string, group_by, condition in [
            ("user=user-001-02", "model", "user = 'user-001-02'"),
            (f"session={session}", "model", f"session = '{session}'"),
            ("tag=team:data", "model", "tags['team'] = 'data'"),
            ("group_by=tag:team", "tags['team']", "1"),
            ("group_by=user", "user", "1"),
        ]:
            benchmark_spend_without_rollup(harness, service, query_string, group_by, condition)
        benchmark_request_export(harness, service)
    populate_database(harness, "small", event_count // 10)
    with harness.start_service("small", "serve") as service:
        for path, large_median, small_median in zip(
            ROLLUP_PATHS, large_medians, time_rollup_reads(service), strict=True
        ):
            ratio = large_median / small_median
            print_measurement(f"{path}, against a tenth of the requests", f"{ratio:.2f} times as long   goal 2")
    harness.drop_database("small")


def time_rollup_reads(service: Service) -> list[float]:
    """Returns the median seconds for each of ROLLUP_PATHS."""
    return [statistics.median(time_requests(service, [path] * SAMPLE_COUNT)) for path in ROLLUP_PATHS]


def benchmark_spend_without_rollup(
    harness: Harness, service: Service, query_string: str, group_by: str, condition: str
) -> None:
    """Compares a spend query that no rollup covers with the raw query that computes the same fields."""
    aggregates = f"{EXTRA_AGGREGATES}, {BASE_AGGREGATES}"
    raw_results: list[str] = []
    meterbook_seconds, peer_seconds = [], []
    for _ in range(harness.run_count):
        meterbook_seconds += time_requests(service, [f"/api/v1/spend?{query_string}"])
        peer_seconds.append(
            measure_seconds(
                lambda: raw_results.append(query_raw_spend(harness, "large", group_by, condition, aggregates))
            )
        )
    assert_spend_matches_raw(service, query_string, raw_results[0])
    print_comparison(f"spend?{query_string} / its raw query", meterbook_seconds, peer_seconds, "1")


def benchmark_request_export(harness: Harness, service: Service) -> None:
    """Compares requests.csv with ClickHouse's CSV of the same columns, in which rates and discount are constants."""
    today = datetime.datetime.now(datetime.UTC).date()
    start, end = today - datetime.timedelta(days=6), today - datetime.timedelta(days=3)
    columns = """request_id, timestamp, account, model, line, input_tokens, cache_read_tokens, cache_write_tokens,
        output_tokens, input_tokens + cache_read_tokens + cache_write_tokens + output_tokens, cache_write_long_tokens,
        reasoning_tokens, currency, cost, cost - cost, cost, saved, toBool(standing = 1), toBool(rate_card = 0),
        toBool(standing = 2), flags, audio_input_tokens, audio_cache_read_tokens, audio_output_tokens, web_searches,
        '2.5', '0.25', '2.5', '2.5', '10', '2.5', '0.25', '10', '0', '0', plan, service_tier, key_id, user, session,
        endpoint, status, latency_ms, toUInt16(bitShiftRight(version, 112)), tags, provider, provider_cost"""
    query = f"""SELECT {columns} FROM requests FINAL WHERE timestamp >= '{start}' AND timestamp < '{end}' AND gone = 0
        FORMAT CSVWithNames"""
    line_counts: list[int] = []

    def export_from_meterbook() -> None:
        response = service.fetch_response(f"/api/v1/export/requests.csv?from={start}&to={end}")
        line_counts.append(count_response_lines(response))

    def export_from_peer() -> None:
        line_counts.append(count_response_lines(harness.stream_sql("large", query, b"", **FINAL_SETTINGS)))

    meterbook_seconds, peer_seconds = [], []
    for _ in range(harness.run_count):
        meterbook_seconds.append(measure_seconds(export_from_meterbook))
        peer_seconds.append(measure_seconds(export_from_peer))
    assert_equal("number of distinct export line counts", len(set(line_counts)), 1)
    print_comparison(
        f"requests.csv, {line_counts[0] - 1:,} rows / ClickHouse's CSV", meterbook_seconds, peer_seconds, "0.7"
    )
    print_measurement("  the service's peak memory", f"{service.read_peak_rss_mib()} MiB")
