//! The Parquet files of the history from version 8: one `HoodieLSMTimelineInstant` row for each instant.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::ChunkReader;

use super::ArchivedInstant;
use super::entry::{parse_action, parse_completion, parse_time};
use super::manifest::HistoryFile;
use crate::error::{Result, error};
use crate::format::avro_file::is_container;
use crate::format::commit::CommitMetadata;
use crate::format::instant::InstantTime;
use crate::format::version::Layout;

const TIME: &str = "instantTime";
const COMPLETED: &str = "completionTime";
const ACTION: &str = "action";
const METADATA: &str = "metadata";
const PLAN: &str = "plan";
const ROW_VERSION: i32 = 1;
/// One commit's metadata can take megabytes.
const BATCH_ROWS: usize = 32;
const ROW_GROUP_ROWS: usize = 32 * BATCH_ROWS;

/// Encodes one history file.
pub struct RowWriter {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    waiting: Vec<ArchivedInstant>,
    span: Option<(InstantTime, InstantTime)>,
}

impl RowWriter {
    pub fn new() -> Result<Self> {
        let text = |name| Field::new(name, DataType::Utf8, true);
        let binary = |name| Field::new(name, DataType::Binary, true);
        let version = Field::new("version", DataType::Int32, false);
        let fields = [text(TIME), text(COMPLETED), text(ACTION), binary(METADATA), binary(PLAN), version];
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled(TIME.into(), EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .build();
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true)
            .with_schema_root("org.apache.hudi.avro.model.HoodieLSMTimelineInstant".into());
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        Ok(Self { writer, schema, waiting: Vec::new(), span: None })
    }

    pub fn push(&mut self, mut instant: ArchivedInstant) -> Result<()> {
        if instant.action.writes_data() && !is_container(&instant.metadata) {
            let commit = CommitMetadata::decode(&instant.metadata)?;
            instant.metadata = commit.encode(Layout::V2, instant.action)?.into();
        }
        let (first, last) = self.span.unwrap_or((instant.time, instant.time));
        self.span = Some((first.min(instant.time), last.max(instant.time)));
        self.waiting.push(instant);
        if self.waiting.len() == BATCH_ROWS { self.write_waiting() } else { Ok(()) }
    }

    /// About how large the file is so far.
    pub fn size(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    /// The file's entry for the manifest, and its content. `None` if it has no rows.
    pub fn finish(mut self, level: u8) -> Result<Option<(HistoryFile, Vec<u8>)>> {
        let Some((first, last)) = self.span else { return Ok(None) };
        self.write_waiting()?;
        let content = self.writer.into_inner()?;
        Ok(Some((HistoryFile::new(first, last, level, content.len()), content)))
    }

    fn write_waiting(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.waiting);
        let text = |of: fn(&ArchivedInstant) -> &str| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(rows.iter().map(of)))
        };
        let binary = |of: fn(&ArchivedInstant) -> &[u8]| -> ArrayRef {
            let values = rows.iter().map(of).map(|bytes| Some(bytes).filter(|bytes| !bytes.is_empty()));
            Arc::new(BinaryArray::from_iter(values))
        };
        let columns = vec![
            text(|row| row.time.as_str()),
            text(|row| row.completed.0.as_str()),
            text(|row| row.action.name()),
            binary(|row| &row.metadata),
            binary(|row| &row.plan),
            Arc::new(Int32Array::from_value(ROW_VERSION, rows.len())),
        ];
        Ok(self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?)
    }
}

/// Gives the rows of a history file to `visit`. Row groups that end before `since` are not read.
pub fn read(
    file: impl ChunkReader + 'static,
    since: Option<InstantTime>,
    visit: &mut dyn FnMut(ArchivedInstant) -> Result<()>,
) -> Result<()> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    let groups = builder.metadata().row_groups().iter().enumerate();
    let wanted = groups.filter(|(_, group)| last_time(group).is_none_or(|last| Some(last) >= since));
    let wanted = wanted.map(|(index, _)| index).collect();
    for batch in builder.with_row_groups(wanted).with_batch_size(BATCH_ROWS).build()? {
        read_batch(&batch?, visit)?;
    }
    Ok(())
}

fn last_time(group: &RowGroupMetaData) -> Option<InstantTime> {
    let times = group.columns().iter().find(|column| column.column_descr().name() == TIME)?;
    str::from_utf8(times.statistics()?.max_bytes_opt()?).ok()?.parse().ok()
}

fn read_batch(batch: &RecordBatch, visit: &mut dyn FnMut(ArchivedInstant) -> Result<()>) -> Result<()> {
    let missing = |name| error!(Corrupt, "the history file has no proper column {name}");
    let column = |name| batch.column_by_name(name);
    let text = |name| column(name).and_then(AsArray::as_string_opt::<i32>).ok_or_else(|| missing(name));
    let binary = |name| column(name).and_then(AsArray::as_binary_opt::<i32>).ok_or_else(|| missing(name));
    let (times, completions, actions) = (text(TIME)?, text(COMPLETED)?, text(ACTION)?);
    let (metadata, plans) = (binary(METADATA)?, binary(PLAN)?);
    for row in 0..batch.num_rows() {
        let time = parse_time(times.value(row))?;
        visit(ArchivedInstant {
            time,
            completed: parse_completion(completions.is_valid(row).then(|| completions.value(row)), time),
            action: parse_action(actions.value(row), time)?,
            metadata: Bytes::copy_from_slice(metadata.value(row)),
            plan: Bytes::copy_from_slice(plans.value(row)),
        })?;
    }
    Ok(())
}
