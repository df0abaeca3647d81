-- Each line of a request as it was billed. Here `gone` is 0 for a charge, and 3 for the reversal of an earlier one.
-- Rows count only once their closing is in `closings`.
CREATE TABLE IF NOT EXISTS billed_rows
ENGINE = MergeTree
PARTITION BY (closing, toDate(timestamp))
ORDER BY (account, timestamp)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    min_bytes_for_wide_part = 134217728
EMPTY AS SELECT toUInt64(0) AS closing, * EXCEPT (id_hash) FROM requests;

-- What each account was told, as JSON that never changes.
CREATE TABLE IF NOT EXISTS statements
(
    closing UInt64,
    id String,
    account String,
    summary String,
    lines String,
    credits String
)
ENGINE = MergeTree
PARTITION BY closing
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, index_granularity = 256;

-- The days of `requests` as a closing found them. Without these, every request is compared with what was billed.
CREATE TABLE IF NOT EXISTS closing_stamps
(
    closing UInt64,
    day UInt16,
    lineage UInt64,
    last_block UInt64
)
ENGINE = MergeTree
ORDER BY (closing, day)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The months that are closed. A row here is written last, and publishes everything above.
CREATE TABLE IF NOT EXISTS closings
(
    id UInt64 COMMENT 'The high half counts the closings; the low half tells attempts apart',
    month String,
    from_ms Int64,
    to_ms Int64,
    tz String,
    overridden Array(String) COMMENT 'What stood in the way of a closing that was forced',
    stored_at DateTime64(6, 'UTC') DEFAULT now64(6)
)
ENGINE = MergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Top-ups and manual adjustments.
CREATE TABLE IF NOT EXISTS credits
(
    id String,
    account String,
    currency String,
    is_adjustment Bool,
    amount Decimal(38, 18),
    note String,
    timestamp_ms Int64
)
ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The spend that each pruning deleted, which balances go on counting.
CREATE TABLE IF NOT EXISTS pruned_spend
(
    before_ms Int64,
    account String,
    currency String COMMENT 'Empty in the row that only marks the pruning',
    cost Decimal(38, 18),
    unclosed Decimal(38, 18) COMMENT 'The part of `cost` in months that were not closed'
)
ENGINE = ReplacingMergeTree
ORDER BY (before_ms, account, currency)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Money set aside for requests under way. A hold is written when it is taken, and again when it ends.
CREATE TABLE IF NOT EXISTS holds
(
    created_us Int64,
    account String,
    request_id String,
    model String,
    input_tokens UInt32,
    max_tokens UInt32,
    currency String,
    amount Decimal(38, 18),
    expires_ms Int64,
    state UInt8 COMMENT '0 open, 1 settled, 2 expired, 3 released, 4 released by a process that does not admit',
    oldest_open_us Int64 COMMENT 'Every hold from before this had ended when this one was taken'
)
ENGINE = ReplacingMergeTree(state)
ORDER BY (created_us, account, request_id)
TTL toDateTime(intDiv(created_us, 1000000)) + INTERVAL 30 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    min_bytes_for_wide_part = 134217728;
