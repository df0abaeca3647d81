#!/usr/bin/env python3
"""Prices seeded requests for every bundled model with `meterbook price` and with the genai-prices package.

    pip install genai-prices && cargo build && scripts/compare_genai_prices.py target/debug/meterbook

Fails if any cost differs by more than 1e-12 for a reason that `explain_difference` does not list.
"""

import json
import random
import re
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from bundle_prices import BUNDLED_CATALOG_PATH, PROVIDER_LIST
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from genai_prices.types import ModelInfo

PROVIDER_IDS = PROVIDER_LIST.split(",")
REQUESTS_PER_MODEL = 40
TOLERANCE = Decimal("1e-12")
SERVICE_TIERS = ["", "", "", "batch", "flex", "priority", "fast", "ultrafast"]
DEEPSEEK_PEAK_PRICING_START = datetime(2026, 8, 17, tzinfo=UTC)
DEEPSEEK_WEEKDAY_ONLY_PEAKS_START = datetime(2026, 8, 23, tzinfo=UTC)
DEEPSEEK_FLASH_PRICE_CHANGE = datetime(2026, 9, 10, tzinfo=UTC)


@dataclass
class SampleRequest:
    """One request to price with both implementations. The counts are tokens, except for `web_searches`."""

    model: str
    provider: str
    timestamp: datetime
    tier: str
    uncached_input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    web_searches: int
    audio_input: int
    audio_cache_read: int
    audio_output: int

    @property
    def prompt_tokens(self) -> int:
        return self.uncached_input + self.cache_read + self.cache_write

    def to_event_json(self) -> str:
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.output,
            "prompt_tokens_details": {
                "cached_tokens": self.cache_read,
                "cache_write_tokens": self.cache_write,
                "cache_creation_token_details": {"ephemeral_1h_input_tokens": self.cache_write_long},
                "audio_tokens": self.audio_input + self.audio_cache_read,
                "cached_tokens_details": {"audio_tokens": self.audio_cache_read},
            },
            "completion_tokens_details": {"audio_tokens": self.audio_output},
            "server_tool_use": {"web_search_requests": self.web_searches},
        }
        identifiers = {
            "request_id": "r",
            "timestamp": self.timestamp.isoformat(),
            "account": "a",
            "provider": self.provider,
        }
        return json.dumps(identifiers | {"model": self.model, "service_tier": self.tier, "usage": usage})

    def compute_genai_prices_cost(self) -> Decimal:
        usage = Usage(
            input_tokens=self.prompt_tokens,
            cache_read_tokens=self.cache_read,
            cache_write_tokens=self.cache_write,
            cache_write_1h_tokens=self.cache_write_long,
            output_tokens=self.output,
            web_searches=self.web_searches,
            input_audio_tokens=self.audio_input + self.audio_cache_read,
            cache_audio_read_tokens=self.audio_cache_read,
            output_audio_tokens=self.audio_output,
        )
        context = dict.fromkeys(["service_tier", "processing", "speed"], self.tier) if self.tier else None
        price = calc_price(
            usage,
            self.model,
            provider_id=self.provider,
            genai_request_timestamp=self.timestamp,
            price_context=context,
        )
        return price.total_price

    def explain_difference(self) -> str | None:
        """Returns the known genai-prices error that affects this request, if there is one."""
        is_peak_hour = 1 <= self.timestamp.hour < 4 or 6 <= self.timestamp.hour < 10
        if self.provider != "deepseek" or not is_peak_hour:
            return None
        if self.timestamp < DEEPSEEK_PEAK_PRICING_START:
            return "genai-prices charges DeepSeek's peak price before peak pricing began"
        if self.timestamp >= DEEPSEEK_WEEKDAY_ONLY_PEAKS_START and self.timestamp.weekday() >= 5:
            return "genai-prices charges DeepSeek's peak price at weekends"
        if self.timestamp < DEEPSEEK_FLASH_PRICE_CHANGE:
            return "genai-prices charges a later DeepSeek peak price than that day's"
        return None


def generate_request(rng: random.Random, name: str, provider: str) -> SampleRequest:
    def generate_count(maximum: int, probability: float) -> int:
        """Returns a uniform integer up to `maximum` with the given `probability`, otherwise 0."""
        return rng.randint(0, maximum) if rng.random() < probability else 0

    scale = rng.choice([100, 20_000, 150_000, 400_000])
    uncached_input, cache_read, cache_write, output = (
        generate_count(scale, 1),
        generate_count(scale, 0.6),
        generate_count(scale, 0.4),
        generate_count(8_000, 0.9),
    )
    days = rng.choice([120, 700])
    timestamp = datetime(2026, 12, 31, tzinfo=UTC) - timedelta(seconds=rng.randrange(days * 86_400))
    remaining_counts = (
        generate_count(cache_write, 0.5),
        output,
        generate_count(3, 0.2),
        generate_count(uncached_input, 0.2),
        generate_count(cache_read, 0.2),
        generate_count(output, 0.2),
    )
    return SampleRequest(
        name, provider, timestamp, rng.choice(SERVICE_TIERS), uncached_input, cache_read, cache_write, *remaining_counts
    )


def has_token_price(model: ModelInfo) -> bool:
    periods = [period.prices for period in model.prices] if isinstance(model.prices, list) else [model.prices]
    return model.id.endswith(":free") or any(key.endswith("_mtok") for prices in periods for key in vars(prices))


def find_providers(name: str) -> list[str]:
    """Returns the providers that price model `name`, ordered by the longest literal that matches it."""
    ranked = []
    for provider in providers:
        model = provider.find_model(name) if provider.id in PROVIDER_IDS else None
        if model and has_token_price(model):
            match_length = max(
                (len(text) for text in re.findall(r"'(.*?)'", repr(model.match)) if text in name),
                default=0,
            )
            ranked.append((-match_length, PROVIDER_IDS.index(provider.id), provider.id))
    return [provider_id for *_, provider_id in sorted(ranked)]


def main(binary: str) -> int:
    rng = random.Random(1)
    models = tomllib.loads(BUNDLED_CATALOG_PATH.read_text(encoding="utf-8"))["models"]
    requests: list[SampleRequest] = []
    for model in models:
        # The first provider defines the base prices. Each provider with its own rule is also tested.
        rule_providers = {rule["provider"][0] for rule in model.get("rules", []) if "provider" in rule}
        for name in [model["id"], *model.get("aliases", [])]:
            provider_ids = find_providers(name)
            if not provider_ids:
                sys.exit(f"genai-prices has no price for model {name}")
            for provider_id in sorted({provider_ids[0]} | (rule_providers & set(provider_ids))):
                requests += [
                    generate_request(rng, name, provider_id)
                    for _ in range(REQUESTS_PER_MODEL if name == model["id"] else 4)
                ]

    events = "\n".join(request.to_event_json() for request in requests)
    price_output = subprocess.run(
        [binary, "price", "-"],
        input=events,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    outcomes: Counter[str] = Counter()
    differing_models: set[str] = set()
    for request, line in zip(requests, price_output.splitlines(), strict=True):
        priced_event, expected_cost = json.loads(line), request.compute_genai_prices_cost()
        if priced_event["cost"] is not None and abs(Decimal(priced_event["cost"]) - expected_cost) <= TOLERANCE:
            outcomes["equal"] += 1
            continue
        differing_models.add(priced_event["model"])
        outcomes[request.explain_difference() or "UNEXPLAINED"] += 1
        if not request.explain_difference():
            print(f"{request}: meterbook {priced_event['cost']}, genai-prices {expected_cost}")

    print(
        f"{len(requests)} requests on {len(models)} models, of which {len(models) - len(differing_models)} always agree"
    )
    for outcome, count in outcomes.most_common():
        print(f"{count:7} {outcome}")
    return 1 if outcomes["UNEXPLAINED"] else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
