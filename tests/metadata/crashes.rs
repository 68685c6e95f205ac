//! hudi#10628: the metadata table listed files that were gone. Wherever an action stops, it must match the commits.

use std::time::Duration;

use lakewright::{ClusterOptions, Mode, Result, Table, TableType, TableVersion, UpgradeOptions};

use super::{advertised, with_every_index};
use crate::support::{Change, Kind, Moment, TestTable, apply, assert_sound, is_sweep, row, rows};

const OLD_MOR: Kind = Kind(TableType::MergeOnRead, TableVersion::V6);

fn after_commits(kind: Kind, commits: i64) -> TestTable {
    let place = with_every_index(kind);
    for ts in 0..commits {
        place.upsert(&[row(0, "a", ts, "old"), row(10 + ts, "b", ts, "old")]);
    }
    place
}

/// Kills `action` at its writes to the store: in a sweep at each, and otherwise at a dozen.
fn survives_kills<T>(start: &TestTable, action: impl Fn(&Table) -> Result<T>, recover: impl Fn(&Table)) {
    let undisturbed = start.fork();
    let (table, client) = undisturbed.client();
    action(&table).unwrap();
    let indexes = advertised(&undisturbed);
    let writes: Vec<_> = client.calls().into_iter().filter(|call| call.is_write()).collect();
    let step = if is_sweep() { 1 } else { writes.len() / 12 + 1 };
    for call in writes.into_iter().step_by(step) {
        println!("{call:?}");
        let place = start.fork();
        let (table, client) = place.client();
        client.crash_at(Moment::Before, move |other| other.number == call.number);
        drop(action(&table));
        let checked = place.open().check().unwrap();
        assert!(checked.is_sound(), "{checked}");

        place.clock.advance(Duration::from_hours(2));
        recover(&place.open());
        for ts in 50..54 {
            assert_eq!(
                place.upsert(&[row(0, "a", ts, "after"), row(ts, "b", ts, "after")]).warnings,
                [""; 0]
            );
        }
        assert_eq!(advertised(&place), indexes);
        assert_sound(&place.open());
    }
}

fn upsert(table: &Table) -> Result<impl Sized + use<>> {
    apply(table, &Change::Upsert([rows(0..2, "a", 40, "new"), rows(10..11, "b", 40, "new")].concat()))
}

#[test]
fn a_write_and_the_services_after_it_may_be_killed_anywhere() {
    for kind in Kind::ALL.into_iter().filter(|kind| is_sweep() || [Kind::COW, OLD_MOR].contains(kind)) {
        // The first write builds the metadata table, and later ones compact, clean and archive both tables.
        for commits in if is_sweep() { vec![0, 1, 2, 3, 24, 25, 26] } else { vec![0, 5] } {
            survives_kills(&after_commits(kind, commits), upsert, |_| ());
        }
    }
}

#[test]
fn a_clustering_may_be_killed_anywhere() {
    let sorted = ClusterOptions { sort_by: vec!["ts".into()] };
    for kind in Kind::ALL.into_iter().filter(|kind| is_sweep() || *kind == Kind::MOR) {
        survives_kills(&after_commits(kind, 2), |table| table.cluster(&sorted, Mode::Run), |_| ());
    }
}

/// hudi#14171: a change of version removed the metadata table of a merge-on-read table.
#[test]
fn a_change_of_version_may_be_killed_anywhere_and_keeps_the_metadata_table() {
    let options = UpgradeOptions::default();
    let upgrade = |table: &Table| table.upgrade(TableVersion::V9, &options);
    let downgrade = |table: &Table| table.downgrade(TableVersion::V6, &options);
    // These writers would not build one of their own accord.
    let start = after_commits(OLD_MOR, 2).with_settings(&[("hoodie.metadata.enable", "false")]);
    let indexes = advertised(&start);
    assert_eq!(indexes, "bloom_filters,column_stats,files,record_index");
    survives_kills(&start, upgrade, |table| drop(upgrade(table).unwrap()));
    upgrade(&start.open()).unwrap();
    assert_eq!(advertised(&start), indexes);
    survives_kills(&start, downgrade, |table| drop(downgrade(table).unwrap()));
    downgrade(&start.open()).unwrap();
    assert_eq!(advertised(&start), indexes);
}

#[test]
fn a_restore_may_be_killed_anywhere() {
    for kind in Kind::ALL.into_iter().filter(|kind| is_sweep() || *kind == OLD_MOR) {
        let place = after_commits(kind, 2).with_settings(&[("hoodie.metadata.enable", "false")]);
        place.open().savepoint(None, "", Mode::Run).unwrap();
        upsert(&place.open()).unwrap();
        let restore = |table: &Table| table.restore(None, Mode::Run);
        survives_kills(&place, restore, |table| drop(restore(table).unwrap()));
    }
}
