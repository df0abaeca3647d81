-- One row for each line of a request. Writing a row again changes nothing: FINAL keeps the highest version.
CREATE TABLE IF NOT EXISTS requests
(
    account LowCardinality(String),
    timestamp DateTime64(3, 'UTC') CODEC(Delta, LZ4),
    request_id String,
    line UInt8 COMMENT '0 is the main model; further lines are models that ran inside the request',
    id_hash UInt64 COMMENT 'xxh3 of request_id' CODEC(NONE),

    rank UInt64 EPHEMERAL 0 COMMENT 'revision, standing and output tokens',
    version UInt128
        DEFAULT bitShiftLeft(toUInt128(rank), 64)
            + bitShiftLeft(toUInt64(0xFFFFFFFFFFF - toUnixTimestamp64Milli(now64(3))), 20)
        COMMENT 'High bits first: rank (64), inverted time of storing (44), tombstone (1), pricing generation (19)',
    gone UInt8 COMMENT '0 counted, 1 void, 2 superseded',
    standing UInt8 COMMENT '0 reported, 1 estimated, 2 failed',

    model LowCardinality(String) COMMENT 'The catalog id where there is one',
    model_sent LowCardinality(String),
    input_tokens UInt32,
    cache_read_tokens UInt32,
    cache_write_tokens UInt32,
    cache_write_long_tokens UInt32,
    output_tokens UInt32,
    reasoning_tokens UInt32,
    audio_input_tokens UInt32,
    audio_cache_read_tokens UInt32,
    audio_output_tokens UInt32,
    web_searches UInt32,

    rate_card UInt64 COMMENT '0 where the model has no price',
    currency LowCardinality(String),
    cost Decimal(38, 18),
    saved Decimal(38, 18),
    provider_cost Decimal(38, 18) COMMENT 'In USD; present where has_provider_cost is 1',
    has_provider_cost UInt8,

    provider LowCardinality(String),
    service_tier LowCardinality(String),
    plan String COMMENT 'As sent',
    cache_mode UInt8 COMMENT '0 automatic, 1 explicit',
    key_id LowCardinality(String),
    user String,
    session String,
    endpoint LowCardinality(String),
    status UInt16,
    latency_ms UInt32,
    tags Map(String, String),
    flags UInt32,
    raw_usage String COMMENT 'Only where something in it was odd',

    INDEX by_id id_hash TYPE bloom_filter(0.005) GRANULARITY 4
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toDate(timestamp)
PRIMARY KEY (toStartOfHour(timestamp), account, timestamp)
ORDER BY (toStartOfHour(timestamp), account, timestamp, request_id, line)
SETTINGS
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    -- Upkeep finds what is new by block number, also after merges.
    enable_block_number_column = 1,
    index_granularity = 4096,
    -- A fresh part is one file to sync, not a hundred.
    min_bytes_for_wide_part = 134217728;

-- The prices that a row was charged at. A card is named by a hash of its content and never changes.
CREATE TABLE IF NOT EXISTS rate_cards
(
    id UInt64,
    card String
)
ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Events that were refused, once for each origin. A row with `resolved` outranks any later copy of the same reject.
CREATE TABLE IF NOT EXISTS rejects
(
    origin String,
    hash UInt64,
    received_at DateTime64(3, 'UTC') DEFAULT now64(3),
    resolved UInt8,
    code LowCardinality(String),
    message String,
    length UInt64,
    event String COMMENT 'The fields of the event, with no prompt or completion text; empty where it was no JSON',
    sender_account String,
    sender_is_fixed UInt8
)
ENGINE = ReplacingMergeTree(resolved)
ORDER BY (origin, hash)
TTL toDateTime(received_at) + INTERVAL 90 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Access keys, browser sessions and sign-in links, by the SHA-256 of their secret.
CREATE TABLE IF NOT EXISTS keys
(
    id String,
    hash String,
    kind LowCardinality(String) COMMENT 'key, session or link',
    parent String COMMENT 'The hash of the key that a session or link stands on',
    name String,
    role LowCardinality(String),
    account String COMMENT 'Empty for all accounts',
    created_ms Int64,
    expires_ms Int64 COMMENT '0 for never',
    revoked_ms Int64 COMMENT '0 for not revoked'
)
ENGINE = ReplacingMergeTree(revoked_ms)
ORDER BY hash
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- How far the Kafka workers have come, for processes that do not talk to Kafka.
CREATE TABLE IF NOT EXISTS kafka_progress
(
    consumer_group String,
    topic String,
    partition Int32,
    lag UInt64,
    consumed_until_ms Int64,
    reported_at DateTime64(3, 'UTC') DEFAULT now64(3)
)
ENGINE = ReplacingMergeTree(reported_at)
ORDER BY (consumer_group, topic, partition)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
