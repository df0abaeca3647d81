//! The destination and dialect of a command's CSV output.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::TryStreamExt;
use indicatif::{HumanBytes, ProgressBar};
use meterbook_query::{CsvDialect, CsvStream};

use crate::terminal::{start_spinner, start_spinner_if_stdout_is_file};

#[derive(clap::Args)]
#[command(next_help_heading = "File")]
pub struct CsvOutputOptions {
    /// The file to write, which is created only when the export is complete [default: standard output]
    #[arg(long, short, env = "METERBOOK_OUTPUT", value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Start with a byte-order mark, for Excel
    #[arg(long, env = "METERBOOK_BOM")]
    bom: bool,
    /// With `semicolon`, amounts have a decimal comma
    #[arg(long, env = "METERBOOK_SEPARATOR", default_value = "comma", value_parser = ["comma", "semicolon"])]
    separator: String,
}

impl CsvOutputOptions {
    pub fn to_dialect(&self) -> CsvDialect {
        CsvDialect { bom: self.bom, semicolons: self.separator == "semicolon" }
    }

    /// The spinner starts before `chunks` is ready, since preparing an export can take as long as writing it.
    pub async fn write_csv(&self, chunks: impl Future<Output = anyhow::Result<CsvStream>>) -> anyhow::Result<()> {
        let path = self.output.as_deref().filter(|path| *path != Path::new("-"));
        let progress =
            if path.is_some() { start_spinner("Exporting") } else { start_spinner_if_stdout_is_file("Exporting") };
        let chunks = chunks.await?;
        let summary = match path {
            Some(path) => {
                write_file(chunks, path, &progress).await.with_context(|| format!("cannot write {}", path.display()))?
            }
            None => write_chunks(chunks, std::io::stdout(), &progress).await?,
        };
        progress.finish_and_clear();
        if let Some(path) = path {
            eprintln!("Wrote {} ({}).", path.display(), HumanBytes(summary.byte_count));
        }
        if !summary.has_rows {
            eprintln!("The export has a header and no rows. Check the period and the filters.");
        }
        Ok(())
    }
}

struct OutputSummary {
    byte_count: u64,
    has_rows: bool,
}

async fn write_file(chunks: CsvStream, path: &Path, progress: &ProgressBar) -> anyhow::Result<OutputSummary> {
    // A device or a pipe cannot be replaced by a rename.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return write_chunks(chunks, std::fs::File::create(path)?, progress).await;
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let create_file = |name: &Path| std::fs::File::create_new(name);
    let mut temporary_file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create_file)?;
    let summary = write_chunks(chunks, &mut temporary_file, progress).await?;
    temporary_file.persist(&path)?;
    Ok(summary)
}

async fn write_chunks(
    mut chunks: CsvStream,
    mut writer: impl Write,
    progress: &ProgressBar,
) -> anyhow::Result<OutputSummary> {
    let (mut byte_count, mut line_count) = (0, 0);
    while let Some(chunk) = chunks.try_next().await? {
        writer.write_all(&chunk)?;
        byte_count += chunk.len() as u64;
        line_count += chunk.iter().filter(|&&byte| byte == b'\n').take(2).count();
        progress.set_message(format!("Exporting, {} so far", HumanBytes(byte_count)));
    }
    writer.flush()?;
    Ok(OutputSummary { byte_count, has_rows: line_count > 1 })
}
