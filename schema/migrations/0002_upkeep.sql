-- Everything here can be worked out again from `requests`.

-- Sums of `requests FINAL`. A generation is one hour or one day of one build, and never changes.
CREATE TABLE IF NOT EXISTS rollups
(
    level UInt8 COMMENT '0 quarter hours; 1 quarter hours of all accounts and keys together; 2 days',
    generation UInt64,
    start DateTime('UTC'),
    account LowCardinality(String),
    key_id LowCardinality(String),
    model LowCardinality(String),
    provider LowCardinality(String),
    currency LowCardinality(String),
    estimated UInt8,
    unpriced UInt8,
    requests UInt64,
    lines UInt64,
    input_tokens UInt64,
    cache_read_tokens UInt64,
    cache_write_tokens UInt64,
    cache_write_long_tokens UInt64,
    output_tokens UInt64,
    reasoning_tokens UInt64,
    cost Decimal(38, 18),
    saved Decimal(38, 18),
    top_cost Decimal(38, 18) COMMENT 'Of the dearest line'
)
ENGINE = MergeTree
PARTITION BY toDate(start)
ORDER BY (level, account, start)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, index_granularity = 2048,
    min_bytes_for_wide_part = 67108864;

-- Which generations stand for a day of `requests` as it was at a stamp. The newest for a day counts.
CREATE TABLE IF NOT EXISTS rollup_manifests
(
    day UInt16,
    build UInt64,
    lineage UInt64,
    last_block UInt64,
    hours Array(UInt64) COMMENT '24 generations; 0 where raw rows must be read',
    whole_day UInt64
)
ENGINE = MergeTree
ORDER BY (day, build)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The stamp up to which a day's rows have been checked for twins.
CREATE TABLE IF NOT EXISTS sweep_marks
(
    day UInt16,
    lineage UInt64,
    last_block UInt64
)
ENGINE = ReplacingMergeTree(last_block)
ORDER BY (day, lineage)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
