-- Migration 11 reads this table, and must be complete before it is dropped.
DROP TABLE IF EXISTS pruned_rows SETTINGS max_table_size_to_drop = 0;
