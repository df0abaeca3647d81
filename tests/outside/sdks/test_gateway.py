"""Runs the example gateways with the providers' SDKs against the mock provider, publishing through Kafka."""

import json

import anthropic
import anthropic_gateway
import jsonschema
import openai
import openai_gateway
import pytest
from meter import Meter
from mock_provider import CHAT_CHARGE, MESSAGES_CHARGE, PROMPT, RESPONSE_CHUNKS
from service import BROKERS, extract_charge, wait_until

# Gateway module, SDK client class, model, and the expected charges of a completed and of a cancelled call.
# The cancelled stream's 9 characters are estimated as 3 tokens, and the prompt's 40 characters as 10.
GATEWAYS = {
    "openai": (
        openai_gateway,
        openai.OpenAI,
        "gpt-4o",
        CHAT_CHARGE,
        (10, 0, 0, 3, "0.000044"),
    ),
    "anthropic": (
        anthropic_gateway,
        anthropic.Anthropic,
        "claude-sonnet-4-5",
        MESSAGES_CHARGE,
        (50, 8000, 2000, 3, "0.01122"),
    ),
}


class RecordingMeter(Meter):
    """A `Meter` that also records each published event in `sent_events`."""

    def __init__(self, topic):
        super().__init__(BROKERS, topic)
        self.sent_events = []

    def send(self, event):
        self.sent_events.append(event)
        super().send(event)


@pytest.mark.parametrize("name", GATEWAYS)
def test_completed_streamed_cancelled_and_failed_calls_are_each_billed_once(name, meterbook, provider_url, account):
    gateway, client_class, model, completed_charge, cancelled_charge = GATEWAYS[name]
    meter = RecordingMeter(meterbook.topic)
    call_arguments = (
        client_class(base_url=provider_url, api_key="unused", max_retries=0),
        meter,
        account,
        model,
    )

    assert gateway.complete(*call_arguments, PROMPT) == "".join(RESPONSE_CHUNKS)
    assert list(gateway.stream(*call_arguments, PROMPT)) == RESPONSE_CHUNKS
    stream = gateway.stream(*call_arguments, PROMPT)
    assert next(stream) == RESPONSE_CHUNKS[0]
    stream.close()
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        gateway.complete(*call_arguments, "FAIL")
    meter.close()

    wait_until("four requests", lambda: len(meterbook.list_requests(account)) == 4)
    stored = {request["request_id"]: request for request in meterbook.list_requests(account)}
    requests = [stored[event["request_id"]] for event in meter.sent_events]
    assert [extract_charge(request) for request in requests] == [
        completed_charge,
        completed_charge,
        cancelled_charge,
        (0, 0, 0, 0, "0"),
    ]
    assert [request["estimated"] for request in requests] == [False, False, True, False]
    assert [request["status"] for request in requests] == [200, 200, 499, 429]

    schema = meterbook.fetch_json("/api/v1/event.schema.json")
    for event in meter.sent_events:
        jsonschema.validate(event, schema)
    assert not any(text in json.dumps(meter.sent_events) for text in (PROMPT, RESPONSE_CHUNKS[0]))
