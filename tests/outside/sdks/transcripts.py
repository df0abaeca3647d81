"""Writes seeded random transcripts in the file layouts of Claude Code and Codex."""

import json
import os
import uuid
from datetime import timedelta


class TranscriptWriter:
    """Holds the random generator and the simulated clock that both log formats use."""

    def __init__(self, random, start):
        self.random, self.now = random, start

    def generate_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def advance_clock(self, seconds):
        """Returns the new time in RFC 3339 format."""
        self.now += timedelta(seconds=seconds)
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def generate_text(self):
        return 'a private line of code, with "usage" and "token_count" in it\n' * self.random.randint(1, 60)

    def write_json_lines(self, path, lines):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
        os.utime(path, (self.now.timestamp(),) * 2)


class ClaudeCodeWriter(TranscriptWriter):
    """Writes Claude Code session logs."""

    def generate_turns(self, count, model, **common):
        lines, cache_read_tokens = [], 0
        common = {
            "isSidechain": False,
            "cwd": "/home/dev/shop",
            "version": "2.1.0",
        } | common
        for _ in range(count):
            user = {
                "type": "user",
                "message": {"role": "user", "content": self.generate_text()},
                "timestamp": self.advance_clock(20),
            }
            lines.append(common | user | {"uuid": self.generate_id()})
            cache_write_tokens, output = (
                self.random.randint(200, 4000),
                self.random.randint(20, 900),
            )
            usage = {
                "input_tokens": self.random.randint(1, 9),
                "cache_creation_input_tokens": cache_write_tokens,
                "cache_read_input_tokens": cache_read_tokens,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": 0,
                    "ephemeral_1h_input_tokens": cache_write_tokens,
                },
            }
            cache_read_tokens += cache_write_tokens
            message = {
                "id": f"msg_{self.generate_id()}",
                "role": "assistant",
                "model": model,
            }
            response = common | {
                "type": "assistant",
                "requestId": f"req_{self.generate_id()}",
            }
            # One line per content block. Only the last_usage has the final output token count.
            for partial_output_tokens in [8] * self.random.randint(0, 3) + [output]:
                block = {
                    "content": [{"type": "text", "text": self.generate_text()}],
                    "usage": usage | {"output_tokens": partial_output_tokens},
                }
                lines.append(
                    response
                    | {
                        "message": message | block,
                        "timestamp": self.advance_clock(1),
                        "uuid": self.generate_id(),
                    }
                )
        return lines

    def write_transcripts(self, home, turn_count):
        """Writes a session, its subagent and its resumed copy: three conversations of `turn_count` requests each."""
        project = home / "projects" / "-home-dev-shop"
        resumed_id, first_id = sorted([self.generate_id(), self.generate_id()])
        lines = self.generate_turns(turn_count, "claude-sonnet-4-5", sessionId=first_id)
        summary = {
            "type": "summary",
            "summary": "Private title",
            "leafUuid": self.generate_id(),
        }
        self.write_json_lines(project / f"{first_id}.jsonl", [summary, *lines])
        subagent = self.generate_turns(
            turn_count, "claude-haiku-4-5", sessionId=first_id, agentId="a1", isSidechain=True
        )
        self.write_json_lines(project / first_id / "subagents" / "agent-a1.jsonl", subagent)
        self.write_json_lines(
            project / first_id / "subagents" / "agent-a1.meta.json",
            [{"agentType": "Explore"}],
        )
        copied = [line | {"sessionId": resumed_id} for line in lines]
        self.write_json_lines(
            project / f"{resumed_id}.jsonl",
            copied + self.generate_turns(turn_count, "claude-sonnet-4-5", sessionId=resumed_id),
        )


class CodexWriter(TranscriptWriter):
    """Writes Codex rollout files."""

    def build_line(self, kind, payload, seconds=0.001):
        return {"timestamp": self.advance_clock(seconds), "type": kind, "payload": payload}

    def generate_turns(self, count, model, total_usage):
        lines = [self.build_line("turn_context", {"cwd": "/home/dev/shop", "model": model}, 5)]
        prompt_tokens = 0
        for _ in range(count):
            cache_read_tokens, prompt_tokens = (
                prompt_tokens // 128 * 128,
                prompt_tokens + self.random.randint(200, 4000),
            )
            output = self.random.randint(20, 900)
            last_usage = {
                "input_tokens": prompt_tokens,
                "cached_input_tokens": cache_read_tokens,
                "output_tokens": output,
                "reasoning_output_tokens": output // 2,
                "total_tokens": prompt_tokens + output,
            }
            total_usage |= {name: total_usage.get(name, 0) + tokens for name, tokens in last_usage.items()}
            lines.append(
                self.build_line(
                    "response_item",
                    {"type": "function_call_output", "output": self.generate_text()},
                    9,
                )
            )
            tokens = {
                "type": "token_count",
                "info": {"total_token_usage": dict(total_usage), "last_token_usage": last_usage},
            }
            # Codex repeats the token count whenever the rate limits change.
            lines += [self.build_line("event_msg", tokens, 2) for _ in range(self.random.randint(1, 2))]
        return lines

    def write_rollout(self, home, meta, build_lines):
        name = f"sessions/{self.now:%Y/%m/%d}/rollout-{self.now:%Y-%m-%dT%H-%M-%S}-{meta['id']}.jsonl"
        lines = [
            self.build_line(
                "session_meta",
                meta | {"cwd": "/home/dev/shop", "model_provider": "openai"},
                60,
            )
        ]
        lines += build_lines()
        self.write_json_lines(home / name, lines)
        return lines

    def write_transcripts(self, home, turn_count):
        """Writes a thread and a fork that replays it with new timestamps. Each has `turn_count` new requests."""
        parent, total_usage = self.generate_id(), {}
        lines = self.write_rollout(home, {"id": parent}, lambda: self.generate_turns(turn_count, "gpt-5", total_usage))

        def replay_and_continue():
            replayed = [self.build_line(line["type"], line["payload"]) for line in lines]
            return replayed + self.generate_turns(turn_count, "gpt-5-codex", total_usage)

        self.write_rollout(home, {"id": self.generate_id(), "forked_from_id": parent}, replay_and_continue)
