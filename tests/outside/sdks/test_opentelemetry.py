"""Sends spans to meterbook with OpenTelemetry's Python OTLP exporter."""

import json

import pytest
from mock_provider import CHAT_CHARGE, PROMPT
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.trace import StatusCode
from service import extract_charge, wait_until

USAGE_ATTRIBUTES = {
    "gen_ai.usage.input_tokens": 10000,
    "gen_ai.usage.cache_read.input_tokens": 9880,
    "gen_ai.usage.output_tokens": 300,
}
CHAT_ATTRIBUTES = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.conversation.id": "conversation-1",
    "gen_ai.input.messages": PROMPT,
    "gen_ai.response.finish_reasons": ["stop"],
    "gen_ai.request.temperature": 0.5,
}
CACHE_WRITE_ATTRIBUTES = {
    "gen_ai.response.model": "claude-sonnet-4-5",
    "gen_ai.usage.input_tokens": 10050,
    "gen_ai.usage.cache_read.input_tokens": 8000,
    "gen_ai.usage.cache_creation.input_tokens": 2000,
    "gen_ai.usage.output_tokens": 200,
}


@pytest.mark.parametrize(
    ("processor", "compression"),
    [
        (BatchSpanProcessor, Compression.Gzip),
        (SimpleSpanProcessor, Compression.NoCompression),
    ],
)
def test_model_call_spans_are_metered_and_other_spans_are_ignored(processor, compression, meterbook, account):
    headers = {"Authorization": f"Bearer {meterbook.admin_key}"}
    exporter = OTLPSpanExporter(endpoint=f"{meterbook.url}/v1/traces", headers=headers, compression=compression)
    provider = TracerProvider(resource=Resource.create({"service.name": "helpdesk", "meterbook.account": account}))
    provider.add_span_processor(processor(exporter))
    start_span = provider.get_tracer("test").start_as_current_span

    completed_call_attributes = CHAT_ATTRIBUTES | USAGE_ATTRIBUTES | {"gen_ai.response.id": "chatcmpl-1"}
    with start_span("agent", attributes=CHAT_ATTRIBUTES | USAGE_ATTRIBUTES | {"gen_ai.operation.name": "invoke_agent"}):
        # A framework and the underlying SDK each emit a span for this call.
        with (
            start_span("chat", attributes=completed_call_attributes),
            start_span("chat", attributes=completed_call_attributes),
            start_span("POST"),
        ):
            pass
        with (
            start_span("tool", attributes={"gen_ai.operation.name": "execute_tool"}),
            start_span("chat", attributes=CHAT_ATTRIBUTES | CACHE_WRITE_ATTRIBUTES),
        ):
            pass
        with start_span("chat", attributes=CHAT_ATTRIBUTES | {"error.type": "429"}) as failed_span:
            failed_span.set_status(StatusCode.ERROR, PROMPT)
    provider.shutdown()

    # If one call's two spans arrived in separate exports, background deduplication removes the parent.
    wait_until("three requests", lambda: len(meterbook.list_requests(account)) == 3)
    requests = sorted(meterbook.list_requests(account), key=extract_charge)
    assert [extract_charge(request) for request in requests] == [
        (0, 0, 0, 0, "0"),
        (50, 8000, 2000, 200, "0.01305"),
        CHAT_CHARGE,
    ]
    assert requests[0]["status"] == 429
    assert (requests[2]["session"], requests[2]["tags"]) == (
        "conversation-1",
        {"service": "helpdesk"},
    )
    assert PROMPT not in json.dumps(requests)
