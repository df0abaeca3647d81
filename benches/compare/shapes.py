"""Times every command and route on several traffic distributions (shapes). There is no peer: compare the columns."""

import json
import random
import re
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from decimal import Decimal
from functools import partial
from string import Template
from typing import Any

import steps
from harness import ADMIN_KEY, Harness, Service, count_response_lines, measure_seconds

YEAR_OPTIONS = ["--from", "2025-11-01", "--to", "2026-11-01"]
MONTH_OPTIONS = ["--from", "2026-10-01", "--to", "2026-11-01"]
EXTRA_TAGS_JSON = json.dumps({f"key-{index}": f"value-{index}" for index in range(31)})[1:-1].encode()
type Lines = list[bytes]

# Each shape's `generate` options, and a transformation of the generated lines.
SHAPES: dict[str, tuple[list[str], Callable[[Lines], Lines]]] = {
    "100 events": (MONTH_OPTIONS, lambda lines: lines[:100]),
    "plain": (MONTH_OPTIONS, lambda lines: lines),
    "32 tags": (
        MONTH_OPTIONS,
        lambda lines: [line.replace(b'"tags":{', b'"tags":{' + EXTRA_TAGS_JSON + b",") for line in lines],
    ),
    "long ids": (MONTH_OPTIONS, lambda lines: [line.replace(b'"req_', b'"' + b"r" * 230) for line in lines]),
    "50,000 acc.": ([*MONTH_OPTIONS, "--accounts", "50000"], lambda lines: lines),
    "one account": ([*MONTH_OPTIONS, "--accounts", "1"], lambda lines: lines),
    "shuffled year": (YEAR_OPTIONS, lambda lines: random.Random(1).sample(lines, len(lines))),
}
DATABASE = "shape"


def to_litellm_record(event: Any) -> object:
    """Converts `event` to a LiteLLM log record."""
    call = {"id": f"call-{event['request_id']}", "call_type": "acompletion", "model": event["model"]}
    start_time = datetime.fromisoformat(event["timestamp"]).timestamp()
    metadata = {"user_api_key_team_id": event["account"]}
    return call | {"startTime": start_time, "prompt_tokens": 1000, "completion_tokens": 50, "metadata": metadata}


def to_otlp_span(index: int, event: Any) -> object:
    """Converts `event` to an OTLP JSON span whose trace id is derived from `index`."""
    string_attributes = {"meterbook.account": event["account"], "gen_ai.request.model": event["model"]}
    attributes = {
        key: {"stringValue": text} for key, text in (string_attributes | {"gen_ai.operation.name": "chat"}).items()
    }
    attributes |= {f"gen_ai.usage.{direction}_tokens": {"intValue": "500"} for direction in ["input", "output"]}
    return {
        "traceId": f"{index + 1:032x}",
        "spanId": "1" * 16,
        "startTimeUnixNano": str(int(datetime.fromisoformat(event["timestamp"]).timestamp()) * 10**9),
        "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
    }


class ShapeBenchmark:
    """Generates one shape's inputs and times each step on them. Keys, credits and holds scale with the event count."""

    def __init__(self, harness: Harness, traffic: list[str], transform: Callable[[Lines], Lines]) -> None:
        self.harness, self.exit_stack = harness, ExitStack()
        self.service: Service | None = None
        traffic = [*traffic, "--events", str(harness.scale_count(500_000))]
        lines = transform(subprocess.check_output([harness.binary, "generate", *traffic]).splitlines(keepends=True))
        self.event_count = len(lines)
        duplicates = [re.sub(rb"\.\d+Z", b"Z", line, count=1) for line in lines[::100]]
        self.late_lines = [line.replace(b'"request_id":"', b'"request_id":"late-') for line in lines[::10]]
        late_events = [event for event in map(json.loads, self.late_lines) if "model" in event]
        catalog = (harness.work_directory / "prices.toml").read_text()
        price = {"mode": "chat", "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6}
        price_list = {
            f"model-{index}": price | {"litellm_provider": "openai"} for index in range(self.event_count // 50)
        }
        spans = [to_otlp_span(index, event) for index, event in enumerate(late_events)]
        self.inputs = {
            "traffic": " ".join(traffic),
            "period": " ".join(traffic[:4]),
            "period_query": f"from={traffic[1]}&to={traffic[3]}",
            "events": self.write_input_file("shape.jsonl", b"".join(lines + duplicates)),
            "other_prices": self.write_input_file("other.toml", catalog.replace('output = "', 'output = "1').encode()),
            "price_list": self.write_input_file("list.json", json.dumps(price_list).encode()),
            "backup": str(harness.work_directory / "shape.tar"),
            "late_events": b"".join(self.late_lines).decode(),
            "calls": json.dumps([to_litellm_record(event) for event in late_events]),
            "spans": json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}),
            "request": json.loads(lines[1])["request_id"],
            "admin_key": ADMIN_KEY,
            "key": "key_2",
            "hold_id": "hold-1",
        }
        priced_event = next(event for event in late_events if event["model"] in catalog)
        self.inputs |= {name: priced_event[name] for name in ["account", "model"]}
        self.inputs["hold_body"] = self.build_hold_body("route")

    def write_input_file(self, name: str, content: bytes) -> str:
        """Writes `content` to `name` in the work directory, and returns the path."""
        (self.harness.work_directory / name).write_bytes(content)
        return str(self.harness.work_directory / name)

    def build_hold_body(self, request_id: str) -> str:
        hold = {"request_id": request_id, "input_tokens": 1000, "max_tokens": 50}
        return json.dumps(hold | {name: self.inputs[name] for name in ["account", "model"]})

    def prepare_step(self, step: str) -> None:
        """Performs the untimed setup that `step` requires."""
        execute_sql = partial(self.harness.execute_sql, DATABASE)
        if step.startswith("keys create"):
            key_count = 4 + self.event_count // 20
            execute_sql(
                "INSERT INTO keys (id, hash, kind, role, account) SELECT concat('key_', number), "
                f"hex(SHA256(toString(number))), 'key', 'read', toString(number) FROM numbers({key_count})"
            )
            execute_sql(
                "INSERT INTO credits (id, account, currency, amount, timestamp_ms) SELECT request_id, account, 'USD', "
                "50, toUnixTimestamp64Milli(timestamp) FROM requests WHERE id_hash % 10 = 0"
            )
        elif step.startswith("backup"):
            (self.harness.work_directory / "shape.tar").unlink(missing_ok=True)
            corruptions = [(b'"account"', b'"payer"'), (b'"usage"', b'"use"'), (b"{", b"")]
            rejects = [
                line.replace(*corruption, 1)
                for corruption in corruptions
                for line in self.late_lines
                if b'"usage"' in line
            ]
            rejects_path = self.write_input_file("rejects.jsonl", b"".join(rejects))
            self.harness.spawn_command(DATABASE, "import", rejects_path).wait()
        elif step.startswith("restore"):
            # Restoring gives the routes the same state as the commands had: an open month and pending rejects.
            self.harness.drop_database(DATABASE)
        elif step.startswith("POST /api/v1/holds") and self.service:
            for index in range(3 + self.event_count // 500):
                self.service.fetch_json("/api/v1/holds", self.build_hold_body(f"hold-{index}").encode())
        elif step in ["statements list", "GET /api/v1/statements"]:
            listing = self.harness.spawn_command(
                DATABASE, "statements", "list", "--json", stdout=subprocess.PIPE
            ).communicate()
            statements = json.loads(listing[0])["data"]
            self.inputs["statement"] = max(statements, key=lambda statement: Decimal(statement["total"]))["id"]

    def run_step(self, step: str) -> None:
        """Starts the server, sends an HTTP request or runs a command, according to the first word of `step`."""
        verb, _, arguments = Template(step).substitute(self.inputs).partition(" ")
        if verb == "serve":
            self.service = self.exit_stack.enter_context(self.harness.start_service(DATABASE, "serve"))
        elif verb.isupper() and self.service:
            path, _, body = arguments.partition(" ")
            count_response_lines(self.service.send_request(verb, path, body.encode()))
        else:
            self.harness.run_command(DATABASE, verb, *arguments.split())

    def time_steps(self) -> dict[str, float]:
        """Runs all steps on an empty database, and returns the seconds for each."""
        self.harness.reset_database(DATABASE)
        seconds_by_step = {}
        with self.exit_stack:
            for step in steps.STEPS:
                self.prepare_step(step)
                seconds_by_step[step] = measure_seconds(partial(self.run_step, step))
        self.harness.drop_database(DATABASE)
        return seconds_by_step


def benchmark_traffic_shapes(harness: Harness) -> None:
    """Prints a table of seconds, with a row per step and a column per shape."""
    steps.assert_full_coverage(harness)
    columns = {name: ShapeBenchmark(harness, *shape).time_steps() for name, shape in SHAPES.items()}
    print(f"Seconds for {harness.scale_count(500_000):,} events".ljust(56) + "".join(f"{name:>14}" for name in columns))
    for step in steps.STEPS:
        label = " ".join(step.split()[:2]) if step[0].isupper() else step
        label = re.sub(r" \$period|\$period_query&?", "", label).rstrip("?")
        print(f"{label[:55]:<56}" + "".join(f"{column[step]:14.2f}" for column in columns.values()))
    with ExitStack() as exit_stack:
        demo = harness.start_service("demo", "demo", "--clickhouse-database", "demo")
        print(f"{'demo':<56}{measure_seconds(lambda: exit_stack.enter_context(demo)):14.2f}")
    harness.drop_database("demo")
