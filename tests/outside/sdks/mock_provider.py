"""A mock of OpenAI's and Anthropic's HTTP APIs. A prompt that contains FAIL gets status 429."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

PROMPT = "the confidential question, forty letters"
RESPONSE_CHUNKS = ["a secret ", "and long ", "answer"]
CHAT_USAGE = {
    "prompt_tokens": 10000,
    "completion_tokens": 300,
    "total_tokens": 10300,
    "prompt_tokens_details": {"cached_tokens": 9880},
}
MESSAGES_USAGE = {
    "input_tokens": 50,
    "cache_read_input_tokens": 8000,
    "cache_creation_input_tokens": 2000,
    "cache_creation": {
        "ephemeral_5m_input_tokens": 1500,
        "ephemeral_1h_input_tokens": 500,
    },
    "output_tokens": 200,
}
# Expected input, cache-read, cache-write and output tokens, and the cost at the rates in prices.toml.
CHAT_CHARGE = (120, 9880, 0, 300, "0.004616")
MESSAGES_CHARGE = (50, 8000, 2000, 200, "0.014175")


def build_chat_response(model, is_streaming):
    """Returns a Chat Completions body, or a list of server-sent events if `is_streaming`."""
    # Every response has the same id, as with some real providers.
    base = {"id": "chatcmpl-1", "created": 1790000000, "model": model}
    if not is_streaming:
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": "".join(RESPONSE_CHUNKS)},
        }
        return base | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": CHAT_USAGE,
        }
    base["object"] = "chat.completion.chunk"
    chunks = [base | {"choices": [{"index": 0, "delta": {"content": text}}]} for text in RESPONSE_CHUNKS]
    chunks.append(base | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks.append(base | {"choices": [], "usage": CHAT_USAGE})
    return [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks] + ["data: [DONE]\n\n"]


def build_messages_response(model, is_streaming):
    """Returns a Messages body, or a list of server-sent events if `is_streaming`."""
    base = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "stop_sequence": None,
    }
    if not is_streaming:
        content = [{"type": "text", "text": "".join(RESPONSE_CHUNKS)}]
        return base | {
            "content": content,
            "stop_reason": "end_turn",
            "usage": MESSAGES_USAGE,
        }
    events = [
        {
            "type": "message_start",
            "message": base | {"content": [], "usage": MESSAGES_USAGE | {"output_tokens": 1}},
        },
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": ""},
        },
        *(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": text},
            }
            for text in RESPONSE_CHUNKS
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 200},
        },
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


class MockProviderHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "FAIL" in json.dumps(request["messages"]):
            status, response = 429, {"type": "error", "error": {"type": "rate_limit_error", "message": PROMPT}}
        else:
            build_response = build_messages_response if "messages" in self.path else build_chat_response
            status, response = 200, build_response(request["model"], request.get("stream"))
        is_streaming = isinstance(response, list)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_streaming else "application/json")
        self.end_headers()
        with suppress(ConnectionError):  # A test may close the connection early.
            self.wfile.write(("".join(response) if is_streaming else json.dumps(response)).encode())

    def log_message(self, *_):
        pass
