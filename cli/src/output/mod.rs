//! Writes rows as they arrive, in any of the output formats.

mod csv;
mod destination;
mod grid;
mod json;
mod text;

use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use lakewright::Workers;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

pub use self::destination::Destination;
pub use self::grid::{Align, Grid};
pub use self::json::json_array;
pub use self::text::column_list;
use crate::failure::{Failure, Outcome};

/// A Parquet row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// The text of this many values stays in a processor's cache.
const SLICE_VALUES: usize = 16 << 10;

/// The format of rows.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    #[value(alias = "json")]
    Jsonl,
    Parquet,
    Arrow,
}

impl Format {
    /// The format that a file's name suggests.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "txt" => Some(Self::Table),
            "csv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "feather" | "ipc" => Some(Self::Arrow),
            _ => None,
        }
    }
}

/// Rows on their way out.
pub trait RowWriter {
    fn write(&mut self, batch: &RecordBatch) -> Outcome;

    /// Writes whatever ends the format.
    fn finish(&mut self) -> Outcome {
        Ok(())
    }
}

/// A writer of `format`. With `exact`, CSV is not made safe for spreadsheets.
pub fn writer<'a>(
    format: Format,
    exact: bool,
    schema: &SchemaRef,
    workers: Workers,
    out: &'a mut Destination,
) -> Outcome<Box<dyn RowWriter + 'a>> {
    Ok(match format {
        Format::Table => Box::new(grid::TableWriter::new(schema, out)),
        Format::Csv => {
            out.write_text(&csv::header(schema, exact))?;
            Box::new(LineWriter { out, workers, lines: move |rows: &RecordBatch| csv::lines(rows, exact) })
        }
        Format::Jsonl => Box::new(LineWriter { out, workers, lines: json::lines }),
        _ if out.is_terminal() => {
            return Err(Failure::Usage(
                "that format is binary; give --output FILE, or pipe it to a program".into(),
            ));
        }
        Format::Parquet => {
            let properties =
                WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
            Box::new(
                ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))
                    .map_err(parquet_failure)?,
            )
        }
        // A file can be read in any order, and a pipe as it comes; programs expect the matching kind of Arrow.
        Format::Arrow if out.is_file() => Box::new(FileWriter::try_new_buffered(out, schema)?),
        Format::Arrow => Box::new(StreamWriter::try_new_buffered(out, schema)?),
    })
}

/// Turns slices of each batch into lines of text, side by side.
struct LineWriter<'a, F> {
    out: &'a mut Destination,
    workers: Workers,
    lines: F,
}

impl<F: Fn(&RecordBatch) -> Result<Vec<u8>, ArrowError> + Sync> RowWriter for LineWriter<'_, F> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        let rows = SLICE_VALUES.div_ceil(batch.num_columns().max(1));
        let slice = |start: usize| Ok(batch.slice(start, rows.min(batch.num_rows() - start)));
        let slices = (0..batch.num_rows()).step_by(rows).map(slice);
        // It is kept as it is, since a closed pipe is no fault.
        let mut written = Ok(());
        self.workers.pipeline(
            slices,
            |slice| Ok((self.lines)(&slice)?),
            |text| {
                if written.is_ok() {
                    written = self.out.write_text(&text);
                }
                Ok(())
            },
        )?;
        Ok(written?)
    }
}

impl<W: Write + Send> RowWriter for ArrowWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        ArrowWriter::write(self, batch).map_err(parquet_failure)?;
        if self.memory_size() > ROW_GROUP_BYTES {
            self.flush().map_err(parquet_failure)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Outcome {
        ArrowWriter::finish(self).map(drop).map_err(parquet_failure)
    }
}

fn parquet_failure(error: ParquetError) -> Failure {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(std::io::Error::other, |cause| *cause).into()
        }
        other => std::io::Error::other(other).into(),
    }
}

impl<W: Write> RowWriter for FileWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        Ok(FileWriter::write(self, batch)?)
    }

    fn finish(&mut self) -> Outcome {
        FileWriter::finish(self)?;
        Ok(self.flush()?)
    }
}

impl<W: Write> RowWriter for StreamWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        Ok(StreamWriter::write(self, batch)?)
    }

    fn finish(&mut self) -> Outcome {
        StreamWriter::finish(self)?;
        Ok(self.flush()?)
    }
}
