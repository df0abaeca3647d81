"""Benchmarks under constant-rate traffic: ingest latency, hold latency, and the cost of background maintenance."""

import datetime
import subprocess
import time

import reads
from harness import (
    ADMIN_KEY,
    REPOSITORY_ROOT,
    Harness,
    Service,
    compute_quantile,
    measure_seconds,
    print_comparison,
    print_measurement,
    read_cpu_seconds,
)

ACTIVE_PARTS_QUERY = (
    "SELECT max(max_block_number), count() FROM parts WHERE active AND database = 'steady' AND table = 'requests'"
)


def benchmark_ingest_latency(harness: Harness) -> None:
    """Measures the delay from an event's timestamp (its produce time) until its block appears in system.parts."""
    duration_seconds, topic = max(10, harness.scale_count(600)), harness.create_topic("steady", 4)
    harness.reset_database("steady")
    visible_at_ms_by_block: dict[int, int] = {}
    part_counts = []
    with harness.start_service("steady", "ingest", *topic.cli_options) as worker:
        traffic = ["--rate", "10000", "--events", str(duration_seconds * 10_000), "--accounts", "1000", "--no-oddities"]
        producer = harness.spawn_command("steady", "generate", *traffic, *topic.cli_options)
        deadline = time.monotonic() + duration_seconds + 3
        while time.monotonic() < deadline:
            last_block, part_count = map(int, harness.execute_sql("system", ACTIVE_PARTS_QUERY).split())
            new_blocks = range(len(visible_at_ms_by_block), last_block + 1)
            visible_at_ms_by_block |= {block: time.time_ns() // 1_000_000 for block in new_blocks}
            part_counts.append(part_count)
            time.sleep(0.05)
        producer.wait()
        peak_rss_mib = worker.read_peak_rss_mib()
    latency_ms = f"{list(visible_at_ms_by_block.values())}[_block_number + 1] - toUnixTimestamp64Milli(timestamp)"
    query = f"""SELECT countIf(line = 0), quantilesExact(0.5, 0.99)({latency_ms}) FROM requests
        WHERE _block_number < {len(visible_at_ms_by_block)}"""
    event_count, quantiles = harness.execute_sql("steady", query).split("\t")
    print_measurement(
        f"produce to visible at 10,000/s for {duration_seconds} s, p50 and p99",
        f"{quantiles} ms, of {int(event_count):,} events",
    )
    window_size = len(part_counts) // 5
    max_part_counts = [max(part_counts[index * window_size : (index + 1) * window_size]) for index in range(5)]
    print_measurement("  maximum part count in each fifth of the run", str(max_part_counts))
    print_measurement("  the worker's peak memory", f"{peak_rss_mib} MiB")
    harness.drop_database("steady")


def benchmark_holds(harness: Harness) -> None:
    """Runs benches/holds.py against the large database."""
    reads.populate_database(harness, "large", harness.scale_count(100_000_000))
    with harness.start_service("large", "serve") as service:
        url, duration_seconds = f"http://127.0.0.1:{service.port}", str(max(10, harness.scale_count(60)))
        script = REPOSITORY_ROOT / "benches/holds.py"
        for _ in range(harness.run_count):
            subprocess.run([script, url, ADMIN_KEY, "--model", "glm-5.2", "--seconds", duration_seconds], check=True)


def benchmark_maintenance(harness: Harness) -> None:
    """Measures CPU use and read latency during ingest. Maintenance's run time times the core count bounds its CPU."""
    reads.populate_database(harness, "large", harness.scale_count(100_000_000))
    now = datetime.datetime.now(datetime.UTC)
    today_row_count = int(harness.execute_sql("large", "SELECT count() FROM requests WHERE timestamp >= today()"))
    if today_row_count < harness.scale_count(39_000_000):
        period = ["--from", str(now.date()), "--to", now.isoformat()]
        event_count = harness.scale_count(40_000_000)
        harness.import_generated_events(
            "large", "--events", str(event_count), "--accounts", "1000", "--seed", "2", *period
        )
        harness.run_command("large", "settle")
    harness.wait_for_merges()
    window_seconds, topic = max(10, harness.scale_count(90)), harness.create_topic("live", 4)
    engine_pid = harness.read_engine_endpoint()["pid"]

    def measure_cpu_utilization(service_pid: int, duration_seconds: float) -> float:
        """Returns the engine's and the service's combined CPU use, in cores."""
        cpu_before = read_cpu_seconds(engine_pid) + read_cpu_seconds(service_pid)
        time.sleep(duration_seconds)
        return (read_cpu_seconds(engine_pid) + read_cpu_seconds(service_pid) - cpu_before) / duration_seconds

    with harness.start_service("large", "serve", *topic.cli_options) as service:
        time.sleep(12)
        print_measurement(
            "engine and service, idle", f"{measure_cpu_utilization(service.process.pid, 15):.1%} of a core"
        )
        traffic = ["--rate", "1000", "--events", str((window_seconds + 600) * 1000), "--accounts", "1000"]
        producer = harness.spawn_command("large", "generate", *traffic, *topic.cli_options)
        try:
            time.sleep(5)
            maintenance_before = fetch_maintenance_seconds(service)
            utilization = measure_cpu_utilization(service.process.pid, window_seconds)
            print_measurement(
                "engine and service at 1,000 events/s, maintenance included", f"{utilization:.1%} of a core"
            )
            maintenance_seconds = fetch_maintenance_seconds(service) - maintenance_before
            print_measurement(
                "  fraction of the time that maintenance ran", f"{maintenance_seconds / window_seconds:.1%}"
            )
            raw_seconds = [
                measure_seconds(lambda: reads.query_raw_spend(harness, "large")) for _ in range(harness.run_count)
            ]
            spend_seconds = reads.time_requests(service, ["/api/v1/spend"] * 20)
            print_comparison("live: spend by model / raw FINAL", spend_seconds, raw_seconds, "15")
            for path in ("/api/v1/requests", "/usage"):
                p95_seconds = compute_quantile(reads.time_requests(service, [path] * 20), 0.94)
                print_comparison(f"live: p95 {path}", [p95_seconds], raw_seconds, "15")
        finally:
            producer.terminate()
            producer.wait()


def fetch_maintenance_seconds(service: Service) -> float:
    """Returns the cumulative run time of background maintenance, from /metrics."""
    metrics = service.fetch_response("/metrics").read().decode()
    return float(metrics.split("meterbook_upkeep_seconds_sum ")[1].split()[0])
