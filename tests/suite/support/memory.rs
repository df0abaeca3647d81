//! Resource limits and memory measurements of a process that a test started, and input that stresses its memory.

use std::process::Command;

use serde_json::{Map, Value, json};

use super::events::build_event;

pub const MIB: u64 = 1 << 20;

/// Applies a `prlimit` option such as `--nofile=1024`. Child processes that are already running keep their limits.
pub fn set_resource_limit(pid: u32, option: &str) {
    let status = Command::new("prlimit").args(["--pid", &pid.to_string(), option]).status().unwrap();
    assert!(status.success(), "prlimit {option} failed for process {pid}");
}

/// Makes allocations fail beyond `limit_bytes` of private writable mappings. mimalloc maps 1 GiB at a time, so
/// `limit_bytes` must be larger than that.
pub fn cap_memory(pid: u32, limit_bytes: u64) {
    set_resource_limit(pid, &format!("--data={limit_bytes}"));
}

/// The highest resident set size so far, or `None` once the process has exited.
pub fn read_peak_rss_bytes(pid: u32) -> Option<u64> {
    read_status_bytes(pid, "VmHWM:")
}

/// The current resident set size without file mappings, or `None` once the process has exited.
pub fn read_anonymous_rss_bytes(pid: u32) -> Option<u64> {
    read_status_bytes(pid, "RssAnon:")
}

fn read_status_bytes(pid: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024)
}

/// Events of about 32 KB with 255 lines and 32 tags of the maximum length. Each line's row repeats the tags, so an
/// event decodes to 4 MiB.
pub fn build_expanding_events(event_count: usize) -> Vec<Value> {
    let tags: Map<String, Value> = (0..32).map(|index| (format!("{index:0>256}"), "v".repeat(256).into())).collect();
    let build_iteration = |index| json!({"type": "advisor_message", "model": format!("m{index}"), "input_tokens": 1});
    let iterations: Vec<Value> = (1..255).map(build_iteration).collect();
    let overrides = json!({"tags": tags, "usage": {"input_tokens": 1, "output_tokens": 1, "iterations": iterations}});
    (0..event_count).map(|index| build_event(&format!("r{index}"), overrides.clone())).collect()
}
