"""Sends LiteLLM's generic API logger output to meterbook in each of its log formats."""

import asyncio
import json
import time

import litellm
import pytest
from litellm.integrations.generic_api.generic_api_callback import GenericAPILogger
from mock_provider import CHAT_CHARGE, MESSAGES_CHARGE, PROMPT, RESPONSE_CHUNKS
from service import extract_charge


async def run_logged_calls(logger_options, provider_url, account):
    """Makes seven calls to the mock provider, flushes the logger to meterbook, and returns the logged payloads."""
    # Configures the logger as the LiteLLM proxy does from its `callbacks` and `callback_settings`.
    litellm.logging_callback_manager._reset_all_callbacks()
    litellm.request_correlation_in_logs = True
    litellm.callback_settings = {account: logger_options}
    litellm.logging_callback_manager.add_litellm_callback(account)
    [logger] = litellm.callbacks
    assert isinstance(logger, GenericAPILogger)
    logger.flush_interval = 3600
    metadata = {
        "user_api_key_team_id": account,
        "user_api_key_alias": "backend",
        "tags": ["env:prod", "x" * 300],
    }

    async def request_completion(model, prompt, **options):
        return await litellm.acompletion(
            model=model,
            messages=[{"role": "user", "content": prompt}],
            api_base=provider_url,
            api_key="unused",
            metadata=dict(metadata),
            litellm_session_id="conversation-1",
            max_retries=0,
            **options,
        )

    for model in ("openai/gpt-4o", "anthropic/claude-sonnet-4-5"):
        await request_completion(model, PROMPT)
        async for _ in await request_completion(model, PROMPT, stream=True, stream_options={"include_usage": True}):
            pass
    with pytest.raises(litellm.RateLimitError):
        await request_completion("openai/gpt-4o", "FAIL")
    # The second of these calls is served from LiteLLM's response cache, so it is not billed.
    litellm.cache = litellm.Cache()
    for expected_log_count in (6, 7):
        await request_completion("openai/gpt-4o", PROMPT)
        deadline = time.monotonic() + 60
        while len(logger.log_queue) < expected_log_count or not litellm.cache.cache.cache_dict:
            assert time.monotonic() < deadline, f"LiteLLM logged only {len(logger.log_queue)} calls"
            await asyncio.sleep(0.01)
    litellm.cache = None
    payloads = list(logger.log_queue)
    await logger.flush_queue()
    return payloads


@pytest.mark.parametrize("log_format", ["json_array", "ndjson", "single"])
def test_each_call_to_a_provider_is_priced_once_and_no_text_is_stored(log_format, meterbook, provider_url, account):
    options = {
        "callback_type": "generic_api",
        "max_retries": 5,
        "endpoint": f"{meterbook.url}/api/v1/ingest/litellm",
        "headers": {"Authorization": f"Bearer {meterbook.admin_key}"},
        "log_format": log_format,
    }
    payloads = asyncio.run(run_logged_calls(options, provider_url, account))
    body = json.dumps(payloads, default=str)
    assert PROMPT in body and RESPONSE_CHUNKS[0] in body
    assert [payload["cache_hit"] for payload in payloads].count(True) == 1

    requests = meterbook.list_requests(account)
    expected = [
        CHAT_CHARGE,
        CHAT_CHARGE,
        MESSAGES_CHARGE,
        MESSAGES_CHARGE,
        (0, 0, 0, 0, "0"),
        CHAT_CHARGE,
    ]
    assert [extract_charge(request) for request in requests] == expected
    assert [request["status"] for request in requests] == [200, 200, 200, 200, 429, 200]
    labels = {"provider": "openai", "key_id": "backend", "session": "conversation-1"}
    assert {name: requests[0][name] for name in labels} == labels
    assert requests[0]["tags"] == {"env": "prod", "x" * 256: "true"}
    assert PROMPT not in json.dumps(requests)

    assert meterbook.fetch_json("/api/v1/ingest/litellm", body.encode()) == {
        "accepted": 6,
        "rejected": [],
    }
    assert meterbook.list_requests(account) == requests
