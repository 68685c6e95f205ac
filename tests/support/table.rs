//! A table in a [`FaultyStore`] under a [`ManualClock`], and short ways to write and read [`Row`]s.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use lakewright::{
    Clock, Config, LockProvider, Operation, Result, ScanOptions, SourceBatch, Table, TableBuilder, TableSpec,
    TableType, TableVersion, WriteOptions, WriteSummary,
};

use super::store::timeline_file;
use super::{Change, FaultyStore, ManualClock, Row, TestLock, batch, columns, reader, rows_of};

/// The folder of a [`TestTable`] in its store.
pub const FOLDER: &str = "table";

/// Thresholds so low that a dozen commits run every service.
pub const EAGER_SERVICES: &[(&str, &str)] = &[
    ("hoodie.compact.inline.max.delta.commits", "3"),
    ("hoodie.clustering.inline.max.commits", "3"),
    ("hoodie.clean.commits.retained", "2"),
    ("hoodie.keep.min.commits", "4"),
    ("hoodie.keep.max.commits", "5"),
    ("hoodie.commits.archival.batch", "1"),
];

/// No service runs unless it is called.
pub const NO_SERVICES: &[(&str, &str)] = &[("hoodie.table.services.enabled", "false")];

/// A table type at a table version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind(pub TableType, pub TableVersion);

impl Kind {
    pub const COW: Self = Self(TableType::CopyOnWrite, TableVersion::V9);
    pub const MOR: Self = Self(TableType::MergeOnRead, TableVersion::V9);
    pub const ALL: [Self; 6] = [
        Self::COW,
        Self::MOR,
        Self(TableType::CopyOnWrite, TableVersion::V8),
        Self(TableType::MergeOnRead, TableVersion::V8),
        Self(TableType::CopyOnWrite, TableVersion::V6),
        Self(TableType::MergeOnRead, TableVersion::V6),
    ];

    /// A table of [`Row`]s.
    pub fn spec(self) -> TableSpec {
        TableSpec {
            key: vec!["id".into()],
            partition_by: vec!["part".into()],
            ordering: vec!["ts".into()],
            table_type: Some(self.0),
            version: Some(self.1),
        }
    }
}

/// Every handle has one thread and a seed of its own, so a test runs the same way each time.
#[derive(Clone)]
pub struct TestTable {
    pub store: FaultyStore,
    pub clock: Arc<ManualClock>,
    pub lock: Arc<dyn LockProvider>,
    config: Config,
    handles: Arc<AtomicU64>,
}

impl TestTable {
    /// An empty table of [`Row`]s.
    pub fn new(kind: Kind, settings: &[(&str, &str)]) -> Self {
        Self::of(kind.spec(), settings)
    }

    pub fn of(spec: TableSpec, settings: &[(&str, &str)]) -> Self {
        let place = Self::uncreated(settings);
        place.builder(&place.store).create(spec).unwrap();
        place
    }

    /// A place for a table, with nothing in it.
    pub fn uncreated(settings: &[(&str, &str)]) -> Self {
        let clock = ManualClock::new();
        let config = settings.iter().copied().collect();
        Self {
            store: FaultyStore::new(clock.clone()),
            clock,
            lock: Arc::new(TestLock::default()),
            config: Config::new().set("lakewright.threads", 1).with(&config),
            handles: Arc::default(),
        }
    }

    /// A copy that goes its own way.
    pub fn fork(&self) -> Self {
        let clock = ManualClock::starting(self.clock.now());
        Self {
            store: self.store.fork(clock.clone()),
            clock,
            lock: Arc::new(TestLock::default()),
            config: self.config.clone(),
            handles: Arc::new(self.handles.load(Ordering::SeqCst).into()),
        }
    }

    /// The same table, for handles with other settings.
    pub fn with_settings(self, settings: &[(&str, &str)]) -> Self {
        Self { config: self.config.with(&settings.iter().copied().collect()), ..self }
    }

    /// The same table, still empty, with its instants in the local time of `zone`.
    pub fn with_local_timeline(self, zone: &str) -> Self {
        let path = format!("{FOLDER}/.hoodie/hoodie.properties");
        let properties = String::from_utf8_lossy(&self.store.read(&path)).replace("zone=UTC", "zone=LOCAL");
        self.store.write(&path, properties);
        self.with_settings(&[("lakewright.timeline.zone", zone)])
    }

    /// For a handle whose calls go through `client`.
    pub fn builder(&self, client: &FaultyStore) -> TableBuilder {
        Table::builder(format!("memory:///{FOLDER}"))
            .config(self.config.clone())
            .object_store(Arc::new(client.clone()))
            .clock(self.clock.clone())
            .lock_provider(self.lock.clone())
            .seed(self.handles.fetch_add(1, Ordering::SeqCst))
    }

    /// A new handle, as another process would have.
    pub fn open(&self) -> Table {
        self.client().0
    }

    /// A new handle, and the client through which its calls can be counted, failed or stalled.
    pub fn client(&self) -> (Table, FaultyStore) {
        let client = self.store.another_client();
        (self.builder(&client).open().unwrap(), client)
    }

    #[track_caller]
    pub fn upsert(&self, rows: &[Row]) -> WriteSummary {
        self.open().upsert(reader(batch(rows))).unwrap()
    }

    /// The latest snapshot, sorted.
    #[track_caller]
    pub fn rows(&self) -> Vec<Row> {
        scan(&self.open(), &ScanOptions::default()).unwrap()
    }

    /// The paths of the base and log files, whether committed or not.
    pub fn data_files(&self) -> Vec<String> {
        let is_data = |path: &String| !path.contains("/.hoodie");
        self.store.paths().into_iter().filter(is_data).collect()
    }

    /// The timeline files of instants that have not completed.
    pub fn unfinished_instants(&self) -> Vec<String> {
        let paths = self.store.paths();
        // A savepoint shares its commit's time.
        let state =
            |path| timeline_file(path).map(|(instant, done)| ((instant, path.contains(".savepoint")), done));
        let completed: Vec<_> =
            paths.iter().filter_map(|path| state(path).filter(|(_, done)| *done)).collect();
        let is_unfinished =
            |path| state(path).is_some_and(|(instant, _)| !completed.contains(&(instant, true)));
        paths.iter().filter(|path| is_unfinished(path)).cloned().collect()
    }
}

/// Asserts that [`Table::check`] finds nothing.
#[track_caller]
pub fn assert_sound(table: &Table) {
    let checked = table.check().unwrap();
    assert!(checked.is_sound() && checked.stray_files.is_empty(), "{checked}");
}

pub fn apply(table: &Table, change: &Change) -> Result<WriteSummary> {
    apply_once(table, change, None)
}

/// Applies `change` as a numbered batch of a job.
pub fn apply_once(table: &Table, change: &Change, source: Option<SourceBatch>) -> Result<WriteSummary> {
    let options = WriteOptions { batch: source };
    if let Change::DeleteOlderThan(ts) = change {
        return table.delete_where_with(&format!("ts < {ts}").parse()?, &options);
    }
    let (operation, rows) = input_of(change).unwrap();
    table.write(operation, reader(rows), &options)
}

/// `None` for a change that takes no rows.
pub fn input_of(change: &Change) -> Option<(Operation, RecordBatch)> {
    Some(match change {
        Change::Upsert(rows) => (Operation::Upsert, batch(rows)),
        Change::Insert(rows) => (Operation::Insert, batch(rows)),
        Change::Delete(rows) => (Operation::Delete, batch(rows)),
        Change::DeleteIds(ids) => {
            (Operation::Delete, columns([("id", Arc::new(Int64Array::from(ids.clone())) as ArrayRef)]))
        }
        Change::DeleteOlderThan(_) => return None,
        Change::OverwritePartitions(rows) => (Operation::OverwritePartitions, batch(rows)),
        Change::OverwriteTable(rows) => (Operation::OverwriteTable, batch(rows)),
    })
}

/// The rows of a scan, sorted.
pub fn scan(table: &Table, options: &ScanOptions) -> Result<Vec<Row>> {
    sorted_rows(table.scan(options)?)
}

/// The rows of a scan, sorted, and the checkpoint at which it ended.
pub fn scan_to_checkpoint(table: &Table, options: &ScanOptions) -> Result<(Vec<Row>, String)> {
    let scan = table.scan(options)?;
    let checkpoint = scan.checkpoint().unwrap();
    Ok((sorted_rows(scan)?, checkpoint))
}

fn sorted_rows(scan: lakewright::Scan) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in scan {
        rows.extend(rows_of(&batch?));
    }
    rows.sort();
    Ok(rows)
}

/// A scan of any columns, as one batch.
pub fn scan_batch(table: &Table, options: &ScanOptions) -> Result<RecordBatch> {
    let scan = table.scan(options)?;
    let schema = scan.schema();
    Ok(concat_batches(&schema, &scan.collect::<Result<Vec<_>, _>>()?)?)
}

/// The rows of all pages, sorted. Asserts that each page but the last is full.
pub fn scan_by_pages(table: &Table, options: &ScanOptions, page_size: usize) -> Result<Vec<Row>> {
    let mut page = table.page(options, page_size)?;
    let mut rows = Vec::new();
    while let Some(cursor) = &page.cursor {
        assert_eq!(page.rows.num_rows(), page_size, "a page before the last is not full");
        rows.extend(rows_of(&page.rows));
        page = table.next_page(cursor, page_size)?;
    }
    if page.rows.num_rows() > 0 {
        rows.extend(rows_of(&page.rows));
    }
    rows.sort();
    Ok(rows)
}

/// Options for a snapshot of the past: `time` is an instant, an ISO 8601 time or a checkpoint.
pub fn as_of(time: impl ToString) -> ScanOptions {
    ScanOptions { as_of: Some(time.to_string().parse().unwrap()), ..ScanOptions::default() }
}

/// Options for what has changed after `time`, deleted keys included.
pub fn since(time: impl ToString) -> ScanOptions {
    ScanOptions {
        since: Some(time.to_string().parse().unwrap()),
        with_deletes: true,
        ..ScanOptions::default()
    }
}

pub fn filtered(sql: &str) -> ScanOptions {
    ScanOptions { filter: Some(sql.parse().unwrap()), ..ScanOptions::default() }
}
