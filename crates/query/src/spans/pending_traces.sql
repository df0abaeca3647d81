-- Ordered by trace: the latest spans of each trace that has a new span and more than one stored call.
SELECT $COLUMNS
FROM spans
WHERE stored_hour >= $FIRST_HOUR AND trace IN
(
    SELECT trace
    FROM spans
    WHERE stored_hour >= $FIRST_HOUR AND trace IN (SELECT trace FROM spans WHERE $NEW) AND is_stored
    GROUP BY trace
    HAVING min(id) != max(id)
)
ORDER BY trace, $INSERT_ORDER DESC
LIMIT $MAX_SPANS BY trace, if(is_bound, account, 0)
