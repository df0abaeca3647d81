//! Runs an import. One thread reads, several price and encode, and one insert is in flight. Inserts are in file order,
//! so the first of two duplicate events is stored. Bounded queues between the stages limit memory.

use std::io::{self, Write};
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::destination::ImportDestination;
use super::error::{FileError, ImportError};
use super::file_reader::FileReader;
use super::pricing_task::{Chunk, PricingOutput, PricingTask};
use super::source::ImportSources;
use super::summary::{ImportProblem, ImportSummary};
use super::table::TableOptions;
use crate::Sender;
use crate::adapters::Records;
use crate::adapters::litellm::AccountSource;
use crate::adapters::spans::AbsentParents;

/// One ClickHouse server cannot insert batches faster than this many threads encode them.
const MAX_QUEUED_TASKS: usize = 4;
/// How far reading may run ahead of pricing, so that the next task starts while the previous one is still running.
const READ_AHEAD_BYTES_PER_CORE: usize = 24 << 20;
const MAX_READ_AHEAD_BYTES: usize = 128 << 20;
/// The minimum size charged for a chunk, which also bounds the number of queued chunks of tiny files.
const MIN_CHUNK_BYTES: usize = 4 << 10;

/// The inputs, options and destination of one import.
pub struct ImportJob {
    pub sources: ImportSources,
    pub sender: Sender,
    pub table_options: TableOptions,
    pub account_source: AccountSource,
    pub destination: ImportDestination,
}

impl ImportJob {
    /// Runs the import. After each insert, `on_progress` receives the number of input bytes processed and the running
    /// summary.
    pub async fn run(self, mut on_progress: impl FnMut(u64, &ImportSummary)) -> Result<ImportSummary, ImportError> {
        let destination = self.destination.clone();
        let core_count = thread::available_parallelism().map_or(1, NonZero::get);
        // The open task is queued too, because it can produce batches before it is closed.
        let (queue, mut task_outputs) = mpsc::channel((core_count - 1).clamp(1, MAX_QUEUED_TASKS) + 1);
        let (summary_sender, summary_receiver) = oneshot::channel();
        let runtime = Handle::current();
        // Not `spawn_blocking`: runtime shutdown would wait for a task that is blocked on standard input.
        thread::spawn(move || summary_sender.send(self.read_sources(&runtime, core_count, queue)).is_ok());

        let mut summary = ImportSummary::default();
        while let Some(mut task) = task_outputs.recv().await {
            while let Some(priced) = task.batches.recv().await {
                if let (ImportDestination::Store(pipeline), Some(encoded_batch)) = (&destination, &priced.encoded_batch)
                {
                    let stored_count = summary.events.accepted;
                    pipeline
                        .write_with_retry(encoded_batch)
                        .await
                        .map_err(|source| ImportError::Store { stored_count, source })?;
                }
                io::stdout().write_all(&priced.stdout_bytes).map_err(ImportError::Output)?;
                summary.merge(priced.summary);
                on_progress(priced.bytes_read, &summary);
            }
            task.join_handle.await.map_err(|_| ImportError::Interrupted)?;
        }
        summary.merge(summary_receiver.await.map_err(|_| ImportError::Interrupted)?);
        Ok(summary)
    }

    /// Reads every source into pricing tasks, and sends their outputs to `queue`. Returns the file-level part of the
    /// summary.
    fn read_sources(self, runtime: &Handle, core_count: usize, queue: mpsc::Sender<PricingOutput>) -> ImportSummary {
        let Self { sources, sender, table_options, account_source, destination } = self;
        let sender = Arc::new(sender);
        let start_task = || {
            let (task, output) = PricingTask::start(runtime, destination.clone(), Arc::clone(&sender));
            queue.blocking_send(output).map(|()| task).map_err(|_| FileError::Cancelled)
        };
        let read_ahead_bytes = (core_count * READ_AHEAD_BYTES_PER_CORE).min(MAX_READ_AHEAD_BYTES);
        let read_ahead_semaphore = Arc::new(Semaphore::new(read_ahead_bytes));
        let mut file_reader = FileReader::new(Arc::clone(&sender), table_options, account_source);
        if let ImportDestination::StandardOutput(_) = destination {
            file_reader.absent_parents = AbsentParents::Void;
        }
        let mut summary = ImportSummary { skipped_files: sources.skipped_paths, ..ImportSummary::default() };
        let mut open_task = None::<PricingTask>;
        for source in &sources.files {
            let mut sink = |chunk: Records| {
                let size_bytes = chunk.size_bytes().clamp(MIN_CHUNK_BYTES, read_ahead_bytes) as u32;
                let permit = runtime
                    .block_on(Arc::clone(&read_ahead_semaphore).acquire_many_owned(size_bytes))
                    .map_err(|_| FileError::Cancelled)?;
                let mut task = open_task.take().map_or_else(start_task, Ok)?;
                let bytes_read = sources.bytes_read.load(Ordering::Relaxed);
                task.add_chunk(Chunk { file: Arc::clone(&source.name), records: chunk, bytes_read, _permit: permit });
                open_task = Some(task).filter(|task| !task.is_full());
                Ok(())
            };
            let raw_stream = source.open(Arc::clone(&sources.bytes_read)).map_err(FileError::from);
            match raw_stream
                .and_then(|raw_stream| file_reader.read_file(raw_stream, source.found_in_directory, &mut sink))
            {
                Ok(()) => summary.file_count += 1,
                Err(FileError::Cancelled) => return summary,
                Err(FileError::NotUsage) => summary.skipped_files.push(source.name.to_string()),
                Err(error) => {
                    let line = if let FileError::InvalidInput { line, .. } = error { line } else { None };
                    summary.file_count += 1;
                    summary.failed_files.push(ImportProblem {
                        file: Arc::clone(&source.name),
                        line,
                        message: error.to_string(),
                    });
                }
            }
        }
        ImportSummary { ignored_columns: file_reader.ignored_columns, ..summary }
    }
}
