-- The outlines of recent OpenTelemetry spans, by which a wrapper is found when its trace comes in several exports.
-- Ids and names are xxh3 hashes, and 0 stands for none.
CREATE TABLE IF NOT EXISTS spans
(
    stored_hour UInt32 DEFAULT intDiv(toUInt32(now()), 3600),
    trace UInt64,
    id UInt64,
    parent UInt64,
    is_actor Bool,
    is_embedding Bool,
    is_call Bool,
    is_billable Bool,
    is_stored Bool,
    is_bound Bool,
    is_new Bool EPHEMERAL true,
    response UInt64,
    input_tokens UInt64,
    output_tokens UInt64,
    account UInt64,
    timestamp_ms Int64,
    request UInt64
)
ENGINE = MergeTree
PARTITION BY stored_hour
ORDER BY trace
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    enable_block_number_column = 1, index_granularity = 1024, min_bytes_for_wide_part = 134217728;

-- The block of `spans` up to which wrappers are settled.
CREATE TABLE IF NOT EXISTS span_marks
(
    one UInt8,
    last_block UInt64
)
ENGINE = ReplacingMergeTree(last_block)
ORDER BY one
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
