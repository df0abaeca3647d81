-- A store that was rolled back to a snapshot knows less than its consumer group does.
ALTER TABLE kafka_progress
    ADD COLUMN IF NOT EXISTS next_offset Nullable(Int64) COMMENT 'Every message before it is in this store';
