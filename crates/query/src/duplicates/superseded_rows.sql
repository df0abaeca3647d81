-- The rows that still count although another row of their request, within 24 hours, has a higher rank.
--
-- The rank excludes the tombstone bit and the pricing generation, and rows that no longer count compete too. So the
-- result does not depend on what deduplication or repricing has written. An additional line has its event's rank, and is
-- superseded with it. Only the best row of a UTC day can win, which keeps the work linear when a sender reuses one id.
SELECT account, fromUnixTimestamp64Milli(loser.ms, 'UTC') AS timestamp, request_id, loser.line AS line, loser.version AS version
FROM
(
    SELECT
        account,
        request_id,
        arrayFlatten(groupArray(day_rows)) AS all_rows,
        arrayFilter(
            best -> NOT arrayExists(other -> abs(other.ms + best.2) <= 86400000 AND other.priority > best, all_rows),
            groupArray(day_best)
        ) AS winners
    FROM
    (
        SELECT
            account,
            request_id,
            max(priority) AS day_best,
            groupArray(CAST(
                (ms, line, latest_version, state, priority),
                'Tuple(ms Int64, line UInt8, version UInt128, gone UInt8, priority Tuple(UInt128, Int64))'
            )) AS day_rows
        FROM
        (
            SELECT
                account,
                request_id,
                toUnixTimestamp64Milli(timestamp) AS ms,
                line,
                max(version) AS latest_version,
                argMax(gone, version) AS state,
                (bitShiftRight(latest_version, 20), -ms) AS priority
            FROM requests
            WHERE $SEARCH_RANGE AND id_hash IN
            (
                SELECT id_hash
                FROM requests
                WHERE $SEARCH_RANGE AND id_hash IN (SELECT id_hash FROM requests WHERE $NEW_ROWS)
                GROUP BY id_hash
                HAVING min(timestamp) != max(timestamp) OR max(line) > 0
                -- With this many hashes the bloom filter excludes no granule, and evaluating it costs more than the scan.
                SETTINGS use_skip_indexes = 0, use_index_for_in_with_subqueries = 0
            )
            GROUP BY account, request_id, ms, line
        )
        GROUP BY account, request_id, intDiv(ms, 86400000)
    )
    GROUP BY account, request_id
)
ARRAY JOIN arrayFilter(row -> row.gone = 0 AND NOT has(winners, row.priority), all_rows) AS loser
