"""SQL for the benchmark's peer: plain ClickHouse, which parses typed JSON and prices it with meterbook's rates."""

import json
from decimal import Decimal

# `generate` options for Chat Completions usage only, which SQL can price without format detection.
TRAFFIC_OPTIONS = ["--chat-only", "--no-oddities", "--accounts", "1000"]

MINIMAL_EVENT_SCHEMA = """request_id String, timestamp DateTime64(3, 'UTC'), account LowCardinality(String), model LowCardinality(String),
    usage Tuple(prompt_tokens UInt32, completion_tokens UInt32, prompt_tokens_details Tuple(cached_tokens UInt32))"""
FULL_EVENT_SCHEMA = f"""{MINIMAL_EVENT_SCHEMA}, provider LowCardinality(String), key_id LowCardinality(String), user String, session String,
    tags Map(String, String), latency_ms UInt32, status UInt16"""

EVENT_FIELDS = ["request_id", "timestamp", "account", "model", "usage", "provider", "key_id", "user", "session", "tags"]
EVENT_FIELDS += ["latency_ms", "status"]

MONEY_TYPE = "Decimal(38, 18)"

MINIMAL_TABLE_DDL = """CREATE TABLE requests (account LowCardinality(String), timestamp DateTime64(3, 'UTC'), request_id String,
    model LowCardinality(String), input_tokens UInt32, cache_read_tokens UInt32, cache_write_tokens UInt32,
    output_tokens UInt32, cost Decimal(38, 18))
    ENGINE = ReplacingMergeTree PARTITION BY toDate(timestamp) ORDER BY (account, timestamp, request_id)
    SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"""

TOTALS_QUERY = (
    "SELECT count(), sum(input_tokens), sum(cache_read_tokens), sum(output_tokens), sum(cost) FROM requests FINAL"
)

# The settings of meterbook's inserts that also apply to the peer's.
INSERT_SETTINGS = {
    "max_partitions_per_insert_block": 0,
    "deduplicate_insert": "disable",
    "optimize_on_insert": 0,
    "async_insert": 0,
}


class FlatPrices:
    """Synthetic input, cache-read and output rates per million tokens, for each model in a JSON Lines `sample`."""

    def __init__(self, sample: bytes) -> None:
        models = sorted({json.loads(line)["model"] for line in sample.splitlines()})
        self.rates = {
            model: [Decimal(index + 2) / 4, Decimal(index + 2) / 40, Decimal(index + 2)]
            for index, model in enumerate(models)
        }

    def render_catalog(self) -> str:
        """Returns the rates as a meterbook catalog in TOML."""
        entry_template = '[[models]]\nid = "{}"\ninput = "{}"\ncache_read = "{}"\noutput = "{}"\n'
        return "".join(entry_template.format(model, *rates) for model, rates in self.rates.items())

    def _render_token_rate(self, rate_index: int) -> str:
        """Returns SQL for the model's per-token rate as an integer count of 1e-18, the fastest exact arithmetic."""
        rates = [int(rates[rate_index] * 10**12) for rates in self.rates.values()]
        return f"toInt128(transform(model, {list(self.rates)}, CAST({rates}, 'Array(Int64)'), toInt64(0)))"

    def render_minimal_select_list(self) -> str:
        """Returns the SELECT expressions for MINIMAL_COLUMNS."""
        cache_read_rate, input_rate, output_rate = (self._render_token_rate(rate_index) for rate_index in (1, 0, 2))
        return f"""account, timestamp, request_id, model,
            toUInt32(usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens) AS input_tokens,
            usage.prompt_tokens_details.cached_tokens AS cache_read_tokens, toUInt32(0) AS cache_write_tokens,
            usage.completion_tokens AS output_tokens,
            reinterpret({input_rate} * input_tokens + {cache_read_rate} * cache_read_tokens + {output_rate} * output_tokens, '{MONEY_TYPE}') AS cost"""

    def render_full_select_list(self) -> str:
        """Returns the SELECT expressions for FULL_COLUMNS."""
        return f"""{self.render_minimal_select_list()},
            reinterpret(({self._render_token_rate(0)} - {self._render_token_rate(1)}) * cache_read_tokens, '{MONEY_TYPE}') AS saved,
            xxh3(request_id) AS id_hash, model AS model_sent, 'USD' AS currency, cityHash64(model) AS rate_card,
            bitShiftLeft(toUInt128(output_tokens), 64) + toUInt64(0xFFFFFFFFFFF - toUnixTimestamp64Milli(now64(3))) AS version,
            provider, key_id, user, session, tags, latency_ms, status"""


MINIMAL_COLUMNS = (
    "account, timestamp, request_id, model, input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost"
)
FULL_COLUMNS = f"""{MINIMAL_COLUMNS}, saved, id_hash, model_sent, currency, rate_card, version,
    provider, key_id, user, session, tags, latency_ms, status"""
