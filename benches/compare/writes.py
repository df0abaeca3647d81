"""Benchmarks ingest throughput from a file, over HTTP and from a Kafka backlog."""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import peer
from harness import Harness, KafkaTopic, assert_equal, measure_seconds, print_comparison, print_measurement, wait_until

# Ten million events over three days match the daily volume of a hundred million per month.
PERIOD_OPTIONS = ["--from", "2026-10-05", "--to", "2026-10-08"]
PARTITION_COUNT = 4


class KafkaEngineConfig(NamedTuple):
    """Settings of ClickHouse's Kafka table engine, the peer for Kafka ingest."""

    consumer_count: int
    max_block_rows: int
    flush_interval_ms: int


class IngestResult(NamedTuple):
    """The duration of one ingest run, and the result of `peer.TOTALS_QUERY` after it."""

    seconds: float
    totals: str


KAFKA_ENGINE_CONFIGS = [
    KafkaEngineConfig(1, 1_000_000, 7500),
    KafkaEngineConfig(2, 65_536, 500),
    KafkaEngineConfig(2, 250_000, 2000),
    KafkaEngineConfig(2, 1_000_000, 7500),
    KafkaEngineConfig(4, 250_000, 7500),
]


def generate_events_file(harness: Harness, event_count: int) -> Path:
    """Returns a JSON Lines file of `event_count` events, reusing an existing one."""
    path = harness.work_directory / f"events-{event_count}.jsonl"
    if not path.exists():
        with path.open("wb") as file:
            harness.run_command(
                "idle", "generate", "--events", str(event_count), *peer.TRAFFIC_OPTIONS, *PERIOD_OPTIONS, stdout=file
            )
    return path


def warm_page_cache(path: Path) -> None:
    """Reads `path` once, so that no measurement includes disk reads."""
    subprocess.run(["cat", path], check=True, stdout=subprocess.DEVNULL)


def time_import(harness: Harness, path: Path) -> IngestResult:
    harness.reset_database("meterbook")
    warm_page_cache(path)
    seconds = measure_seconds(lambda: harness.run_command("meterbook", "import", str(path)))
    totals = harness.execute_sql("meterbook", peer.TOTALS_QUERY)
    harness.drop_database("meterbook")
    return IngestResult(seconds, totals)


def time_peer_insert(harness: Harness, path: Path, prices: peer.FlatPrices, *, minimal_table: bool) -> IngestResult:
    """Times INSERT ... SELECT FROM file() into meterbook's table, or into a nine-column table if `minimal_table`."""
    harness.reset_database("peer")
    columns, expressions, schema = peer.FULL_COLUMNS, prices.render_full_select_list(), peer.FULL_EVENT_SCHEMA
    if minimal_table:
        columns, expressions = peer.MINIMAL_COLUMNS, prices.render_minimal_select_list()
        schema = peer.MINIMAL_EVENT_SCHEMA
        harness.execute_sql("peer", "DROP TABLE requests SYNC")
        harness.execute_sql("peer", peer.MINIMAL_TABLE_DDL)
    insert = f"INSERT INTO requests ({columns}) SELECT {expressions} FROM file('{path}', JSONEachRow, $${schema}$$)"
    warm_page_cache(path)
    seconds = measure_seconds(lambda: harness.execute_sql("peer", insert, max_insert_threads=2, **peer.INSERT_SETTINGS))
    totals = harness.execute_sql("peer", peer.TOTALS_QUERY)
    harness.drop_database("peer")
    return IngestResult(seconds, totals)


def time_http_ingest(harness: Harness, path: Path) -> IngestResult:
    """Posts the file in batches of 1,000 events from 16 threads."""
    with path.open("rb") as lines:
        bodies = [b"".join(batch) for batch in itertools.batched(lines, 1000, strict=False)]
    harness.reset_database("meterbook")
    with harness.start_service("meterbook", "serve") as service, ThreadPoolExecutor(16) as pool:
        seconds = measure_seconds(
            lambda: list(pool.map(lambda body: service.fetch_json("/api/v1/events", body), bodies))
        )
    totals = harness.execute_sql("meterbook", peer.TOTALS_QUERY)
    harness.drop_database("meterbook")
    return IngestResult(seconds, totals)


def benchmark_file_ingest(harness: Harness, prices: peer.FlatPrices) -> None:
    """Ingests one file by `import`, by the peer's two inserts and over HTTP, and asserts equal totals."""
    event_count = harness.scale_count(4_000_000)
    path = generate_events_file(harness, event_count)
    runs = [
        (
            time_import(harness, path),
            time_peer_insert(harness, path, prices, minimal_table=False),
            time_peer_insert(harness, path, prices, minimal_table=True),
            time_http_ingest(harness, path),
        )
        for _ in range(harness.run_count)
    ]
    assert_equal("number of distinct totals", len({result.totals for run in runs for result in run}), 1)
    import_seconds, full_seconds, minimal_seconds, http_seconds = (
        [run[index].seconds for run in runs] for index in range(4)
    )
    print_comparison(f"import of {event_count:,} events / SQL into the same table", import_seconds, full_seconds, "2")
    print_comparison(
        f"import of {event_count:,} events / SQL into a minimal table", import_seconds, minimal_seconds, "1.5"
    )
    print_comparison("POST, 1,000 events per request, 16 clients / import", http_seconds, import_seconds, "0.3")
    benchmark_native_insert(harness, path, event_count)


def benchmark_native_insert(harness: Harness, path: Path, event_count: int) -> None:
    """Measures the engine's upper bound: sequential inserts of sorted, pre-encoded Native blocks."""
    harness.reset_database("meterbook")
    harness.run_command("meterbook", "import", str(path))
    harness.wait_for_merges()
    sort_key = "toStartOfHour(timestamp), account, timestamp, request_id, line"
    queries = [
        f"SELECT * FROM requests ORDER BY {sort_key} LIMIT {offset}, 200000 FORMAT Native"
        for offset in range(0, event_count, 200_000)
    ]
    blocks = [harness.stream_sql("meterbook", query).read() for query in queries]
    harness.reset_database("meterbook")
    insert = "INSERT INTO requests FORMAT Native"
    seconds = measure_seconds(
        lambda: [harness.stream_sql("meterbook", insert, block, **peer.INSERT_SETTINGS).read() for block in blocks]
    )
    print_measurement("upper bound: inserting pre-encoded blocks", f"{event_count / seconds:,.0f} events/s")
    harness.drop_database("meterbook")


def time_kafka_engine(
    harness: Harness,
    topic: KafkaTopic,
    prices: peer.FlatPrices,
    event_count: int,
    message_format: str,
    config: KafkaEngineConfig,
) -> float:
    """Returns the seconds that the Kafka table engine needs to store at least `event_count` events."""
    harness.reset_database("peer")
    # LowCardinality columns would slow the Kafka table down.
    columns, source = peer.FULL_EVENT_SCHEMA.replace("LowCardinality(String)", "String"), "queue"
    if message_format == "RawBLOB":
        fields = ", ".join(f"event.{name} AS {name}" for name in peer.EVENT_FIELDS)
        source = f"(SELECT {fields} FROM (SELECT JSONExtract(json, $$Tuple({columns})$$) AS event FROM queue))"
        columns = "json String"
    harness.execute_sql(
        "peer",
        f"""CREATE TABLE queue ({columns}) ENGINE = Kafka SETTINGS kafka_broker_list = '{topic.brokers}',
        kafka_topic_list = '{topic.name}', kafka_group_name = 'peer-{time.time_ns()}',
        kafka_format = '{message_format}', kafka_num_consumers = {config.consumer_count},
        kafka_thread_per_consumer = 1, kafka_max_block_size = {config.max_block_rows},
        kafka_flush_interval_ms = {config.flush_interval_ms}, kafka_poll_timeout_ms = 100,
        date_time_input_format = 'best_effort', optimize_on_insert = 0""",
    )

    def consume_backlog() -> None:
        select = f"SELECT {prices.render_full_select_list()} FROM {source}"
        harness.execute_sql("peer", f"CREATE MATERIALIZED VIEW priced TO requests AS {select}")
        wait_for_rows(harness, "peer", event_count)

    return measure_seconds(consume_backlog)


def count_rows(harness: Harness, database: str) -> int:
    return int(harness.execute_sql(database, "SELECT count() FROM requests"))


def wait_for_rows(harness: Harness, database: str, min_row_count: int) -> None:
    wait_until(lambda: count_rows(harness, database) >= min_row_count, poll_interval_seconds=0.1)


def find_fastest_config(
    harness: Harness, topic: KafkaTopic, prices: peer.FlatPrices, event_count: int, message_format: str
) -> KafkaEngineConfig:
    """Runs each configuration on the first eighth of the backlog. Its rate counts all rows stored by then."""
    rates = {}
    for config in KAFKA_ENGINE_CONFIGS:
        seconds = time_kafka_engine(harness, topic, prices, event_count // 8, message_format, config)
        rates[config] = round(count_rows(harness, "peer") / seconds)
        harness.drop_database("peer")
    summary = {tuple(config): rate for config, rate in rates.items()}
    print_measurement(f"the Kafka engine, {message_format}: events/s per configuration", str(summary))
    return max(rates, key=rates.__getitem__)


def benchmark_kafka_ingest(harness: Harness, prices: peer.FlatPrices) -> None:
    """Consumes one backlog with `meterbook ingest` and with the Kafka table engine, and asserts equal totals."""
    event_count, topic = harness.scale_count(10_000_000), harness.create_topic("backlog", PARTITION_COUNT)
    traffic = ["--events", str(event_count), *peer.TRAFFIC_OPTIONS, *PERIOD_OPTIONS]
    harness.run_command("idle", "generate", *traffic, *topic.cli_options)
    meterbook_seconds, peak_rss_mib = [], []
    peer_seconds_by_format: dict[str, list[float]] = {"JSONEachRow": [], "RawBLOB": []}
    configs = {name: find_fastest_config(harness, topic, prices, event_count, name) for name in peer_seconds_by_format}
    for _ in range(harness.run_count):
        harness.reset_database("meterbook")
        consumer_options = [*topic.cli_options, "--kafka-group", f"meterbook-{time.time_ns()}"]
        start_time = time.perf_counter()
        with harness.start_service("meterbook", "ingest", *consumer_options, wait_for_ready=False) as worker:
            wait_for_rows(harness, "meterbook", event_count)
            meterbook_seconds.append(time.perf_counter() - start_time)
            peak_rss_mib.append(worker.read_peak_rss_mib())
        totals = harness.execute_sql("meterbook", peer.TOTALS_QUERY)
        harness.drop_database("meterbook")
        for message_format, peer_seconds in peer_seconds_by_format.items():
            config = configs[message_format]
            peer_seconds.append(time_kafka_engine(harness, topic, prices, event_count, message_format, config))
            assert_equal("totals", totals, harness.execute_sql("peer", peer.TOTALS_QUERY))
            harness.drop_database("peer")
    for message_format, peer_seconds in peer_seconds_by_format.items():
        label = f"Kafka backlog of {event_count:,} / the Kafka engine, {message_format}"
        print_comparison(label, meterbook_seconds, peer_seconds, "2")
    print_measurement("  the worker's peak memory", f"{max(peak_rss_mib)} MiB")
    benchmark_kcat_consume(topic, event_count)


def benchmark_kcat_consume(topic: KafkaTopic, event_count: int) -> None:
    """Measures the broker's upper bound: kcat consumes the messages and discards them."""
    command = ["kcat", "-C", "-q", "-b", topic.brokers, "-t", topic.name, "-c", str(event_count), "-f", ""]
    command += ["-X", "queued.min.messages=1000000", "-X", "queued.max.messages.kbytes=1000000"]
    seconds = measure_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    print_measurement("upper bound: consuming and discarding, with kcat", f"{event_count / seconds:,.0f} events/s")
