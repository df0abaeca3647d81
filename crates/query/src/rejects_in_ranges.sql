-- The rejects that hold an event whose timestamp could be in one of the given `(start_ms, end_ms)` ranges.
--
-- A timestamp with no UTC offset may be a local time or a date, so it is widened by 36 hours in each direction. If it is
-- missing, unparsable or outside the accepted range, the event could be of any time up to a day after it was received.
WITH
    upper(replaceAll(JSONExtractRaw(event, 'timestamp'), '"', '')) AS timestamp_text,
    toFloat64OrNull(timestamp_text) AS unix_time,
    match(timestamp_text, '^[0-9]{4}-[0-9]{2}-[0-9]{2}') AS is_iso_date,
    ifNull(
        if(
            is_iso_date,
            toFloat64(toUnixTimestamp64Milli(parseDateTime64BestEffortOrNull(timestamp_text, 3, 'UTC'))),
            if(unix_time < 1e11, unix_time * 1000, unix_time)
        ),
        0
    ) AS event_ms,
    if(is_iso_date AND NOT match(timestamp_text, ':[0-9.]+(Z|[+-][0-9:]+)$'), 36 * 3600000, 0) AS margin_ms,
    toFloat64(toUnixTimestamp64Milli(received_at) + 86400000) AS max_accepted_ms,
    (event_ms >= $EARLIEST_EVENT_MS AND event_ms <= max_accepted_ms) AS has_timestamp,
    if(has_timestamp, event_ms - margin_ms, 0) AS earliest_ms,
    if(has_timestamp, event_ms + margin_ms, max_accepted_ms) AS latest_ms
SELECT *
FROM rejects FINAL
WHERE $CONDITION AND code != 'timestamp_pruned'
    -- Not JSONHas, which is false for every key of a document that has a number too large to parse.
    AND match(event, '"(request_id|model|usage|response|estimate)":')
    AND arrayExists(bounds -> bounds.1 < bounds.2 AND earliest_ms < bounds.2 AND latest_ms >= bounds.1, [$RANGES])
