"""Checks that meterbook and ccusage compute the same token counts from coding agents' logs."""

import json
import os
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from transcripts import ClaudeCodeWriter, CodexWriter

TURN_COUNT = 40
# Maps meterbook's token field names to ccusage's.
TOKEN_FIELDS = {
    "input": "inputTokens",
    "cache_read": "cacheReadTokens",
    "cache_write": "cacheCreationTokens",
    "output": "outputTokens",
}


@pytest.mark.parametrize(
    ("agent", "writer_class", "home_variable", "log_directory", "session_count"),
    [
        ("claude", ClaudeCodeWriter, "CLAUDE_CONFIG_DIR", "projects", 3),
        ("codex", CodexWriter, "CODEX_HOME", "sessions", 2),
    ],
)
def test_imported_logs_match_ccusage_daily_token_counts(
    agent, writer_class, home_variable, log_directory, session_count, meterbook, account, tmp_path
):
    # The start time is fixed so that no response spans midnight, which the two tools would assign to different days.
    before_midnight = datetime.now(UTC).replace(hour=23, minute=55, second=0, microsecond=0) - timedelta(days=3)
    writer_class(Random(1), before_midnight).write_transcripts(tmp_path, TURN_COUNT)
    for _ in range(2):
        meterbook.import_files(account, tmp_path / log_directory)

    command = [
        os.environ["CCUSAGE"],
        agent,
        "daily",
        "--json",
        "--offline",
        "--timezone",
        "UTC",
    ]
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        home_variable: str(tmp_path),
    }
    report = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    expected = {
        day["date"]: {name: day[ccusage_name] for name, ccusage_name in TOKEN_FIELDS.items()} for day in report["daily"]
    }
    days = meterbook.fetch_json("/api/v1/spend", account=account, interval="day", group_by="account")["data"]
    actual = {}
    for day in days:  # Priced and unpriced requests are returned in separate rows.
        actual.setdefault(day["period"][:10], Counter()).update({name: day["tokens"][name] for name in TOKEN_FIELDS})
    assert len(expected) == 2
    assert {day: dict(tokens) for day, tokens in actual.items()} == expected

    requests = meterbook.list_requests(account)
    assert list(Counter(request["session"] for request in requests).values()) == [TURN_COUNT] * session_count
    assert "private" not in json.dumps(requests).lower()
