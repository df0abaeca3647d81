-- Ingest rejects events from before the highest watermark. `prune` writes it before it sums or deletes any request.
CREATE TABLE IF NOT EXISTS retention_watermarks
(
    before_ms Int64
)
ENGINE = ReplacingMergeTree
ORDER BY before_ms
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

INSERT INTO retention_watermarks SELECT DISTINCT before_ms FROM pruned_spend;

-- The requests of the last pruned day. An event dated up to 24 hours later is a duplicate of such a request.
CREATE TABLE IF NOT EXISTS pruned_ids
(
    timestamp DateTime64(3, 'UTC'),
    account String,
    request_id String
)
ENGINE = ReplacingMergeTree
ORDER BY (timestamp, account, request_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

INSERT INTO pruned_ids
WITH fromUnixTimestamp64Milli(assumeNotNull((SELECT max(before_ms) FROM pruned_spend)), 'UTC') AS watermark
SELECT DISTINCT timestamp, account, request_id
FROM
(
    SELECT timestamp, account, request_id FROM billed_rows
    WHERE timestamp >= watermark - INTERVAL 24 HOUR AND timestamp < watermark
    UNION ALL
    SELECT timestamp, account, request_id FROM pruned_rows
    WHERE timestamp >= watermark - INTERVAL 24 HOUR AND timestamp < watermark AND gone <= 1
)
WHERE (account, request_id) NOT IN
(
    SELECT account, request_id FROM requests FINAL
    WHERE timestamp >= watermark AND timestamp < watermark + INTERVAL 24 HOUR AND gone <= 1
);

-- Schema 9 accepted events for pruned days. For each such request, restore the best known row of each pruned line, so
-- that a resend stays a resend. Of a line's billed rows the last one is current, and a reversal is restored as superseded.
INSERT INTO requests
(
    account, timestamp, request_id, line, version, gone, standing, model, model_sent, input_tokens,
    cache_read_tokens, cache_write_tokens, cache_write_long_tokens, output_tokens, reasoning_tokens,
    audio_input_tokens, audio_cache_read_tokens, audio_output_tokens, web_searches, rate_card, currency, cost,
    saved, provider_cost, has_provider_cost, provider, service_tier, plan, cache_mode, key_id, user, session,
    endpoint, status, latency_ms, tags, flags, raw_usage, id_hash
)
WITH
    fromUnixTimestamp64Milli(assumeNotNull((SELECT max(before_ms) FROM pruned_spend)), 'UTC') AS watermark,
    late_requests AS (SELECT account, request_id FROM requests WHERE timestamp < watermark),
    published AS
    (
        SELECT id FROM closings
        ORDER BY bitShiftRight(id, 32), _block_number, stored_at, id LIMIT 1 BY bitShiftRight(id, 32)
    )
SELECT * EXCEPT (is_stored), xxh3(request_id)
FROM
(
    SELECT *
    FROM
    (
        SELECT * EXCEPT (closing, is_reversal)
            REPLACE (bitOr(version, toUInt128(is_reversal * 524288)) AS version, toUInt8(is_reversal * 2) AS gone),
            false AS is_stored
        FROM
        (
            SELECT *, gone != 0 AS is_reversal
            FROM billed_rows
            WHERE timestamp < watermark AND closing IN published AND (account, request_id) IN late_requests
            ORDER BY closing DESC, is_reversal
            LIMIT 1 BY account, timestamp, request_id, line
        )
        UNION ALL
        SELECT *, false FROM pruned_rows WHERE timestamp < watermark AND (account, request_id) IN late_requests
        UNION ALL
        SELECT * EXCEPT (id_hash), true FROM requests WHERE timestamp < watermark
    )
    ORDER BY version DESC, is_stored DESC
    LIMIT 1 BY account, timestamp, request_id, line
)
WHERE NOT is_stored;

-- Schema 9 computed the effect of those events on balances at each read. Store it once, as a pruning at `before_ms` 1.
INSERT INTO pruned_spend
WITH
    fromUnixTimestamp64Milli(assumeNotNull((SELECT max(before_ms) FROM pruned_spend)), 'UTC') AS watermark,
    (
        SELECT groupArray((id, from_ms, to_ms, pruned_before_ms))
        FROM
        (
            SELECT * FROM closings
            ORDER BY bitShiftRight(id, 32), _block_number, stored_at, id LIMIT 1 BY bitShiftRight(id, 32)
        )
    ) AS months,
    late_rows AS
    (
        SELECT account, request_id, timestamp, line, (bitShiftRight(version, 20), -toUnixTimestamp64Milli(timestamp)) AS priority
        FROM requests FINAL
        WHERE timestamp < watermark + INTERVAL 24 HOUR
            AND id_hash IN (SELECT id_hash FROM requests WHERE timestamp < watermark)
    ),
    -- `in_balance` and `in_statements` are the amounts that a row adds to a live balance and to the statements' totals.
    -- For a request that is stored again, its current charge replaces what was billed.
    changes AS
    (
        SELECT
            account,
            currency,
            toUnixTimestamp64Milli(timestamp) AS ms,
            if(gone = 0, cost, -cost) * (was_billed_after_pruning - is_stored) AS in_balance,
            if(gone = 0, cost, -cost) * (1 - is_stored) AS in_statements
        FROM
        (
            SELECT
                *,
                arrayExists(month -> month.1 = closing AND toUnixTimestamp64Milli(timestamp) < month.4, months)
                    AS was_billed_after_pruning,
                (account, timestamp, request_id) IN (SELECT account, timestamp, request_id FROM late_rows) AS is_stored
            FROM billed_rows
            WHERE timestamp < watermark AND arrayExists(month -> month.1 = closing, months)
        )

        UNION ALL

        SELECT account, currency, toUnixTimestamp64Milli(timestamp), cost, cost
        FROM requests FINAL
        WHERE timestamp < watermark AND gone = 0 AND (account, request_id, timestamp, line) NOT IN
        (
            SELECT account, request_id, loser.timestamp, loser.line
            FROM late_rows AS loser INNER JOIN late_rows AS winner USING (account, request_id)
            WHERE abs(dateDiff('millisecond', loser.timestamp, winner.timestamp)) <= 86400000
                AND winner.priority > loser.priority
        )
    )
SELECT 1, account, currency, sum(cost_change), -least(sum(unclosed_cost), sum(billed_again)) * (sum(unclosed_cost) > 0)
FROM
(
    -- A balance changed only in days that were closed before they were pruned. What was billed for the other pruned days
    -- counted as a resend, up to the unclosed sum.
    SELECT
        CAST(account, 'String') AS account,
        CAST(currency, 'String') AS currency,
        in_balance * arrayExists(month -> ms >= greatest(month.2, month.4) AND ms < month.3, months) AS cost_change,
        in_statements * arrayExists(month -> ms >= month.2 AND ms < least(month.3, month.4), months) AS billed_again,
        toDecimal128(0, 18) AS unclosed_cost
    FROM changes

    UNION ALL

    SELECT account, currency, toDecimal128(0, 18), toDecimal128(0, 18), unclosed FROM pruned_spend FINAL WHERE before_ms > 1
)
WHERE currency != ''
GROUP BY account, currency
HAVING sum(cost_change) != 0 OR sum(billed_again) != 0;
