//! A restore takes effect for readers at once and whole.

use lakewright::{ScanOptions, TableVersion};

use super::*;
use crate::reading::past::earliest_usable;
use crate::support::{EAGER_SERVICES, as_of, assert_sound, scan, scan_to_checkpoint, since};

fn save(place: &TestTable) -> InstantTime {
    place.open().savepoint(None, "", Mode::Run).unwrap().instant
}

#[test]
fn it_undoes_writes_and_services_of_every_kind_and_the_table_goes_on() {
    for kind in Kind::ALL {
        let place = untidy(kind, EAGER_SERVICES);
        let (table, untouched) = (place.open(), place.fork());
        let savepoint = save(&place);
        (3..7).for_each(|ts| _ = update(&place, ts));
        commit(&place, Change::OverwritePartitions(rows(0..3, "b", 9, "instead")));
        CLUSTER(&table, Mode::Run).unwrap();
        (7..10).for_each(|ts| _ = update(&place, ts));
        die_while_writing(&place, rows(0..2, "c", 9, "lost"));
        assert_fails(table.restore(None, Mode::Run), ErrorKind::Busy, "is taken");
        place.clock.advance(LAPSE);

        let before = contents(&place);
        let foretold = table.restore(None, Mode::DryRun).unwrap();
        assert!(contents(&place) == before);
        let restored = table.restore(Some(savepoint), Mode::Run).unwrap();
        assert_eq!((restored.instants, restored.files_deleted), (foretold.instants, foretold.files_deleted));
        assert_eq!(place.rows(), untouched.rows(), "{kind:?}");
        assert_eq!(table.restore(None, Mode::Run).unwrap().instants, []);

        table.delete_savepoint(savepoint, Mode::Run).unwrap();
        assert_eq!(scan(&table, &as_of(savepoint)).unwrap(), untouched.rows());
        for ts in 2..9 {
            [&place, &untouched].iter().for_each(|place| _ = update(place, ts));
            assert_eq!(place.rows(), untouched.rows(), "{kind:?}");
        }
        assert_sound(&table);
    }
}

#[test]
fn wherever_it_dies_readers_see_one_whole_snapshot_and_a_rerun_finishes_it() {
    for kind in kinds_for_long_tests() {
        let place = untidy(kind, KEEP_LITTLE);
        place.open().schedule_compaction().unwrap();
        update(&place, 3);
        let (savepoint, saved_rows) = (save(&place), place.rows());
        let undone = update(&place, 4);
        COMPACT(&place.open(), Mode::Run).unwrap();
        update(&place, 5);
        assert!(CLEAN(&place.open(), Mode::Run).unwrap() > 0 || kind.0 == TableType::MergeOnRead);
        let (latest_rows, checkpoint) = scan_to_checkpoint(&place.open(), &ScanOptions::default()).unwrap();

        crash_after_each_change(
            &place,
            |table| table.restore(None, Mode::Run),
            |place| {
                let table = place.open();
                let has_begun = place.store.paths().iter().any(|path| path.contains(".restore"));
                assert_eq!(&place.rows(), if has_begun { &saved_rows } else { &latest_rows });
                assert_eq!(scan(&table, &as_of(savepoint)).unwrap(), saved_rows);
                if has_begun {
                    let earliest = earliest_usable(&scan(&table, &as_of(undone)).unwrap_err());
                    assert!(*earliest <= *savepoint.as_str() && scan(&table, &as_of(earliest)).is_ok());
                    assert_fails(scan(&table, &since(&checkpoint)), ErrorKind::Expired, "undone");
                }
                if place.unfinished_instants().iter().any(|path| path.contains(".restore")) {
                    let write = apply(&table, &Change::Upsert(rows(0..1, "a", 9, "refused")));
                    assert_fails(write, ErrorKind::Busy, "lakewright restore");
                }
                table.restore(None, Mode::Run).unwrap();
                COMPACT(&table, Mode::Run).unwrap();
                assert_eq!((place.rows(), place.unfinished_instants()), (saved_rows.clone(), vec![]));
                assert_sound(&table);
            },
        );
    }
}

#[test]
fn a_read_that_began_before_it_is_exact_or_expires() {
    for kind in [Kind::COW, Kind::MOR] {
        let place = untidy(kind, NO_SERVICES);
        save(&place);
        update(&place, 3);
        let table = place.open();
        let plan = table.plan_scan(&ScanOptions::default()).unwrap();
        let cursor = table.page(&ScanOptions::default(), 1).unwrap().cursor.unwrap();
        table.restore(None, Mode::Run).unwrap();
        let read = plan.read_all().collect::<Result<Vec<_>, _>>().map_err(Into::into);
        assert_fails(read, ErrorKind::Expired, "undone");
        assert_fails(place.open().next_page(&cursor, 1), ErrorKind::Expired, "undone");
    }
}

#[test]
fn a_write_that_began_before_the_savepoint_and_ended_after_it_is_undone() {
    for kind in Kind::ALL {
        let place = untidy(kind, KEEP_LITTLE);
        let (expected, rival) = (place.fork(), place.clone());
        update(&expected, 3);
        let (table, client) = place.client();
        client.stall_at(Moment::Before, Call::writes_data_file, move || {
            update(&rival, 3);
            save(&rival);
        });
        let slow = apply(&table, &Change::Upsert(rows(0..2, "b", 5, "slow"))).unwrap().instant.unwrap();
        let (_, checkpoint) = scan_to_checkpoint(&table, &ScanOptions::default()).unwrap();

        assert_eq!(table.restore(None, Mode::Run).unwrap().instants, [slow]);
        let (restored, fresh) = scan_to_checkpoint(&table, &ScanOptions::default()).unwrap();
        assert_eq!(restored, expected.rows());
        assert_fails(scan(&table, &as_of(&checkpoint)), ErrorKind::Expired, slow.as_str());
        update(&place, 4);
        assert_eq!(scan(&table, &since(fresh)).unwrap(), rows(0..2, "a", 4, "update 4"));
    }
}

#[test]
fn a_handle_that_saw_a_compaction_before_the_restore_reads_its_second_run() {
    let place = untidy(Kind(TableType::MergeOnRead, TableVersion::V6), NO_SERVICES);
    let table = place.open();
    table.schedule_compaction().unwrap();
    commit(&place, Change::Insert(rows(0..1, "c", 1, "appended")));
    let saved_rows = place.rows();
    save(&place);
    for _ in 0..2 {
        table.compact(Mode::Run).unwrap();
        assert_eq!(scan(&table, &ScanOptions::default()).unwrap(), saved_rows);
        update(&place, 3);
        table.restore(None, Mode::Run).unwrap();
    }
}
