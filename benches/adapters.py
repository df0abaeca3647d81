#!/usr/bin/env python3
"""Measures the CPU time per byte of each input format, relative to plain JSON Lines. Linux only.

    benches/adapters.py target/release/meterbook [MEGABYTES]

Each input is about MEGABYTES long (default 200), and is imported into a running server. Results are medians of three
runs: the CPU time and peak memory of the parsing process, excluding ClickHouse. Compressed files count as their
uncompressed size. Run it with two sizes to check that memory use is constant.
"""

import gzip
import json
import os
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

type Json = dict[str, Any]
BINARY = sys.argv[1]
INPUT_SIZE_BYTES = int(sys.argv[2] if len(sys.argv) > 2 else 200) * 10**6
ADMIN_KEY = os.urandom(16).hex()
AUTHORIZATION = {"Authorization": f"Bearer {ADMIN_KEY}"}
START_TIME = datetime.now(UTC) - timedelta(days=2)
# The text of a short conversation turn. Longer text lowers the per-byte cost of the log formats.
MESSAGE_TEXT = 'fn main() { println!("hello"); }\n' * 15
to_json = partial(json.dumps, separators=(",", ":"))


def compute_event_time(index: int) -> datetime:
    return START_TIME + timedelta(milliseconds=index)


def format_event_time(index: int) -> str:
    return compute_event_time(index).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def generate_csv_lines(separator: str, format_time: Callable[[int], str], cache_read_text: str) -> Iterator[str]:
    token_columns = [
        "uncached_input_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "output_tokens",
    ]
    yield separator.join(["request_id", "timestamp", "account", "model", *token_columns])
    for index in count():
        yield separator.join(
            [
                f"req_{index:024}",
                format_time(index),
                f"account-{index % 40}",
                "gpt-4o",
                "120",
                cache_read_text,
                "0",
                "300",
            ]
        )


def generate_claude_code_lines() -> Iterator[str]:
    for index in count():
        line = {
            "sessionId": f"session-{index // 100}",
            "cwd": "/home/dev/shop",
            "timestamp": format_event_time(index),
        }
        yield to_json(line | {"type": "user", "message": {"role": "user", "content": MESSAGE_TEXT}})
        for output in (8, 300):
            usage = {
                "input_tokens": 3,
                "cache_read_input_tokens": 9880,
                "output_tokens": output,
            }
            message = {
                "id": f"msg_{index:024}",
                "model": "claude-sonnet-4-5",
                "content": MESSAGE_TEXT,
                "usage": usage,
            }
            yield to_json(line | {"type": "assistant", "requestId": f"req_{index}", "message": message})


def generate_codex_lines() -> Iterator[str]:
    def format_line(index: int, kind: str, payload: Json) -> str:
        return to_json({"timestamp": format_event_time(index), "type": kind, "payload": payload})

    yield format_line(0, "session_meta", {"id": "thread"})
    yield format_line(0, "turn_context", {"model": "gpt-5"})
    last_usage = {
        "input_tokens": 10000,
        "cached_input_tokens": 9880,
        "output_tokens": 300,
        "total_tokens": 10300,
    }
    for index in count(1):
        info = {
            "last_token_usage": last_usage,
            "total_token_usage": {name: index * tokens for name, tokens in last_usage.items()},
        }
        yield format_line(index, "response_item", {"type": "message", "content": MESSAGE_TEXT})
        yield format_line(index, "event_msg", {"type": "token_count", "info": info})


def generate_litellm_lines() -> Iterator[str]:
    usage = {
        "prompt_tokens": 10000,
        "completion_tokens": 300,
        "prompt_tokens_details": {"cached_tokens": 9880},
    }
    for index in count():
        call = {
            "id": f"chatcmpl-{index}",
            "startTime": compute_event_time(index).timestamp(),
            "call_type": "acompletion",
        }
        texts = {
            "messages": [{"content": MESSAGE_TEXT}],
            "response": {"choices": [{"message": {"content": MESSAGE_TEXT}}]},
        }
        metadata = {"user_api_key_team_id": f"team-{index % 40}", "usage_object": usage}
        yield to_json(call | texts | {"model": "gpt-4o", "total_tokens": 10300, "metadata": metadata})


SPAN_ATTRIBUTES: dict[str, str | int] = {
    "meterbook.account": "acme",
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 10000,
    "gen_ai.usage.cache_read.input_tokens": 9880,
    "gen_ai.usage.output_tokens": 300,
}


def generate_otlp_json_lines() -> Iterator[str]:
    values = {
        key: {"stringValue": value} if isinstance(value, str) else {"intValue": str(value)}
        for key, value in SPAN_ATTRIBUTES.items()
    }
    common = {
        "spanId": "1" * 16,
        "attributes": [{"key": key, "value": value} for key, value in values.items()],
    }
    spans = (
        common | {"traceId": f"{index:032x}", "startTimeUnixNano": str(compute_event_time_ns(index))}
        for index in count(1)
    )
    while True:
        yield to_json({"resourceSpans": [{"scopeSpans": [{"spans": list(islice(spans, 512))}]}]})


def generate_otlp_protobuf_bodies() -> Iterator[bytes]:
    def encode_varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)

    def encode_field(field_number: int, value: bytes | str | int) -> bytes:
        if isinstance(value, int):
            return encode_varint(field_number << 3) + encode_varint(value)
        data = value.encode() if isinstance(value, str) else value
        return encode_varint(field_number << 3 | 2) + encode_varint(len(data)) + data

    pairs = (
        encode_field(1, key) + encode_field(2, encode_field(1 if isinstance(value, str) else 3, value))
        for key, value in SPAN_ATTRIBUTES.items()
    )
    common = encode_field(2, bytes(range(8))) + b"".join(encode_field(9, pair) for pair in pairs)
    spans = (
        encode_field(
            2,
            encode_field(1, index.to_bytes(16)) + struct.pack("<BQ", 7 << 3 | 1, compute_event_time_ns(index)) + common,
        )
        for index in count(1)
    )
    while True:
        yield encode_field(1, encode_field(2, b"".join(islice(spans, 8192))))


def compute_event_time_ns(index: int) -> int:
    return int(compute_event_time(index).timestamp() * 1e9)


def limit_to_input_size(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields chunks until their total length reaches INPUT_SIZE_BYTES."""
    size = 0
    for chunk in chunks:
        yield chunk
        if (size := size + len(chunk)) >= INPUT_SIZE_BYTES:
            return


def write_input(path: Path, lines: Iterable[str]) -> int:
    """Writes about INPUT_SIZE_BYTES of `lines` to `path`, and returns the file size."""
    with path.open("wb") as file:
        file.writelines(limit_to_input_size(f"{line}\n".encode() for line in lines))
    return path.stat().st_size


def write_each_input(url: str, path: Path) -> Iterator[tuple[str, int]]:
    """Overwrites `path` with each input format, and yields the format's name and uncompressed size."""
    events = path.with_name("events")
    with events.open("w") as file:
        subprocess.run([BINARY, "generate", "--events", str(INPUT_SIZE_BYTES // 390)], stdout=file, check=True)
    size = events.stat().st_size
    shutil.copy(events, path)
    yield "JSON Lines", size
    with events.open("rb") as source, gzip.open(path, "wb", 3) as compressed:
        shutil.copyfileobj(source, compressed)
    yield "gzip", size
    subprocess.run(["zstd", "-qf", events, "-o", path], check=True)
    yield "zstd", size
    with events.open() as lines, path.open("w") as array:
        array.writelines(("," if index else "[") + line for index, line in enumerate(lines))
        array.write("]")
    yield "JSON array", size
    export = f"{url}/api/v1/export/requests.csv?from=2020-01-01"
    with (
        urllib.request.urlopen(urllib.request.Request(export, headers=AUTHORIZATION)) as rows,
        path.open("wb") as destination,
    ):
        shutil.copyfileobj(rows, destination)
    yield "CSV, own export", path.stat().st_size
    yield "CSV, 8 columns", write_input(path, generate_csv_lines(",", format_event_time, "9880"))
    yield (
        "CSV, German",
        write_input(
            path, generate_csv_lines(";", lambda index: f"{compute_event_time(index):%d.%m.%Y %H:%M:%S}", "9.880")
        ),
    )
    yield "Claude Code", write_input(path, generate_claude_code_lines())
    yield "Codex", write_input(path, generate_codex_lines())
    yield "LiteLLM", write_input(path, generate_litellm_lines())
    yield "OTLP JSON", write_input(path, generate_otlp_json_lines())


def time_import(path: Path) -> tuple[float, float]:
    """Returns the CPU seconds and peak RSS in MiB of `meterbook import`."""
    command = [
        BINARY,
        "import",
        "--account",
        "acme",
        "--assume-timezone",
        "UTC",
        str(path),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, resource_usage = os.wait4(process.pid, 0)
    assert status == 0, f"meterbook import failed with wait status {status}"
    return resource_usage.ru_utime + resource_usage.ru_stime, resource_usage.ru_maxrss / 1024


def time_posts(url: str, pid: int, bodies: Iterable[bytes]) -> tuple[float, float]:
    """Posts each OTLP protobuf body. Returns the CPU seconds and peak RSS in MiB of server process `pid`."""

    def read_cpu_seconds() -> float:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    cpu_before = read_cpu_seconds()
    headers = AUTHORIZATION | {"Content-Type": "application/x-protobuf"}
    for body in bodies:
        assert not urllib.request.urlopen(urllib.request.Request(url, body, headers)).read(), "spans were rejected"
    peak_kib = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return read_cpu_seconds() - cpu_before, int(peak_kib) / 1024


def benchmark_formats(url: str, pid: int, path: Path) -> None:
    print(f"{'input':16}{'MB':>7}{'ns/byte':>9}{'ratio':>7}{'peak MiB':>10}")
    nanoseconds_per_byte = []

    def measure_format(name: str, size: int, run: Callable[[], tuple[float, float]]) -> None:
        seconds, peak_mib = map(statistics.median, zip(*(run() for _ in range(3)), strict=True))
        nanoseconds_per_byte.append(seconds / size * 1e9)
        ratio = nanoseconds_per_byte[-1] / nanoseconds_per_byte[0]
        print(f"{name:16}{size / 1e6:7.0f}{nanoseconds_per_byte[-1]:9.2f}{ratio:7.2f}{peak_mib:10.0f}", flush=True)

    for name, size in write_each_input(url, path):
        measure_format(name, size, lambda: time_import(path))
    measure_format(
        "OTLP protobuf",
        INPUT_SIZE_BYTES,
        lambda: time_posts(f"{url}/v1/traces", pid, limit_to_input_size(generate_otlp_protobuf_bodies())),
    )


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ |= {
            "METERBOOK_DATA_DIR": f"{temporary_directory}/data",
            "METERBOOK_ADMIN_KEY": ADMIN_KEY,
            "METERBOOK_LOG": "warn",
        }
        with subprocess.Popen([BINARY, "serve", "--listen", address], stdout=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None:
                    with (
                        suppress(OSError),
                        urllib.request.urlopen(f"http://{address}/readyz"),
                    ):
                        break
                    time.sleep(0.1)
                benchmark_formats(f"http://{address}", server.pid, Path(temporary_directory, "input"))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
