#!/usr/bin/env python3
"""Measures hold latency on a running server under open-loop load at a constant rate.

    benches/holds.py http://127.0.0.1:8080 ADMIN_KEY --model gpt-4o

It tops up new accounts and posts each hold's usage event a second later, so use a disposable database. Latency is
measured from the scheduled send time, so it includes any wait for a connection. Inexact final balances fail the run.
"""

import argparse
import asyncio
import json
import os
import sys
import time
from collections import Counter
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

ACCOUNT_COUNT = 10
USAGE = {
    "prompt_tokens": 10_000,
    "completion_tokens": 300,
    "prompt_tokens_details": {"cached_tokens": 9_880},
}


class ApiClient:
    """An HTTP/1.1 client with a keep-alive pool, which opens a connection whenever none is idle."""

    def __init__(self, url: str, admin_key: str) -> None:
        self.url = urlsplit(url)
        self.admin_key = admin_key
        self.idle_connections: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.connection_permits = asyncio.Semaphore(500)

    async def send_request(self, method: str, route: str, body: object = None) -> tuple[int, Any]:
        """Returns the status and parsed JSON body for `route`, which is relative to /api/v1/."""
        data = b"" if body is None else json.dumps(body).encode()
        request_head = (
            f"{method} {self.url.path.rstrip('/')}/api/v1/{route} HTTP/1.1\r\nHost: {self.url.netloc}\r\n"
            f"Authorization: Bearer {self.admin_key}\r\nContent-Length: {len(data)}\r\n\r\n"
        )
        async with self.connection_permits, asyncio.timeout(60):
            if not self.idle_connections:
                self.idle_connections.append(await asyncio.open_connection(self.url.hostname, self.url.port or 80))
            reader, writer = self.idle_connections.pop()
            writer.write(request_head.encode() + data)
            response_head = (await reader.readuntil(b"\r\n\r\n")).lower()
            response_body = await reader.readexactly(int(response_head.split(b"content-length:")[1].split()[0]))
            self.idle_connections.append((reader, writer))
        return int(response_head.split()[1]), json.loads(response_body)

    async def fetch_json(self, method: str, route: str, body: object = None) -> Any:
        """Returns the parsed JSON body, and exits the process unless the status is 2xx."""
        status, response = await self.send_request(method, route, body)
        if status >= 300:
            sys.exit(f"{method} {route} returned status {status}: {response}")
        return response


async def benchmark_holds(client: ApiClient, model: str, rate: int, duration_seconds: int) -> bool:
    """Prints latency percentiles. Returns whether every hold was granted and settled at the quoted cost."""
    run_id = os.urandom(4).hex()
    accounts = [f"holds-{run_id}-{index}" for index in range(ACCOUNT_COUNT)]
    quote = await client.fetch_json("POST", "quote", {"account": accounts[0], "model": model, "usage": USAGE})
    if quote["cost"] is None:
        sys.exit(f"{model} has no price; select another with --model")
    for account in accounts:
        credit = {
            "id": account,
            "account": account,
            "currency": quote["currency"],
            "amount": "1000000",
        }
        await client.fetch_json("POST", "credits", credit)

    latencies: list[float] = []
    status_counts: Counter[int] = Counter()
    pending_events: list[dict[str, object]] = []

    async def create_hold(index: int, scheduled_time: float) -> None:
        identifiers = {
            "request_id": f"{run_id}-{index}",
            "account": accounts[index % ACCOUNT_COUNT],
            "model": model,
        }
        status, _ = await client.send_request(
            "POST", "holds", identifiers | {"input_tokens": 10_000, "max_tokens": 1_000}
        )
        latencies.append(time.perf_counter() - scheduled_time)
        status_counts[status] += 1
        pending_events.append({**identifiers, "timestamp": round(time.time(), 3), "usage": USAGE})

    async def post_pending_events() -> None:
        events = pending_events.copy()
        pending_events.clear()
        if events:
            await client.fetch_json("POST", "events", events)

    # The first hold acquires the admission lease and loads every balance, so it is reported separately.
    await create_hold(-1, time.perf_counter())
    print(f"first hold: {latencies.pop() * 1000:.0f} ms")
    async with asyncio.TaskGroup() as tasks:
        start = time.perf_counter()
        for index in range(rate * duration_seconds):
            scheduled_time = start + index / rate
            await asyncio.sleep(scheduled_time - time.perf_counter())
            tasks.create_task(create_hold(index, scheduled_time))
            if index % rate == 0:
                tasks.create_task(post_pending_events())
    await post_pending_events()

    latencies.sort()
    p50, p99, max_ms = (latencies[int(quantile * (len(latencies) - 1))] * 1000 for quantile in (0.5, 0.99, 1))
    print(f"{len(latencies)} holds at {rate} per second: p50 {p50:.1f} ms, p99 {p99:.1f} ms, max {max_ms:.1f} ms")
    balances = [(await client.fetch_json("GET", f"balances?account={account}"))["data"][0] for account in accounts]
    spend, held = (sum(Decimal(balance[field]) for balance in balances) for field in ("spend", "held"))
    expected = Decimal(quote["cost"]) * status_counts.total()
    print(f"statuses {dict(status_counts)}; spend {spend}, expected {expected}; still held {held}")
    return set(status_counts) == {201} and spend == expected and held == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's base URL (plain HTTP only)")
    parser.add_argument("key", help="the server's admin key")
    parser.add_argument(
        "--model",
        default="gpt-4o",
        help="a model whose price does not depend on the time of day",
    )
    parser.add_argument("--rate", type=int, default=500, help="holds per second")
    parser.add_argument("--seconds", type=int, default=30, help="duration of the run")
    args = parser.parse_args()
    sys.exit(not asyncio.run(benchmark_holds(ApiClient(args.url, args.key), args.model, args.rate, args.seconds)))


if __name__ == "__main__":
    main()
