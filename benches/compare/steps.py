"""The steps that shapes.py times: every command, route and page, ordered so that each has data to process.

A step is a command line, or `METHOD PATH [BODY]`. shapes.py substitutes each `$variable`.
"""

import re
import subprocess
from collections.abc import Iterator

from harness import REPOSITORY_ROOT, Harness

STEPS = """
generate $traffic
price $events
prices check
prices show $model --account $account
prices import $price_list
import $events
settle
report $period --group-by account
export requests $period
export spend $period --group-by account,model --interval day
export focus $period
twins $period --limit 1000
verify
reprice $period --prices $other_prices
reprice $period --prices $other_prices --apply
settle --afresh
keys create --role read --all-accounts
keys list
keys revoke key_1
credits top-up $account 1000000 USD --id command
credits adjust $account -1 USD --id refund
credits list
credits balance
holds take command --account $account --model $model --input-tokens 1000 --max-tokens 50
holds release command --account $account
backup $backup
rejects list --limit 1000
rejects replay --account $account --code missing_field
rejects dismiss --code missing_usage
statements close 2026-10 --force
statements list
statements show $statement
export statements
export requests --statement $statement
prune --before 2026-10-01
prune --before 2026-11-01 --apply
restore $backup
serve
GET /healthz
GET /readyz
GET /metrics
GET /api/v1/openapi.json
GET /api/v1/event.schema.json
GET /api/v1/models
POST /api/v1/quote {"model": "$model", "usage": {"prompt_tokens": 1000, "completion_tokens": 50}}
GET /api/v1/requests?$period_query&limit=1000
GET /api/v1/requests?$period_query&sort=cost
GET /api/v1/requests/$request
GET /api/v1/twins?$period_query&limit=1000
GET /api/v1/spend?$period_query&group_by=account
GET /api/v1/spend?$period_query&group_by=tag:team
GET /api/v1/insights?$period_query
GET /api/v1/export/requests.csv?$period_query
GET /api/v1/export/spend.csv?$period_query&group_by=account
GET /api/v1/export/focus.csv?$period_query
GET /
GET /usage?$period_query
GET /usage/activity?$period_query
GET /cache?$period_query
GET /request?id=$request
GET /exports?$period_query
GET /exports/download?$period_query
GET /models
GET /reference
POST /api/v1/keys {"role": "read", "all_accounts": true}
GET /api/v1/keys
DELETE /api/v1/keys/$key
POST /api/v1/sign-in-links {"account": "$account"}
GET /keys
POST /keys role=read&all_accounts=on
POST /keys/revoke id=key_3
POST /keys/link customer=$account
GET /sign-in
POST /sign-in key=$admin_key
POST /sign-out
POST /api/v1/credits {"id": "route", "account": "$account", "currency": "USD", "amount": "5"}
POST /credits id=form&account=$account&currency=USD&amount=5
GET /api/v1/credits
GET /api/v1/balances
POST /api/v1/holds $hold_body
holds list
GET /api/v1/holds
GET /credits
DELETE /api/v1/holds/$hold_id?account=$account
POST /credits/release account=$account&request_id=hold-2
POST /api/v1/statements/close {"month": "2026-10", "force": true}
POST /statements month=2026-11&force=on
GET /api/v1/statements
GET /api/v1/statements/$statement
GET /api/v1/statements/$statement/lines.csv
GET /api/v1/export/statements.csv
GET /statements
GET /statements/$statement
GET /api/v1/rejects?limit=1000
GET /health
POST /api/v1/rejects/replay?account=$account&code=missing_field
POST /api/v1/rejects/dismiss?code=missing_usage
POST /health action=dismiss&code=invalid_json
POST /api/v1/events $late_events
POST /api/v1/ingest/litellm $calls
POST /v1/traces $spans
POST /api/v1/reprice?$period_query&apply=true
statements unbilled
GET /api/v1/statements/unbilled
""".strip().splitlines()
# `demo` generates its own traffic, so shapes.py times it once. `ingest` needs a broker, so the `kafka` part times it.
TIMED_ELSEWHERE = ["demo", "ingest"]


def list_commands(binary: str, *parents: str) -> Iterator[str]:
    """Yields every leaf subcommand below `parents`, parsed from `--help`."""
    section = subprocess.check_output([binary, *parents, "--help"], text=True).partition("\nCommands:\n")[2]
    names = [name for name in re.findall(r"^  (\S+)", section.partition("\n\n")[0], re.MULTILINE) if name != "help"]
    if not names:
        yield " ".join(parents)
    for name in names:
        yield from list_commands(binary, *parents, name)


def list_routes(harness: Harness) -> Iterator[str]:
    """Yields `METHOD PATH` for each operation in the OpenAPI document and each route in the page router's source."""
    with harness.start_service("idle", "serve") as service:
        for path, operations in service.fetch_json("/api/v1/openapi.json")["paths"].items():
            yield from (f"{method.upper()} {path}" for method in operations)
    router_source = (REPOSITORY_ROOT / "web/src/pages/router.rs").read_text()
    for path, handlers in re.findall(r'\.route\("(.+?)",(.*)', router_source):
        yield from (f"{method.upper()} {path}" for method in re.findall(r"\b(get|post)\(", handlers))


def assert_full_coverage(harness: Harness) -> None:
    """Raises if a command or route has no step."""

    def has_step(operation: str) -> bool:
        pattern = re.sub(r"\{\w+\}", r"\\$\\w+", operation) + r"($|[ ?])"
        return any(re.match(pattern, step) for step in STEPS + TIMED_ELSEWHERE)

    operations = [*list_commands(harness.binary), *list_routes(harness)]
    if missing := [operation for operation in operations if not has_step(operation)]:
        raise AssertionError(f"steps.py has no step for: {', '.join(missing)}")
