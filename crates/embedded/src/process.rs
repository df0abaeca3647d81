//! The parent's handle to an engine process.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::child::CHILD_COMMAND;
use crate::data_directory::DataDirectory;
use crate::error::{EngineError, map_file_error};
use crate::write_guard::WRITE_FAILURE_MESSAGE;

const STDERR_TAIL_LINES: usize = 8;

/// An engine that this process spawned. Dropping it leaves the engine running.
pub(crate) struct EngineProcess {
    child: Child,
    stderr_summary: JoinHandle<String>,
}

impl EngineProcess {
    /// Passes `engine_lock` to a new engine, and returns once that engine has published its endpoint.
    pub(crate) async fn spawn(
        program: &Path,
        library_path: &Path,
        data_directory: &DataDirectory,
        max_memory_bytes: Option<u64>,
        engine_lock: File,
    ) -> Result<Self, EngineError> {
        let mut child = Command::new(program)
            .arg(CHILD_COMMAND)
            .args([library_path, data_directory.path()])
            .args(max_memory_bytes.map(|bytes| bytes.to_string()))
            // ClickHouse reads a user and password from the environment, and does not need meterbook's keys.
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            // A separate process group does not receive the terminal's Ctrl-C.
            .process_group(0)
            .stdin(engine_lock)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(map_file_error("run", program))?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(EngineError::Startup("its standard output and standard error are not piped".into()));
        };
        let mut process = Self { stderr_summary: tokio::spawn(summarize_stderr(stderr)), child };
        if let Ok(Some(_)) = BufReader::new(stdout).lines().next_line().await {
            return Ok(process);
        }
        Err(EngineError::Startup(process.wait_for_exit().await))
    }

    /// Returns a description of the exit: the summary of standard error, and the exit status.
    pub(crate) async fn wait_for_exit(&mut self) -> String {
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        match (&mut self.stderr_summary).await {
            Ok(summary) if !summary.is_empty() => format!("{summary} ({status})"),
            _ => status,
        }
    }

    pub(crate) async fn kill(mut self) {
        let _ = self.child.kill().await;
    }
}

/// Returns the write guard's message if `stderr` contains it, and otherwise the last `STDERR_TAIL_LINES` lines.
/// Reads to end of file, so that the engine never blocks on a full pipe.
async fn summarize_stderr(stderr: impl AsyncRead + Unpin) -> String {
    let mut lines = BufReader::new(stderr).split(b'\n');
    let (mut tail, mut write_failure) = (VecDeque::new(), None);
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy_owned(line);
        // Another thread may interleave a stack trace with the guard's message, which would evict it from `tail`.
        write_failure = write_failure.or_else(|| line.find(WRITE_FAILURE_MESSAGE).map(|start| line[start..].into()));
        if !line.is_empty() && !line.starts_with("Logging ") {
            tail.push_back(line);
            tail.retain_back(STDERR_TAIL_LINES);
        }
    }
    write_failure.unwrap_or_else(|| Vec::from(tail).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn summarize_stderr_returns_write_failure_interleaved_with_stack_trace() {
        let stderr = format!("0. ? @ {WRITE_FAILURE_MESSAGE}: no space\n{}", "1. ? @ 0x1c9086ad\n".repeat(50));
        assert_eq!(summarize_stderr(stderr.as_bytes()).await, format!("{WRITE_FAILURE_MESSAGE}: no space"));
    }
}
