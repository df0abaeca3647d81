#!/usr/bin/env python3
"""Rewrites crates/pricing/bundled.toml from the installed genai-prices package, through `meterbook prices import`.

pip install genai-prices && cargo build && scripts/bundle_prices.py target/debug/meterbook
"""

import dataclasses
import datetime
import importlib.metadata
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from genai_prices.data import providers

BUNDLED_CATALOG_PATH = Path(__file__).resolve().parent.parent / "crates" / "pricing" / "bundled.toml"
PROVIDER_LIST = (
    "anthropic,openai,x-ai,deepseek,moonshotai,zai,minimax,meta,cohere,voyageai,mistral,google,perplexity,"
    "aws,azure,cerebras,fireworks,groq,together"
)


def to_published_json(value: object) -> object:
    """A `json.dumps` default hook that converts the package's objects to genai-prices' published JSON format."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.time):
        return value.strftime("%H:%M:%SZ")
    if isinstance(value, datetime.date):
        return value.isoformat()
    field_names = (
        [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
    )
    return {name.rstrip("_"): getattr(value, name) for name in field_names if not name.startswith("_")}


def main(binary: str) -> None:
    price_list_json = json.dumps(
        [{"id": provider.id, "models": provider.models} for provider in providers],
        default=to_published_json,
    )
    command = [binary, "prices", "import", "-", "--provider", PROVIDER_LIST]
    catalog = subprocess.run(command, input=price_list_json, stdout=subprocess.PIPE, text=True, check=True).stdout
    package = importlib.metadata.distribution("genai-prices")
    licence = package.read_text("licenses/LICENSE")
    if licence is None:
        sys.exit("the genai-prices package has no licence file to credit")
    today = datetime.datetime.now(datetime.UTC).date()
    header = (
        f"Public list prices, written by scripts/bundle_prices.py on {today}. Do not edit.\n"
        f"They come from genai-prices {package.version} (github.com/pydantic/genai-prices), under this licence:\n\n"
        f"{licence}"
    )
    comment = "".join(f"# {line}".rstrip() + "\n" for line in header.splitlines())
    BUNDLED_CATALOG_PATH.write_text(f"{comment}\n{catalog}", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
