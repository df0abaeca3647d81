"""Shared benchmark support: runs the binary, its embedded ClickHouse and a Kafka broker, and prints timings."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import time
import urllib.parse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
KAFKA_SCRIPT = REPOSITORY_ROOT / "scripts/kafka"
ADMIN_KEY = "benchmark-admin-key-0123456789"
WAIT_TIMEOUT_SECONDS = 1800
type Process = subprocess.Popen[bytes]


@dataclass
class Service:
    """A running meterbook process and an HTTP client for its port, authenticated with the admin key."""

    process: Process
    port: int

    def send_request(self, method: str, path: str, body: bytes | None) -> http.client.HTTPResponse:
        """Raises OSError on an error status or a redirect to the sign-in page."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Content-Type": "application/json"}
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        if response.status >= 400 or "/sign-in?" in response.headers.get("Location", ""):
            raise OSError(f"{method} {path} returned status {response.status}: {response.read()[:300]!r}")
        return response

    def fetch_response(self, path: str, body: bytes | None = None) -> http.client.HTTPResponse:
        """Sends a POST if `body` is given, otherwise a GET."""
        return self.send_request("POST" if body else "GET", path, body)

    def fetch_json(self, path: str, body: bytes | None = None) -> Any:
        return json.loads(self.fetch_response(path, body).read())

    def read_peak_rss_mib(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024


@dataclass
class KafkaTopic:
    """A topic's name and the bootstrap address of its broker."""

    brokers: str
    name: str

    @property
    def cli_options(self) -> list[str]:
        return ["--kafka-brokers", self.brokers, "--kafka-topic", self.name]


@dataclass
class Harness:
    """Runs `binary` with its state in `work_directory`. meterbook and the peer use separate databases of one engine."""

    binary: str
    work_directory: Path
    scale: float
    run_count: int
    kafka_brokers: str | None = None

    def scale_count(self, full_count: int) -> int:
        return int(full_count * self.scale)

    def spawn_command(
        self, database: str, *arguments: str, stdin: Any = None, stdout: Any = subprocess.DEVNULL
    ) -> Process:
        """Starts `meterbook ARGUMENTS` on `database`, appending its stderr to meterbook.log."""
        environment = os.environ | {
            "METERBOOK_DATA_DIR": str(self.work_directory / "data"),
            "METERBOOK_PRICES": str(self.work_directory / "prices.toml"),
            "METERBOOK_CLICKHOUSE_DATABASE": database,
            "METERBOOK_ADMIN_KEY": ADMIN_KEY,
        }
        with (self.work_directory / "meterbook.log").open("ab") as log:
            return subprocess.Popen([self.binary, *arguments], env=environment, stdin=stdin, stdout=stdout, stderr=log)

    def run_command(self, database: str, *arguments: str, stdin: Any = None, stdout: Any = subprocess.DEVNULL) -> None:
        """Runs `meterbook ARGUMENTS` to completion, and raises on a non-zero exit code."""
        if exit_code := self.spawn_command(database, *arguments, stdin=stdin, stdout=stdout).wait():
            log_path = self.work_directory / "meterbook.log"
            raise RuntimeError(f"meterbook {' '.join(arguments)} exited with code {exit_code}; see {log_path}")

    def import_generated_events(self, database: str, *generate_options: str) -> None:
        """Pipes `meterbook generate` into `meterbook import`."""
        generator = self.spawn_command(database, "generate", *generate_options, stdout=subprocess.PIPE)
        self.run_command(database, "import", "-", stdin=generator.stdout)
        generator.wait()

    @contextmanager
    def start_service(self, database: str, *arguments: str, wait_for_ready: bool = True) -> Iterator[Service]:
        """Runs a listening command (`serve`, `ingest` or `demo`) on a free port until the context exits."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        service = Service(self.spawn_command(database, *arguments, "--listen", f"127.0.0.1:{port}"), port)

        def is_ready() -> bool:
            try:
                return service.fetch_response("/readyz").status == 200
            except OSError:
                return False

        try:
            if wait_for_ready:
                wait_until(is_ready)
            yield service
        finally:
            service.process.terminate()
            service.process.wait()

    def read_engine_endpoint(self) -> Any:
        """Returns the embedded engine's `url`, `secret` and `pid`."""
        return json.loads((self.work_directory / "data/engine.json").read_text())

    def stream_sql(
        self, database: str, statement: str, body: bytes = b"", **settings: object
    ) -> http.client.HTTPResponse:
        """Sends `statement` directly to the engine, with `body` as insert data, and returns the unread response."""
        endpoint = self.read_engine_endpoint()
        connection = http.client.HTTPConnection(urllib.parse.urlsplit(endpoint["url"]).netloc, timeout=3600)
        query = urllib.parse.urlencode({"database": database, **settings, **({"query": statement} if body else {})})
        connection.request("POST", f"/?{query}", body or statement.encode(), {"X-Meterbook-Engine": endpoint["secret"]})
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{statement[:200]}: {response.read().decode()[:600]}")
        return response

    def execute_sql(self, database: str, statement: str, **settings: object) -> str:
        """Returns the result as tab-separated text."""
        return self.stream_sql(database, statement, b"", **settings).read().decode().rstrip("\n")

    def reset_database(self, database: str) -> None:
        """Recreates `database` with meterbook's schema and no rows."""
        self.drop_database(database)
        self.run_command(database, "keys", "list")  # Opening the database applies the migrations.

    def drop_database(self, database: str) -> None:
        self.execute_sql("system", f"DROP DATABASE IF EXISTS {database} SYNC", max_table_size_to_drop=0)

    def wait_for_merges(self) -> None:
        """Waits until no background merge is running, so that earlier inserts do not slow the next measurement."""
        for _ in range(3):
            time.sleep(0.3)
            wait_until(lambda: self.execute_sql("system", "SELECT count() FROM merges") == "0")

    def create_topic(self, prefix: str, partition_count: int) -> KafkaTopic:
        """Creates a uniquely named topic, starting the broker on first use."""
        kafka_directory = self.work_directory / "kafka"
        if self.kafka_brokers is None:
            start_command = [str(KAFKA_SCRIPT), "start", str(kafka_directory), "19292"]
            self.kafka_brokers = subprocess.check_output(start_command, text=True).strip()
        name = f"{prefix}-{time.time_ns()}"
        subprocess.run(
            [KAFKA_SCRIPT, "topic", kafka_directory, name, str(partition_count)], check=True, stdout=subprocess.DEVNULL
        )
        return KafkaTopic(self.kafka_brokers, name)

    def stop_kafka(self) -> None:
        if self.kafka_brokers:
            subprocess.run([KAFKA_SCRIPT, "stop", self.work_directory / "kafka"], check=False)


def wait_until(condition: Callable[[], bool], poll_interval_seconds: float = 0.05) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {WAIT_TIMEOUT_SECONDS} s")
        time.sleep(poll_interval_seconds)


def measure_seconds(operation: Callable[[], object]) -> float:
    """Returns the wall-clock duration of `operation`."""
    start_time = time.perf_counter()
    operation()
    return time.perf_counter() - start_time


def read_cpu_seconds(pid: int) -> float:
    """Returns the user and system CPU time that process `pid` has used."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def count_response_lines(response: http.client.HTTPResponse) -> int:
    """Reads the whole body in chunks, without retaining it."""
    return sum(chunk.count(b"\n") for chunk in iter(lambda: response.read(1 << 20), b""))


def compute_quantile(values: list[float], quantile: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * quantile))]


def assert_equal(label: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{label}: expected {expected}, got {actual}")


def print_comparison(label: str, meterbook_seconds: list[float], peer_seconds: list[float], goal_ratio: str) -> None:
    """Prints both medians and the ratio of the peer's to meterbook's."""
    meterbook_median, peer_median = statistics.median(meterbook_seconds), statistics.median(peer_seconds)
    ratio = peer_median / meterbook_median
    print(f"{label:<70}{meterbook_median:9.3f} s{peer_median:9.3f} s{ratio:8.2f}x   goal {goal_ratio}", flush=True)


def print_measurement(label: str, value: str) -> None:
    print(f"{label:<70}{value}", flush=True)
