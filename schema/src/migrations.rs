//! The numbered migrations that define the tables.

/// In order. A released migration is never edited. Statements end with a semicolon at the end of a line.
pub const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_requests.sql"),
    include_str!("../migrations/0002_upkeep.sql"),
    include_str!("../migrations/0003_finance.sql"),
    include_str!("../migrations/0004_next_costs.sql"),
    include_str!("../migrations/0005_settings.sql"),
    include_str!("../migrations/0006_lifetimes.sql"),
    include_str!("../migrations/0007_offsets.sql"),
    include_str!("../migrations/0008_pruning.sql"),
    include_str!("../migrations/0009_spans.sql"),
    include_str!("../migrations/0010_operations.sql"),
    include_str!("../migrations/0011_retention_watermark.sql"),
    include_str!("../migrations/0012_drop_pruned_rows.sql"),
];
