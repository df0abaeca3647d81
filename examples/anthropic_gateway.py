# mypy: disable-error-code="import-not-found"
"""Meters calls that are made with the Anthropic SDK."""

from collections.abc import Generator

from anthropic import Anthropic
from meter import Meter

MAX_TOKENS = 1024


def complete(client: Anthropic, meter: Meter, account: str, model: str, prompt: str) -> str:
    """Returns the text of a non-streaming Messages call, and publishes its usage event."""
    with meter.request(account, model, prompt) as event:
        response = client.messages.create(
            model=model,
            max_tokens=MAX_TOKENS,
            messages=[{"role": "user", "content": prompt}],
        )
        event["usage"] = response.usage.to_dict()
        return "".join(block.text for block in response.content if block.type == "text")


def stream(client: Anthropic, meter: Meter, account: str, model: str, prompt: str) -> Generator[str]:
    """Yields text deltas. `message_start` has the input and cache counts, so closing early estimates only the output."""
    with (
        meter.request(account, model, prompt) as event,
        client.messages.create(
            model=model,
            max_tokens=MAX_TOKENS,
            messages=[{"role": "user", "content": prompt}],
            stream=True,
        ) as chunks,
    ):
        event["response"] = ""
        for chunk in chunks:
            if chunk.type in ("message_start", "message_delta"):  # These contain usage and no text.
                event["response"] += f"data: {chunk.to_json(indent=None)}\n\n"
            elif chunk.type == "content_block_delta" and chunk.delta.type == "text_delta":
                event["estimate"]["output_chars"] += len(chunk.delta.text)
                yield chunk.delta.text
