-- The pruned rows of closed months whose rank `billed_rows` may not show: voids, lost twins and corrections.
CREATE TABLE IF NOT EXISTS pruned_rows
ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(timestamp)
ORDER BY (timestamp, account, request_id, line)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1
EMPTY AS SELECT * EXCEPT (id_hash) FROM requests;

-- The sweep brings back the pruned rows of what it meets, so it must meet what has already come for those days.
ALTER TABLE sweep_marks DELETE WHERE day * 86400000 < (SELECT max(before_ms) + 86400000 FROM pruned_spend)
SETTINGS mutations_sync = 1;

ALTER TABLE closings
    ADD COLUMN IF NOT EXISTS pruned_before_ms Int64 COMMENT 'What it bills from before this is not in `pruned_spend`';

-- Each closing stays a part of its own, whose block number tells which of two rivals was stored first.
ALTER TABLE closings MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 0;
