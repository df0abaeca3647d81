-- A NULL meant that the checkpoint put no upper bound on the group's offset. The maximum Int64 means the same.
ALTER TABLE kafka_progress UPDATE next_offset = 9223372036854775807 WHERE next_offset IS NULL SETTINGS mutations_sync = 1;

ALTER TABLE kafka_progress
    MODIFY COLUMN next_offset Int64 DEFAULT 9223372036854775807 COMMENT 'Upper bound on the offset to resume from';

-- A topic that is deleted and created again has a new id, and may have fewer partitions.
ALTER TABLE kafka_progress
    ADD COLUMN IF NOT EXISTS topic_id String COMMENT 'In hexadecimal; empty if unknown',
    ADD COLUMN IF NOT EXISTS partition_count Int32 DEFAULT 2147483647 COMMENT 'Of the topic at reported_at';

-- A wrapper span and its child may disagree on whether input_tokens includes these.
ALTER TABLE spans
    ADD COLUMN IF NOT EXISTS cache_read_tokens UInt32,
    ADD COLUMN IF NOT EXISTS cache_write_tokens UInt32;

-- Of two rows with the same `resolved`, the one inserted last is kept. A dismissal and its undo rely on that order.
ALTER TABLE rejects
    ADD COLUMN IF NOT EXISTS dismissal_id String COMMENT 'Empty unless the reject is dismissed',
    ADD COLUMN IF NOT EXISTS dismissed_at DateTime64(3, 'UTC'),
    ADD COLUMN IF NOT EXISTS reopened UInt8 COMMENT '1 after an undo: the reject is unresolved, whatever `resolved` is';

ALTER TABLE rejects MODIFY TTL toDateTime(greatest(received_at, dismissed_at)) + INTERVAL 90 DAY
    DELETE WHERE (resolved = 1 AND reopened = 0) OR dismissal_id != '' OR event = '' OR code = 'timestamp_pruned';

-- Rows of `catalogs`, copied before a newer row with the same id replaces them. The two tables together are the history.
CREATE TABLE IF NOT EXISTS catalog_history
(
    id UInt64,
    by_service Bool,
    name String,
    since DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree
ORDER BY (since, id, by_service)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A store that was priced from a file of which it has no copy gets a catalog with no models, so that it never falls back
-- to the bundled list prices. The next file that any process is given replaces it.
INSERT INTO catalogs (id, by_service, name, text)
WITH '# No models: this store has no copy of the catalog file that priced it.' AS empty_catalog
SELECT xxh3(empty_catalog), false, 'an empty catalog', empty_catalog
FROM system.one
WHERE (SELECT count() FROM catalogs WHERE id != 0) = 0
    AND (SELECT count() FROM rate_cards WHERE JSONExtractString(card, 'source') = 'file' OR JSONHas(card, 'plan')) > 0;

-- Suspending or resuming a key inserts a row with revoked_ms = 0. The newest such row wins, and a revocation outranks all.
ALTER TABLE keys ADD COLUMN IF NOT EXISTS suspended Bool DEFAULT false;
