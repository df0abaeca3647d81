//! Renders the engine's server configuration from the template `config.xml`.

use std::path::Path;

use crate::data_directory::DataDirectory;
use crate::endpoint::SECRET_HEADER;

const MAX_CACHE_BYTES: u64 = 256 << 20;

/// MergeTree refuses to load a table unless the merge pool has at least 25 task slots.
const MERGE_TASK_SLOTS: usize = 32;

pub(crate) fn render_server_config(directory: &DataDirectory, secret: &str, max_memory_bytes: Option<u64>) -> String {
    let merge_thread_count = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, 16);
    let cache_bytes = max_memory_bytes.map_or(MAX_CACHE_BYTES, |bytes| (bytes / 16).min(MAX_CACHE_BYTES));
    format!(
        include_str!("config.xml"),
        secret_header = SECRET_HEADER,
        secret = secret,
        backups_path = escape_xml(&directory.backups_path()),
        log_path = escape_xml(&directory.log_path()),
        max_memory_bytes = max_memory_bytes.unwrap_or(0),
        max_memory_ratio = if max_memory_bytes.is_some() { "0.9" } else { "0.5" },
        cache_bytes = cache_bytes,
        small_cache_bytes = cache_bytes / 4,
        merge_thread_count = merge_thread_count,
        merges_per_thread = MERGE_TASK_SLOTS.div_ceil(merge_thread_count),
    )
}

fn escape_xml(path: &Path) -> String {
    path.to_string_lossy().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
