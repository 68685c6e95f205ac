//! A change that is stopped at any storage call leaves the same rows, and a rerun finishes it.

use lakewright::TableVersion::{self, V6, V8, V9};
use lakewright::{Clock, Mode, TableType, UpgradeOptions};

use super::tables::{busy, change, finalize, from_java, go_to};
use crate::support::{Call, Kind, Moment, TestTable, assert_sound, is_sweep, row};

const FINALIZING: UpgradeOptions = UpgradeOptions { dry_run: false, verify: false, finalize: true };

/// The calls of an undisturbed change. A kill before a read leaves what a kill before the next write does, so
/// only a sweep tries the reads.
fn kill_points(start: &TestTable, to: TableVersion) -> Vec<Call> {
    let (table, client) = start.fork().client();
    let opening = client.calls().len();
    change(&table, to, &FINALIZING).unwrap();
    client.calls().into_iter().skip(opening).filter(|call| is_sweep() || call.is_write()).collect()
}

fn killed_at(start: &TestTable, to: TableVersion, number: usize, moment: Moment) -> TestTable {
    let place = start.fork();
    let (table, client) = place.client();
    client.crash_at(moment, move |call| call.number == number);
    change(&table, to, &FINALIZING).unwrap_err();
    place
}

/// hudi#11510: `hoodie.properties` turned up empty. Here every state must open, as the old version or the new.
fn survives_every_kill(start: &TestTable, to: TableVersion) {
    let (expected, archived) = (start.rows(), start.archived());
    let from = start.open().spec().unwrap().version;
    let points = kill_points(start, to);
    assert!(points.len() > 10);
    for call in points {
        let place = killed_at(start, to, call.number, Moment::Before);
        assert!([from, Some(to)].contains(&place.open().spec().unwrap().version), "{call:?}");
        assert_eq!(place.rows(), expected, "{call:?}");

        let began = place.clock.now();
        change(&place.open(), to, &FINALIZING).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        assert!(place.clock.now().duration_since(began).unwrap().as_secs() < 1, "the rerun waited: {call:?}");
        assert_eq!(place.open().spec().unwrap().version, Some(to));
        assert_eq!(place.rows(), expected, "{call:?}");
        assert_eq!(place.archived(), archived, "{call:?}");
        assert_eq!(place.unfinished_instants(), [""; 0], "{call:?}");
        let is_left = |path: &&String| path.contains("savepoint") || path.contains(".lakewright/upgrade");
        assert_eq!(place.store.paths().iter().find(is_left), None, "{call:?}");
    }
}

#[test]
fn javas_merge_on_read_table_survives_a_kill_anywhere_in_its_upgrade() {
    survives_every_kill(&from_java("busy-mor-v6"), V9);
}

#[test]
fn a_merge_on_read_table_survives_a_kill_anywhere_in_its_downgrade() {
    survives_every_kill(&busy(Kind::MOR), V6);
}

#[test]
fn a_copy_on_write_table_survives_a_kill_anywhere_in_either_direction() {
    survives_every_kill(&busy(Kind(TableType::CopyOnWrite, V6)), V8);
    survives_every_kill(&busy(Kind::COW), if is_sweep() { V6 } else { V8 });
}

#[test]
fn backing_out_of_an_unfinalized_upgrade_survives_a_kill_anywhere() {
    let place = busy(Kind(TableType::CopyOnWrite, V6));
    go_to(&place, V9);
    place.upsert(&[row(0, "a", 8, "since the upgrade")]);
    place.open().archive(Mode::Run).unwrap();
    survives_every_kill(&place, V6);
}

/// hudi#11510. Java replaces the properties by way of a backup, and was killed with only that in place.
#[test]
fn properties_that_java_left_half_updated_are_whole_after_a_kill_anywhere() {
    let start = TestTable::new(Kind(TableType::CopyOnWrite, V8), &[]);
    start.upsert(&[row(1, "a", 1, "kept")]);
    let path = start.meta("hoodie.properties");
    start.store.write(&format!("{path}.backup"), start.store.read(&path));
    start.store.write(&path, "");
    for call in kill_points(&start, V9) {
        for moment in [Moment::Before, Moment::After] {
            let place = killed_at(&start, V9, call.number, moment);
            assert_eq!(place.rows(), start.rows(), "{call:?}");
            go_to(&place, V9);
            assert_eq!(place.names_in(""), ["hoodie.properties"], "{call:?}");
        }
    }
}

#[test]
fn a_call_that_lands_but_reports_failure_is_as_safe() {
    let start = busy(Kind(TableType::MergeOnRead, V6));
    let expected = start.rows();
    for call in kill_points(&start, V9).into_iter().step_by(if is_sweep() { 1 } else { 7 }) {
        let place = start.fork();
        let (table, client) = place.client();
        client.fail_at(Moment::After, move |other| other.number == call.number);
        // The same handle tries again.
        change(&table, V9, &FINALIZING).or_else(|_| change(&table, V9, &FINALIZING)).unwrap();
        assert_eq!((place.rows(), place.open().spec().unwrap().version), (expected.clone(), Some(V9)));
    }
}

#[test]
fn what_is_written_cleaned_and_archived_after_a_kill_is_in_the_rerun() {
    for (from, to) in [(V6, V9), (V9, V6)] {
        let start = busy(Kind(TableType::MergeOnRead, from));
        for call in kill_points(&start, to).into_iter().step_by(if is_sweep() { 1 } else { 9 }) {
            let place = killed_at(&start, to, call.number, Moment::Before);
            let table = place.open();
            table.rollback(None, Mode::Run).unwrap();
            for ts in 10..14 {
                place.upsert(&[row(0, "a", ts, "in between"), row(ts, "b", ts, "in between")]);
                table.compact(Mode::Run).unwrap();
            }
            table.clean(Mode::Run).unwrap();
            table.archive(Mode::Run).unwrap();
            let (expected, instants) = (place.rows(), place.whole_timeline());
            assert_eq!(expected.len(), start.rows().len() + 4, "{call:?}");

            go_to(&place, to);
            finalize(&place);
            assert_eq!((place.rows(), place.whole_timeline()), (expected, instants), "{call:?}");
            assert_sound(&place.open());
        }
    }
}

#[test]
fn finalizing_an_interrupted_change_abandons_it() {
    let place = busy(Kind(TableType::CopyOnWrite, V6));
    let expected = place.rows();
    let (table, client) = place.client();
    client.crash_at(Moment::Before, |call| call.is_write() && call.path.ends_with("hoodie.properties"));
    table.upgrade(V9, &UpgradeOptions::default()).unwrap_err();
    assert!(!place.open().status().unwrap().awaits_finalize.unwrap().switched);
    finalize(&place);
    assert_eq!(place.store.paths().iter().find(|path| path.contains("/timeline/")), None);
    assert_eq!((place.rows(), place.open().spec().unwrap().version), (expected, Some(V6)));
}
