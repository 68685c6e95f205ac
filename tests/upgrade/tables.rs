//! Tables whose version the tests change.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lakewright::{
    Clock, Config, Mode, Result, Table, TableType, TableVersion, UpgradeOptions, VersionChange,
};
use lakewright_test_servers::Fixture;

use crate::support::{
    Change, FOLDER, FaultyStore, Kind, ManualClock, Moment, NO_SERVICES, Row, TestTable, apply, batch,
    reader, row, rows, rows_of,
};

pub const TYPES: [TableType; 2] = [TableType::CopyOnWrite, TableType::MergeOnRead];
/// Long enough for a failed write that has no heartbeat to count as dead.
pub const AGES: Duration = Duration::from_secs(2 * 3600);

/// Upgrades or downgrades.
pub fn change(table: &Table, to: TableVersion, options: &UpgradeOptions) -> Result<VersionChange> {
    let is_down = table.spec()?.version > Some(to);
    if is_down { table.downgrade(to, options) } else { table.upgrade(to, options) }
}

#[track_caller]
pub fn go_to(place: &TestTable, to: TableVersion) -> VersionChange {
    change(&place.open(), to, &UpgradeOptions { verify: true, ..Default::default() }).unwrap()
}

#[track_caller]
pub fn finalize(place: &TestTable) {
    place.open().finalize_upgrade(Mode::Run).unwrap();
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// Copies a table into the place's store.
pub fn upload(folder: &Path, place: &TestTable) {
    upload_to(folder, &place.store, &place.clock, FOLDER);
}

/// Copies a table to `target` in a store, with its modification times. The clock ends at the last of them.
pub fn upload_to(folder: &Path, store: &FaultyStore, clock: &ManualClock, target: &str) {
    let modified = |path: &PathBuf| path.metadata().unwrap().modified().unwrap();
    let mut files = files_below(folder);
    files.retain(|path| path.extension().is_none_or(|extension| extension != "crc"));
    files.sort_by_key(modified);
    for file in files {
        clock.advance(modified(&file).duration_since(clock.now()).unwrap_or_default());
        let name = file.strip_prefix(folder).unwrap().display();
        store.write(&format!("{target}/{name}"), fs::read(&file).unwrap());
    }
}

/// The settings of the job that wrote a fixture, whose clock was in UTC.
pub fn job_settings(fixture: &Fixture) -> Config {
    let job = Config::from_properties(&fs::read(fixture.job_properties()).unwrap()).unwrap();
    job.set("lakewright.timeline.zone", "UTC")
}

/// Some time after a fixture was written.
pub fn long_after(fixture: &Fixture) -> SystemTime {
    fixture.job_properties().metadata().unwrap().modified().unwrap() + AGES
}

pub fn java_rows(fixture: &Fixture) -> Vec<Row> {
    let mut rows = rows_of(&fixture.snapshot());
    rows.sort();
    rows
}

/// A fixture in a store, not configured yet.
pub fn unconfigured(fixture: &Fixture) -> TestTable {
    let place = TestTable::uncreated(&[("lakewright.timeline.zone", "UTC")]);
    upload(&fixture.table(), &place);
    place.clock.advance(AGES);
    place
}

/// A fixture in a store, configured with its job's settings.
pub fn from_java(name: &str) -> TestTable {
    let fixture = Fixture::unpack(name);
    let place = unconfigured(&fixture);
    place.builder(&place.store).config(job_settings(&fixture)).open().unwrap().configure().unwrap();
    place
}

/// A table of ours with an archive, a clean, an overwrite whose old files remain and a failed write; if it is
/// merge-on-read, also with a pending compaction and logs before and after that.
pub fn busy(kind: Kind) -> TestTable {
    let short = [
        ("hoodie.clean.commits.retained", "1"),
        ("hoodie.keep.min.commits", "2"),
        ("hoodie.keep.max.commits", "3"),
    ];
    let place = TestTable::new(kind, &[&short, NO_SERVICES].concat());
    let table = place.open();
    let logs = kind.0 == TableType::MergeOnRead;
    place.upsert(&[rows(0..4, "a", 1, "first"), rows(4..8, "b", 1, "first")].concat());
    for ts in 2..6 {
        place.upsert(&[row(ts - 2, "a", ts, "updated")]);
        if logs && ts == 3 {
            table.compact(Mode::Run).unwrap();
        }
    }
    table.clean(Mode::Run).unwrap();
    assert!(table.archive(Mode::Run).unwrap().instants > 0);
    apply(&table, &Change::OverwritePartitions(rows(6..9, "b", 6, "overwritten"))).unwrap();
    if logs {
        table.schedule_compaction().unwrap().unwrap();
    }
    place.upsert(&[row(0, "a", 7, "latest"), row(6, "b", 7, "latest")]);
    fail_a_write(&place);
    place.clock.advance(AGES);
    place
}

/// Leaves a write that died just before its commit, with a fresh heartbeat.
pub fn fail_a_write(place: &TestTable) {
    let (table, client) = place.client();
    client.crash_at(Moment::Before, |call| call.is_write() && call.path.ends_with("commit"));
    table.upsert(reader(batch(&[row(1, "a", 99, "failed"), row(30, "c", 99, "failed")]))).unwrap_err();
}

/// Rewrites `hoodie.properties`, as another engine would. An empty value removes its key.
pub fn set_properties(place: &TestTable, changes: &[(&str, &str)]) {
    let path = place.meta("hoodie.properties");
    let mut properties = java_properties::read(&place.store.read(&path)[..]).unwrap();
    properties.extend(changes.iter().map(|(key, value)| (key.to_string(), value.to_string())));
    properties.retain(|_, value| !value.is_empty());
    let mut bytes = Vec::new();
    java_properties::write(&mut bytes, &properties).unwrap();
    place.store.write(&path, bytes);
}
