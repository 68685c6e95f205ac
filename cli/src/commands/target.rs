//! Where the rows of `scan` and `sql` go, and in which format.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use indicatif::ProgressBar;

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::output::{self, Destination, Format};
use crate::{console, interrupt};

#[derive(clap::Args)]
pub struct Target {
    /// [default: from the name of --output; else jsonl with --json; else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write to this file, which appears only once it is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    exact: bool,
}

impl Target {
    /// `None` for stdout.
    pub fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    pub fn format(&self, context: &Context) -> Outcome<Format> {
        if self.path().is_some_and(|path| path.to_string_lossy().contains("://")) {
            return Err(Failure::Usage(
                "--output takes a local file; to upload the rows, pipe them to a program".into(),
            ));
        }
        match (self.format, self.path()) {
            (Some(format), _) => Ok(format),
            (None, Some(path)) => Format::of_file(path).ok_or_else(|| {
                Failure::Usage(format!("{} does not name a format; give --format", path.display()))
            }),
            (None, None) if context.json => Ok(Format::Jsonl),
            (None, None) => Ok(Format::Table),
        }
    }

    /// Returns how many rows there were. `unwrap` recovers the failure that `rows` has wrapped.
    pub fn write(
        &self,
        format: Format,
        rows: impl RecordBatchReader,
        unwrap: fn(ArrowError) -> Failure,
        context: &Context,
    ) -> Outcome<u64> {
        let mut out = self.path().map_or_else(Destination::stdout, Destination::file)?;
        let spinner = if out.is_file() { console::spinner("reading") } else { ProgressBar::hidden() };
        let mut writer =
            output::writer(format, self.exact, &rows.schema(), context.settings()?.workers()?, &mut out)?;
        let mut count = 0;
        for batch in rows {
            if interrupt::requested() {
                return Err(Failure::Interrupted);
            }
            let batch = batch.map_err(unwrap)?;
            writer.write(&batch)?;
            count += batch.num_rows() as u64;
            spinner.set_message(console::count(count, "row"));
        }
        writer.finish()?;
        drop(writer);
        out.finish()?;
        Ok(count)
    }
}
