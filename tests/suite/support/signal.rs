//! Unix signals for child processes.

use std::process::Command;

/// Sends a signal such as `TERM` to a process that a test started.
pub fn send_signal(pid: u64, name: &str) {
    let status = Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")]).status().unwrap();
    assert!(status.success(), "process {pid} has exited");
}
