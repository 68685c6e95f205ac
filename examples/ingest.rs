//! An ingestion job that writes each event exactly once, however often it is killed and started again.
//!
//! Run it with `cargo run --example ingest -- /tmp/readings`, and again to see that it has nothing left to do.

use std::error::Error;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator};
use arrow::error::ArrowError;
use lakewright::{Operation, SourceBatch, Table, TableSpec, TableType, WriteOptions};

const WRITER: &str = "sensor-feed";
const EVENTS_IN_SOURCE: i64 = 10_000;
const EVENTS_PER_COMMIT: i64 = 1_000;

fn main() -> Result<(), Box<dyn Error>> {
    let location = std::env::args().nth(1).ok_or("usage: ingest TABLE")?;
    let table = Table::builder(&location).open_or_create(TableSpec {
        key: vec!["sensor".into()],
        ordering: vec!["offset".into()],
        table_type: Some(TableType::MergeOnRead),
        ..TableSpec::default()
    })?;

    // The job keeps no state of its own: its place in the source is committed with the rows.
    let (mut number, mut offset) = match table.last_batch(WRITER)? {
        Some(SourceBatch { number, checkpoint: Some(offset), .. }) => (number, offset.parse()?),
        _ => (0, 0),
    };
    while offset < EVENTS_IN_SOURCE {
        let end = EVENTS_IN_SOURCE.min(offset + EVENTS_PER_COMMIT);
        let events = read_source(offset..end)?;
        (number, offset) = (number + 1, end);

        let batch = SourceBatch { writer_id: WRITER.into(), number, checkpoint: Some(end.to_string()) };
        let rows = RecordBatchIterator::new([Ok(events.clone())], events.schema());
        let summary = table.write(Operation::Upsert, rows, &WriteOptions { batch: Some(batch) })?;
        println!("batch {number}: {} new sensors, {} updated", summary.inserted, summary.updated);
    }
    println!("up to date at offset {offset}");
    Ok(())
}

/// Stands in for a source that can be read again from an offset, such as a Kafka partition.
fn read_source(offsets: Range<i64>) -> Result<RecordBatch, ArrowError> {
    let sensors: Int64Array = offsets.clone().map(|offset| offset % 2_500).collect();
    let readings: Float64Array = offsets.clone().map(|offset| 20.0 + (offset as f64).sin()).collect();
    RecordBatch::try_from_iter([
        ("sensor", Arc::new(sensors) as ArrayRef),
        ("offset", Arc::new(offsets.collect::<Int64Array>())),
        ("celsius", Arc::new(readings)),
    ])
}
