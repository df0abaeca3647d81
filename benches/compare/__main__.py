"""Benchmarks meterbook against a peer (plain ClickHouse), asserts equal results, and prints medians and ratios."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import live
import peer
import reads
import shapes
import writes
from harness import REPOSITORY_ROOT, Harness

PARTS = ["pricing", "files", "kafka", "reads", "holds", "upkeep", "latency", "shapes"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 benches/compare", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"benchmarks to run: any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--binary", default=str(REPOSITORY_ROOT / "target/release/meterbook"), help="binary to measure")
    parser.add_argument("--scale", type=float, default=1, help="multiplier for event counts and durations (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="repetitions of each measurement (default: 3)")
    parser.add_argument(
        "--folder",
        dest="work_directory",
        type=Path,
        help="directory that retains generated data between runs; needs 25 GB at scale 1 (default: temporary)",
    )
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown_parts)}")

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (options.work_directory or Path(temporary_directory)).resolve()
        work_directory.mkdir(parents=True, exist_ok=True)
        harness = Harness(options.binary, work_directory, options.scale, options.runs)
        sample = subprocess.check_output([harness.binary, "generate", "--events", "20000", *peer.TRAFFIC_OPTIONS])
        prices = peer.FlatPrices(sample)
        (work_directory / "prices.toml").write_text(prices.render_catalog())
        benchmarks: dict[str, Callable[[], object]] = {
            "pricing": lambda: subprocess.check_call(["cargo", "bench", "-q"], cwd=REPOSITORY_ROOT / "benches/pricing"),
            "files": lambda: writes.benchmark_file_ingest(harness, prices),
            "kafka": lambda: writes.benchmark_kafka_ingest(harness, prices),
            "reads": lambda: reads.benchmark_reads(harness),
            "holds": lambda: live.benchmark_holds(harness),
            "upkeep": lambda: live.benchmark_maintenance(harness),
            "latency": lambda: live.benchmark_ingest_latency(harness),
            "shapes": lambda: shapes.benchmark_traffic_shapes(harness),
        }
        print(f"{'':<70}{'meterbook':>11}{'peer':>11}{'ratio':>9}")
        try:
            # This server receives no load. It keeps the embedded engine running between benchmarks.
            with harness.start_service("idle", "serve"):
                for part in options.parts or PARTS:
                    benchmarks[part]()
        finally:
            harness.stop_kafka()


main()
