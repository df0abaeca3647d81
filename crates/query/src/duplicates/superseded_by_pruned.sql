-- The rows of the first retained day that repeat a request of the last pruned day, which can no longer change.
SELECT account, timestamp, request_id, line, latest_version AS version
FROM
(
    SELECT CAST(account, 'String') AS account, timestamp, request_id, line, max(version) AS latest_version
    FROM requests
    WHERE $FIRST_DAY AND id_hash IN (SELECT id_hash FROM requests WHERE $NEW_ROWS)
    GROUP BY account, timestamp, request_id, line
    HAVING argMax(gone, version) = 0
) AS retained
INNER JOIN
(
    SELECT account, request_id, max(timestamp) AS pruned_timestamp
    FROM pruned_ids
    WHERE xxh3(request_id) IN (SELECT id_hash FROM requests WHERE $FIRST_DAY AND $NEW_ROWS)
    GROUP BY account, request_id
) AS pruned USING (account, request_id)
WHERE timestamp <= pruned_timestamp + INTERVAL 24 HOUR
