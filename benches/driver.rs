//! Lakewright's side of the benchmark. `scripts/bench` runs it, and `docs/benchmark.md` shows it run alone.
//!
//! It does the job that its one argument holds as JSON. With no argument it prints `ready`, then does the job
//! on each line of its input. For each job it prints a line of JSON with what it measured.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Instant;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow::ipc::writer::StreamWriter;
use lakewright::{
    Mode, Operation, ScanOptions, Table, TableBuilder, TableSpec, TableType, TableVersion, WriteSummary,
};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_ROWS: usize = 32_768;
/// A batch of wide rows is shorter, as it is in the command.
const BATCH_VALUES: usize = 1 << 20;
const COMMIT_ROWS: usize = 100;
/// How many times in a long run the table's files are counted.
const FILE_COUNTS: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    verb: String,
    table: String,
    input: PathBuf,
    conf: BTreeMap<String, String>,
    key: Vec<String>,
    partition: Option<String>,
    ordering: Option<String>,
    r#type: String,
    version: Option<TableVersion>,
    /// The keys to look up, each by column.
    keys: Vec<BTreeMap<String, Value>>,
    filter: String,
    read_optimized: bool,
    count_files: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    /// Of each step.
    seconds: Vec<f64>,
    /// That reads returned.
    rows: usize,
    files: Vec<usize>,
    peak_kib: Option<u64>,
}

impl Outcome {
    fn time<T>(&mut self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let result = step()?;
        self.seconds.push(start.elapsed().as_secs_f64());
        Ok(result)
    }
}

impl Job {
    fn run(&self) -> Result<()> {
        let mut outcome = Outcome::default();
        match self.verb.as_str() {
            "load" => {
                outcome.time(|| self.write(self.builder().open_or_create(self.spec())?, Operation::Insert))?
            }
            "load_from_memory" => {
                let input = self.read_input(BATCH_ROWS)?;
                let (schema, batches) = (input.schema(), input.collect::<std::result::Result<Vec<_>, _>>()?);
                let rows = RecordBatchIterator::new(batches.iter().cloned().map(Ok), schema);
                outcome
                    .time(|| commit(&self.builder().open_or_create(self.spec())?, Operation::Insert, rows))?
            }
            "upsert" => outcome.time(|| self.write(self.open()?, Operation::Upsert))?,
            "delete" => outcome.time(|| self.write(self.open()?, Operation::Delete))?,
            "delete_where" => outcome.time(|| check(self.open()?.delete_where(&self.filter.parse()?)?))?,
            "append_each" => self.commit_each(Operation::Insert, &mut outcome)?,
            "upsert_each" => self.commit_each(Operation::Upsert, &mut outcome)?,
            "compact" => outcome.time(|| Ok(self.open()?.compact(Mode::Run).map(drop)?))?,
            "scan" => outcome.rows = outcome.time(|| count(&self.open()?, &ScanOptions::default()))?,
            "look_up" => self.look_up(&mut outcome)?,
            "upgrade" => outcome
                .time(|| Ok(self.open()?.upgrade(TableVersion::V9, &Default::default()).map(drop)?))?,
            "dump" => return self.dump(),
            other => return Err(format!("unknown verb {other:?}").into()),
        }
        outcome.peak_kib = peak_memory_kib();
        println!("{}", serde_json::to_string(&outcome)?);
        Ok(())
    }

    fn builder(&self) -> TableBuilder {
        self.conf.iter().fold(Table::builder(&self.table), |builder, (key, value)| builder.conf(key, value))
    }

    fn open(&self) -> Result<Table> {
        Ok(self.builder().open()?)
    }

    fn spec(&self) -> TableSpec {
        TableSpec {
            key: self.key.clone(),
            partition_by: Vec::from_iter(self.partition.clone()),
            ordering: Vec::from_iter(self.ordering.clone()),
            table_type: (self.r#type == "mor").then_some(TableType::MergeOnRead),
            version: self.version,
        }
    }

    fn read_input(&self, batch_rows: usize) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(&self.input)?)?;
        let rows = batch_rows.min(BATCH_VALUES.div_ceil(builder.parquet_schema().num_columns()));
        Ok(builder.with_batch_size(rows).build()?)
    }

    /// The input is decoded on a thread of its own, as the command does it.
    fn write(&self, table: Table, operation: Operation) -> Result<()> {
        let mut input = self.read_input(BATCH_ROWS)?;
        let schema = input.schema();
        let (sender, batches) = sync_channel(2);
        thread::spawn(move || input.try_for_each(|batch| sender.send(batch).ok()));
        commit(&table, operation, RecordBatchIterator::new(batches, schema))
    }

    fn commit_each(&self, operation: Operation, outcome: &mut Outcome) -> Result<()> {
        let table = self.open()?;
        let input = self.read_input(COMMIT_ROWS)?;
        let schema = input.schema();
        let batches: Vec<_> = input.collect();
        let between_counts = batches.len().div_ceil(FILE_COUNTS);
        for batch in batches {
            outcome.time(|| commit(&table, operation, RecordBatchIterator::new([batch], schema.clone())))?;
            if self.count_files && outcome.seconds.len().is_multiple_of(between_counts) {
                outcome.files.push(count_files(Path::new(&self.table))?);
            }
        }
        Ok(())
    }

    fn look_up(&self, outcome: &mut Outcome) -> Result<()> {
        let table = self.open()?;
        for key in &self.keys {
            let terms: Vec<_> = key.iter().map(|(column, value)| format!("{column} = {value}")).collect();
            let filter = terms.join(" and ").replace('"', "'");
            let find = || count(&table, &ScanOptions { filter: Some(filter.parse()?), ..Default::default() });
            outcome.rows += outcome.time(find)?;
        }
        Ok(())
    }

    /// Prints the table as an Arrow stream, to be checked.
    fn dump(&self) -> Result<()> {
        let scan =
            self.open()?.scan(&ScanOptions { read_optimized: self.read_optimized, ..Default::default() })?;
        let mut output = StreamWriter::try_new(BufWriter::new(io::stdout()), &scan.schema())?;
        for batch in scan {
            output.write(&batch?)?;
        }
        Ok(output.finish()?)
    }
}

fn commit(table: &Table, operation: Operation, rows: impl RecordBatchReader + Send) -> Result<()> {
    check(table.write(operation, rows, &Default::default())?)
}

/// A service that fails after a commit would make the commit look cheap, so it fails the run.
fn check(done: WriteSummary) -> Result<()> {
    match done.warnings.as_slice() {
        [] => Ok(()),
        warnings => Err(warnings.join("; ").into()),
    }
}

fn count(table: &Table, options: &ScanOptions) -> Result<usize> {
    table.scan(options)?.map(|batch| Ok(batch?.num_rows())).sum()
}

fn count_files(path: &Path) -> io::Result<usize> {
    if path.is_dir() { fs::read_dir(path)?.map(|entry| count_files(&entry?.path())).sum() } else { Ok(1) }
}

fn peak_memory_kib() -> Option<u64> {
    fs::read_to_string("/proc/self/status")
        .ok()?
        .split("VmHWM:")
        .nth(1)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn main() -> Result<()> {
    if let Some(job) = std::env::args().nth(1) {
        return serde_json::from_str::<Job>(&job)?.run();
    }
    println!("ready");
    io::stdin().lines().try_for_each(|job| serde_json::from_str::<Job>(&job?)?.run())
}
