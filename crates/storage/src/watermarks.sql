SELECT
    toUInt16(toDate(partition)) AS day_number,
    cityHash64(
        assumeNotNull((SELECT toString(uuid) FROM system.tables WHERE database = currentDatabase() AND name = 'requests')),
        min(min_block_number),
        maxIf(data_version, data_version != min_block_number)
    ) AS lineage,
    toUInt64(max(max_block_number)) AS last_block,
    sum(parts.rows) AS row_count,
    toInt64(max(max_time)) * 1000 + 999 AS latest_ms
FROM system.parts AS parts
WHERE database = currentDatabase() AND table = 'requests' AND active
GROUP BY day_number
ORDER BY day_number
