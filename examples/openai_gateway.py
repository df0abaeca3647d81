# mypy: disable-error-code="import-not-found"
"""Meters calls that are made with the OpenAI SDK."""

from collections.abc import Generator

from meter import Meter
from openai import OpenAI


def complete(client: OpenAI, meter: Meter, account: str, model: str, prompt: str) -> str:
    """Returns the text of a non-streaming Chat Completions call, and publishes its usage event."""
    with meter.request(account, model, prompt) as event:
        response = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        text: str = response.choices[0].message.content or ""
        event["estimate"]["output_chars"] = len(text)
        event["usage"] = response.usage.to_dict() if response.usage else None
        event["service_tier"] = response.service_tier
        return text


def stream(client: OpenAI, meter: Meter, account: str, model: str, prompt: str) -> Generator[str]:
    """Yields text deltas. Usage arrives in the last chunk, so a stream closed before it is billed on the estimate."""
    with (
        meter.request(account, model, prompt) as event,
        client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": prompt}],
            stream=True,
            stream_options={"include_usage": True},
        ) as chunks,
    ):
        for chunk in chunks:
            event["service_tier"] = chunk.service_tier or event.get("service_tier")
            if chunk.usage:
                event["usage"] = chunk.usage.to_dict()
            if chunk.choices and (text := chunk.choices[0].delta.content):
                event["estimate"]["output_chars"] += len(text)
                yield text
