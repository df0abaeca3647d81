-- The difference between the current requests and the billed rows: new charges, and reversals of earlier charges.
--
-- Only requests that have a row in `requests` are compared. A void or a duplicate leaves one. Pruning does not, so it
-- never causes a refund.
--
-- `is_deferred` marks the rows of a request that has an unpriced line. Its cost is unknown, so billing those rows would
-- refund it. A correction can move the timestamp by up to 24 hours, so that line may be in another day or month.
WITH
    changed AS (SELECT account, timestamp, request_id FROM requests WHERE $CHANGED),
    unpriced AS
    (
        SELECT account, request_id, toUnixTimestamp64Milli(timestamp) AS unpriced_ms
        FROM requests FINAL
        -- The scan without FINAL usually finds no key, and then FINAL reads nothing.
        WHERE $NEARBY AND $COUNTED AND $UNPRICED AND (account, timestamp, request_id) IN
        (
            SELECT account, timestamp, request_id
            FROM requests
            WHERE $NEARBY AND $UNPRICED AND (account, request_id) IN (SELECT account, request_id FROM changed)
        )
    ),
    deferred AS
    (
        SELECT account, timestamp, request_id
        FROM changed INNER JOIN unpriced USING (account, request_id)
        WHERE abs(toUnixTimestamp64Milli(timestamp) - unpriced_ms) <= 86400000
    )
SELECT * EXCEPT (sign, net, age) REPLACE (toUInt8(if(sign = 1, 0, $REVERSED)) AS gone),
    toUInt8((account, timestamp, request_id) IN deferred) AS is_deferred
FROM
(
    SELECT *, sum(sign) OVER (PARTITION BY $BILLED_FOR) AS net
    FROM
    (
        SELECT $COLUMNS, toInt8(1) AS sign, toUInt64(-1) AS age
        FROM requests FINAL
        WHERE $CURRENT AND rate_card != 0 AND (account, timestamp, request_id) IN changed

        UNION ALL

        SELECT $COLUMNS, toInt8(if(gone = 0, -1, 1)) AS sign, closing AS age
        FROM billed_rows
        WHERE $BILLED AND (account, timestamp, request_id) IN changed
    )
)
WHERE net = sign
ORDER BY age DESC
LIMIT 1 BY $BILLED_FOR
