"""Prices the JSON samples on stdin with the genai-prices package, and prints [total cost, CPU seconds]."""

import json
import sys
import time
from datetime import datetime
from decimal import Decimal

from genai_prices import extract_usage

# Response body, provider id, API flavor and request timestamp.
type Sample = tuple[str, str, str, datetime]


def compute_total_cost(samples: list[Sample]) -> Decimal:
    total = Decimal(0)
    for body, provider, flavor, timestamp in samples:
        extracted = extract_usage(json.loads(body), provider_id=provider, api_flavor=flavor)
        total += extracted.calc_price(genai_request_timestamp=timestamp).total_price
    return total


samples = [
    (body, provider, flavor, datetime.fromisoformat(timestamp))
    for body, provider, flavor, timestamp in json.load(sys.stdin)
]
compute_total_cost(samples[:200])  # Loads the package's data and fills its caches.
start = time.thread_time()
total = compute_total_cost(samples)
print(json.dumps([float(total), time.thread_time() - start]))
