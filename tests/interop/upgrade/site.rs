//! One of Java's tables on a local disk, with its Spark job and the rows that it must hold.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use lakewright::{ScanOptions, Table, TableBuilder, TableType, TableVersion, UpgradeOptions};
use lakewright_test_servers::{Fixture, JavaError, JavaHudi, Options, Release};

use crate::support::{Change, Model, Row, TestLock, TestTable, batch, row, rows_of, scan};
use crate::upgrade::tables::{change, files_below, java_rows, job_settings, upload};

/// So short that three commits are compacted, cleaned and archived.
const UPKEEP: Options = &[
    ("hoodie.cleaner.commits.retained", "1"),
    ("hoodie.keep.min.commits", "2"),
    ("hoodie.keep.max.commits", "3"),
    ("hoodie.compact.inline.max.delta.commits", "2"),
];

pub struct Site {
    fixture: Fixture,
    job: HashMap<String, String>,
    model: Model,
    writes: i64,
}

impl Site {
    /// Unpacks a fixture and configures it.
    pub fn of(name: &str) -> Self {
        let fixture = Fixture::unpack(name);
        let job = java_properties::read(&fs::read(fixture.job_properties()).unwrap()[..]).unwrap();
        let payload = job.get("hoodie.datasource.write.payload.class");
        // Unless a job names a payload, 0.x lets the later commit win and 1.x the greater ordering value.
        let mut model = Model::new(payload.is_some() || name == "downgraded-cow-v6");
        model.apply(&Change::Insert(java_rows(&fixture)));
        let site = Self { fixture, job, model, writes: 0 };
        site.builder().config(job_settings(&site.fixture)).open().unwrap().configure().unwrap();
        site.age_pending_work();
        site
    }

    pub fn path(&self) -> PathBuf {
        self.fixture.table().canonicalize().unwrap()
    }

    pub fn builder(&self) -> TableBuilder {
        Table::builder(self.path().to_str().unwrap()).lock_provider(Arc::new(TestLock::default()))
    }

    pub fn open(&self) -> Table {
        self.builder().open().unwrap()
    }

    pub fn version(&self) -> TableVersion {
        self.open().spec().unwrap().version.unwrap()
    }

    /// The newest release whose own version the table has.
    pub fn native_release(&self) -> Release {
        Release::writing(self.version().max(TableVersion::V6) as u8)
    }

    /// A fixture that has just been remade has a failed write that is too recent to pass for dead. The date
    /// is the one that some archives give their files.
    fn age_pending_work(&self) {
        let long_ago = std::time::SystemTime::UNIX_EPOCH;
        let pending = self.open().status().unwrap().pending;
        for file in files_below(&self.path().join(".hoodie")) {
            if pending.iter().any(|work| file.to_str().unwrap().contains(work.instant.as_str())) {
                fs::File::open(file).unwrap().set_modified(long_ago).unwrap();
            }
        }
    }

    #[track_caller]
    pub fn we_change(&self, to: TableVersion, finalize: bool) {
        change(&self.open(), to, &UpgradeOptions { verify: true, finalize, dry_run: false }).unwrap();
        assert_eq!(self.version(), to);
    }

    /// The job upserts a new row, an update and a late row, and runs its services.
    pub fn java_writes(&mut self, release: Release, extra: Options) -> Result<(), JavaError> {
        self.writes += 1;
        let (ts, value) = (100 + self.writes, format!("write {} by {release}", self.writes));
        let rows = vec![row(ts, "a", ts, &value), row(2, "a", ts, &value), row(1, "b", -ts, &value)];
        self.java_upserts(release, rows, extra)
    }

    pub fn java_upserts(
        &mut self,
        release: Release,
        rows: Vec<Row>,
        extra: Options,
    ) -> Result<(), JavaError> {
        let has_logs = self.open().spec().unwrap().table_type == Some(TableType::MergeOnRead);
        let job = self.job.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let compaction = [("hoodie.compact.inline", if has_logs { "true" } else { "false" })];
        let options = [&job.collect::<Vec<_>>()[..], UPKEEP, &compaction, extra].concat();
        JavaHudi::get(release).write(&self.path(), "upsert", &batch(&rows), &options)?;
        self.model.apply(&Change::Upsert(rows));
        Ok(())
    }

    pub fn expected(&self) -> Vec<Row> {
        self.model.rows()
    }

    #[track_caller]
    pub fn assert_we_read(&self, when: &str) {
        assert_eq!(scan(&self.open(), &ScanOptions::default()).unwrap(), self.expected(), "we, {when}");
    }

    #[track_caller]
    pub fn assert_both_read(&self, release: Release, when: &str) {
        self.assert_we_read(when);
        let javas = JavaHudi::get(release).read(&self.path());
        assert_eq!(sorted(&javas.expect(when)), self.expected(), "{release}, {when}");
    }

    /// A copy, for looking at the stored timeline.
    pub fn stored(&self) -> TestTable {
        let place = TestTable::uncreated(&[]);
        upload(&self.path(), &place);
        place
    }
}

pub fn sorted(batch: &arrow::array::RecordBatch) -> Vec<Row> {
    let mut rows = if batch.num_rows() == 0 { Vec::new() } else { rows_of(batch) };
    rows.sort();
    rows
}
