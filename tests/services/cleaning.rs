//! Cleaning keeps every file that the retention, a plan, a savepoint or a reader needs.

use chrono::{DateTime, Utc};
use lakewright::{Clock, ScanOptions, TableVersion};

use super::*;
use crate::support::{EAGER_SERVICES, as_of, assert_sound, rows_of, scan};

#[test]
fn a_files_age_counts_from_when_it_was_replaced() {
    let place = TestTable::new(Kind::COW, &[NO_SERVICES[0], ("hoodie.clean.hours.retained", "12")]);
    let table = place.open();
    update(&place, 1);
    place.clock.advance(20 * HOUR);
    let (then, old_rows) = (DateTime::<Utc>::from(place.clock.now()).to_rfc3339(), place.rows());
    let cursor = table.page(&ScanOptions::default(), 1).unwrap().cursor.unwrap();
    place.clock.advance(HOUR);
    let replacing = update(&place, 2);
    place.clock.advance(11 * HOUR);
    update(&place, 3);
    assert_eq!(table.clean(Mode::Run).unwrap().files_deleted, 0);
    assert_eq!(scan(&table, &as_of(&then)).unwrap(), old_rows);

    place.clock.advance(2 * HOUR);
    assert_eq!(table.clean(Mode::Run).unwrap().files_deleted, 1);
    let remedy = format!("the earliest usable instant is {replacing}");
    assert_fails(scan(&table, &as_of(&then)), ErrorKind::Expired, &remedy);
    assert_fails(place.open().next_page(&cursor, 1), ErrorKind::Expired, &remedy);
    assert_eq!(scan(&table, &as_of(replacing)).unwrap(), rows(0..2, "a", 2, "update 2"));
}

#[test]
fn each_policy_keeps_what_it_says() {
    for (key, versions_kept) in
        [("hoodie.clean.commits.retained", 4), ("hoodie.clean.fileversions.retained", 3)]
    {
        let place = TestTable::new(Kind::COW, &[NO_SERVICES[0], (key, "3")]);
        let commits: Vec<_> = (0..7).map(|ts| update(&place, ts)).collect();
        place.open().clean(Mode::Run).unwrap();
        assert_eq!(place.data_files().len(), versions_kept);
        let is_readable = |commit: &&InstantTime| scan(&place.open(), &as_of(commit)).is_ok();
        assert!(commits.iter().filter(is_readable).eq(&commits[7 - versions_kept..]), "{key}");
    }
}

#[test]
fn the_files_of_a_pending_plan_are_never_deleted() {
    let one_version = [NO_SERVICES[0], ("hoodie.clean.fileversions.retained", "1")];
    for (kind, settings) in merge_on_read_kinds().flat_map(|kind| [(kind, KEEP_LITTLE), (kind, &one_version)])
    {
        let place = untidy(kind, settings);
        let (table, inputs) = (place.open(), place.data_files());
        let plan = table.schedule_compaction().unwrap().unwrap();
        (3..6).for_each(|ts| _ = update(&place, ts));
        let expected = place.rows();
        assert_eq!(table.clean(Mode::Run).unwrap().blocked_by, Some(format!("pending compaction {plan}")));
        assert!(inputs.iter().all(|file| place.data_files().contains(file)));

        table.compact(Mode::Run).unwrap();
        assert!(table.clean(Mode::Run).unwrap().files_deleted > 0);
        assert_eq!(place.rows(), expected);
    }
}

/// Java's non-blocking writers make such logs. Ours would conflict, so the commit is moved by hand.
#[test]
fn a_log_whose_commit_spans_a_compaction_outlives_cleaning_and_archival() {
    for kind in merge_on_read_kinds().filter(|kind| kind.1 != TableVersion::V6) {
        let place = untidy(kind, KEEP_LITTLE);
        let slow = update(&place, 7);
        let expected = place.rows();
        let mut hidden = contents(&place);
        hidden
            .retain(|(path, _)| path.contains(&format!("/{slow}")) || path.contains(&format!("_{slow}.log")));
        hidden.iter().for_each(|(path, _)| place.store.remove(path));
        place.clock.advance(HOUR);
        place.open().compact(Mode::Run).unwrap();
        place.clock.advance(HOUR);
        let now = DateTime::<Utc>::from(place.clock.now()).format("%Y%m%d%H%M%S%3f");
        for (path, bytes) in hidden {
            let completed = path.split_once(&format!("/{slow}_"));
            place.store.write(
                &completed.map_or(path.clone(), |(folder, _)| format!("{folder}/{slow}_{now}.deltacommit")),
                bytes,
            );
        }

        for ts in 2..9 {
            commit(&place, Change::Upsert(rows(0..2, "b", ts, "later")));
            CLEAN(&place.open(), Mode::Run).and_then(|_| ARCHIVE(&place.open(), Mode::Run)).unwrap();
            assert_eq!(place.rows()[..8], expected[..8]);
        }
        assert!(place.open().timeline().unwrap().iter().all(|entry| entry.instant != slow));
        place.open().compact(Mode::Run).unwrap();
        assert_eq!(place.rows()[..8], expected[..8]);
    }
}

#[test]
fn a_scan_and_a_cursor_outlast_any_number_of_commits_and_then_let_go() {
    for kind in [Kind::COW, Kind::MOR] {
        let place = untidy(kind, EAGER_SERVICES);
        let (table, expected) = (place.open(), place.rows());
        let scanning = table.scan(&ScanOptions::default()).unwrap();
        let mut page = place.open().page(&ScanOptions::default(), 2).unwrap();
        let mut paged = rows_of(&page.rows);
        let mut ts = 2..;
        while let Some(cursor) = page.cursor {
            ts.by_ref().take(3).for_each(|ts| _ = update(&place, ts));
            assert!(table.status().unwrap().cleaning_blocked_by.unwrap().contains("lease"));
            page = place.open().next_page(&cursor, 2).unwrap();
            paged.extend(rows_of(&page.rows));
        }
        let scanned = scanning.flat_map(|batch| rows_of(&batch.unwrap())).collect();
        for mut read in [paged, scanned] {
            read.sort();
            assert_eq!(read, expected);
        }
        place.clock.advance(HOUR);
        assert!(table.clean(Mode::Run).unwrap().files_deleted > 0);
        assert!(!place.store.paths().iter().any(|path| path.contains("lease")));
    }
}

#[test]
fn a_savepoint_keeps_its_files_until_it_is_deleted() {
    for kind in [Kind::COW, Kind::ALL[5]] {
        let place = untidy(kind, EAGER_SERVICES);
        let (table, saved_rows) = (place.open(), place.rows());
        let savepoint = table.savepoint(None, "", Mode::Run).unwrap().instant;
        (3..12).for_each(|ts| _ = update(&place, ts));
        assert_eq!(scan(&table, &as_of(savepoint)).unwrap(), saved_rows);
        assert_eq!(table.status().unwrap().archival_blocked_by, Some(format!("savepoint {savepoint}")));

        table.delete_savepoint(savepoint, Mode::Run).unwrap();
        assert_fails(scan(&table, &as_of(savepoint)), ErrorKind::Expired, "earliest usable");
        (12..18).for_each(|ts| _ = update(&place, ts));
        let is_saved = |path: &&String| path.contains("part=a") && path.contains(savepoint.as_str());
        assert_eq!(place.data_files().iter().find(is_saved), None);
        assert_sound(&table);
    }
}
