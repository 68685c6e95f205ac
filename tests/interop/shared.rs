//! A table that we and one release of Java Hudi take turns to write, and a model of what it must hold.

use std::path::Path;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use lakewright::{Config, ScanOptions, Table, TableSpec};
use lakewright_test_servers::{JavaHudi, Options, Query, sorted_rows, without_meta_columns};
use tempfile::TempDir;

use super::case::{Case, Merging};
use super::typed_rows::typed_batch;
use crate::support::{Change, Model, Row, reader};

/// Logs are left in place, since they are what is being judged.
const NO_COMPACTION: (&str, &str) = ("hoodie.compact.inline", "false");

pub fn scan(table: &Table, options: &ScanOptions) -> RecordBatch {
    let scan = table.scan(options).unwrap();
    concat_batches(&scan.schema(), &scan.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

#[track_caller]
pub fn assert_same_rows(found: &RecordBatch, expected: &RecordBatch, whose: &str) {
    let (found, expected) = (sorted_rows(found), sorted_rows(expected));
    let only_in = |rows: &[String], others: &[String]| {
        let alone = rows.iter().filter(|row| others.binary_search(row).is_err());
        alone.take(4).map(|row| format!("\n    {row}")).collect::<String>()
    };
    assert!(
        found == expected,
        "{whose}: {} rows for {}\n  unexpected:{}\n  missing:{}",
        found.len(),
        expected.len(),
        only_in(&found, &expected),
        only_in(&expected, &found),
    );
}

/// Java's writer is told nothing about the table: our `hoodie.properties` has to be enough.
pub struct SharedTable {
    folder: TempDir,
    pub table: Table,
    pub java: &'static JavaHudi,
}

impl SharedTable {
    /// We create the table. Its ordering column, if the case has one, is `ts`.
    pub fn create(case: Case, key: &[&str], partition_by: &[&str]) -> Self {
        let names = |columns: &[&str]| columns.iter().map(|name| name.to_string()).collect();
        let spec = TableSpec {
            key: names(key),
            partition_by: names(partition_by),
            ordering: names(if case.merging == Merging::Unordered { &[] } else { &["ts"] }),
            table_type: Some(case.table_type),
            version: Some(case.version),
        };
        let folder = TempDir::with_prefix("table").unwrap();
        let mut builder =
            Table::builder(folder.path().to_str().unwrap()).conf(NO_COMPACTION.0, NO_COMPACTION.1);
        if case.merging == Merging::CommitTime {
            builder = builder.conf("hoodie.write.record.merge.mode", "COMMIT_TIME_ORDERING");
        }
        Self { table: builder.create(spec).unwrap(), java: JavaHudi::get(case.release), folder }
    }

    /// A Spark job with these settings creates the table, and we are given its settings.
    pub fn created_by_java(case: Case, job: Options, rows: &RecordBatch) -> Self {
        let job = [job, &[NO_COMPACTION]].concat();
        let (folder, java) = (TempDir::with_prefix("table").unwrap(), JavaHudi::get(case.release));
        java.write(folder.path(), "upsert", rows, &job).unwrap();
        let config = job.iter().fold(Config::new(), |config, (key, value)| config.set(*key, *value));
        let builder = || Table::builder(folder.path().to_str().unwrap());
        builder().config(config).open().unwrap().configure().unwrap();
        Self { table: builder().open().unwrap(), java, folder }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn java_writes(&self, operation: &str, rows: &RecordBatch, options: Options) {
        self.java.write(self.path(), operation, rows, &[&[NO_COMPACTION], options].concat()).unwrap();
    }

    /// Both engines must read `expected`, and agree on the meta columns too.
    #[track_caller]
    pub fn assert_both_read(&self, expected: &RecordBatch) {
        let ours = scan(&self.table, &ScanOptions { meta_columns: true, ..Default::default() });
        assert_same_rows(&without_meta_columns(&ours), expected, "we read");
        let javas = self.java.query(self.path(), Query::Snapshot, &[]).unwrap();
        assert_same_rows(&without_meta_columns(&javas), expected, "Java reads");
        assert_same_rows(&ours, &javas, "our meta columns against Java's");
    }
}

/// A shared table with the key `id`, the partition column `part` and a column of every type.
pub struct ModelledTable {
    pub shared: SharedTable,
    pub model: Model,
}

impl ModelledTable {
    pub fn create(case: Case) -> Self {
        let shared = SharedTable::create(case, &["id"], &["part"]);
        Self { shared, model: Model::new(case.merging == Merging::EventTime) }
    }

    /// Returns the instant of the commit.
    #[track_caller]
    pub fn we(&mut self, change: Change) -> String {
        self.model.apply(&change);
        let (table, input) = (&self.shared.table, reader(typed_batch(rows_in(&change))));
        let summary = match change {
            Change::Upsert(_) => table.upsert(input),
            Change::Insert(_) => table.insert(input),
            Change::Delete(_) => table.delete(input),
            Change::OverwritePartitions(_) => table.overwrite_partitions(input),
            _ => table.overwrite_table(input),
        };
        summary.unwrap().instant.unwrap().to_string()
    }

    #[track_caller]
    pub fn java(&mut self, change: Change, options: Options) {
        self.model.apply(&change);
        let operation = match change {
            Change::Upsert(_) => "upsert",
            Change::Insert(_) => "insert",
            Change::Delete(_) => "delete",
            Change::OverwritePartitions(_) => "insert_overwrite",
            _ => "insert_overwrite_table",
        };
        self.shared.java_writes(operation, &typed_batch(rows_in(&change)), options);
    }

    pub fn expected(&self) -> RecordBatch {
        typed_batch(&self.model.rows())
    }

    #[track_caller]
    pub fn assert_all_agree(&self) {
        self.shared.assert_both_read(&self.expected());
    }
}

fn rows_in(change: &Change) -> &[Row] {
    match change {
        Change::Upsert(rows)
        | Change::Insert(rows)
        | Change::Delete(rows)
        | Change::OverwritePartitions(rows)
        | Change::OverwriteTable(rows) => rows,
        other => panic!("Spark's data source has no operation for {other:?}"),
    }
}

/// Rows with an even id go to partition `a`, the others to `b`.
pub fn spread(ids: impl IntoIterator<Item = i64>, ts: i64, value: &str) -> Vec<Row> {
    ids.into_iter()
        .map(|id| crate::support::row(id, if id % 2 == 0 { "a" } else { "b" }, ts, value))
        .collect()
}
