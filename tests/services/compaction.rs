//! Reads give the same rows before, during and after a compaction.

use lakewright::{ScanOptions, TableVersion};

use super::*;
use crate::support::{assert_sound, scan, since};

fn base_rows(place: &TestTable) -> Vec<Row> {
    scan(&place.open(), &ScanOptions { read_optimized: true, ..Default::default() }).unwrap()
}

fn logs(place: &TestTable) -> Vec<String> {
    place.data_files().into_iter().filter(|path| path.contains(".log.")).collect()
}

#[test]
fn snapshot_and_incremental_reads_are_the_same_before_during_and_after() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, NO_SERVICES);
        let first = place.open().timeline().unwrap()[0].instant;
        let reads = move |place: &TestTable| (place.rows(), scan(&place.open(), &since(first)).unwrap());
        let never_compacted = place.fork();
        place.open().schedule_compaction().unwrap().unwrap();
        assert_eq!(reads(&place), reads(&never_compacted));

        for place in [&place, &never_compacted] {
            update(place, 7);
        }
        let expected = reads(&never_compacted);
        assert_eq!(reads(&place), expected);
        let (table, client) = place.client();
        let (reader, meanwhile) = (place.clone(), expected.clone());
        client.stall_at(Moment::After, Call::writes_data_file, move || assert_eq!(reads(&reader), meanwhile));
        assert_eq!(table.compact(Mode::Run).unwrap().instants.len(), 2);
        assert_eq!(reads(&place), expected);
        assert_eq!(base_rows(&place), expected.0);
    }
}

#[test]
fn a_write_that_a_new_plan_would_hide_is_repeated_after_it() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, NO_SERVICES);
        let (alone, compactor) = (place.fork(), place.clone());
        update(&alone, 7);
        let (table, client) = place.client();
        let compact = move || _ = compactor.open().compact(Mode::Run).unwrap();
        client.stall_at(Moment::After, Call::writes_data_file, compact);
        assert_eq!(apply(&table, &Change::Upsert(rows(0..2, "a", 7, "update 7"))).unwrap().attempts, 2);
        assert_eq!(place.rows(), alone.rows());
        assert_sound(&table);
    }
}

#[test]
fn a_group_that_loses_every_row_or_is_overwritten_under_a_plan_stays_empty() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, NO_SERVICES);
        commit(&place, Change::Delete(rows(0..2, "b", 2, "")));
        place.open().schedule_compaction().unwrap().unwrap();
        commit(&place, Change::OverwritePartitions(rows(50..52, "a", 3, "instead")));
        place.open().compact(Mode::Run).unwrap();
        assert_eq!((place.rows(), base_rows(&place)), (rows(50..52, "a", 3, "instead"), place.rows()));
        assert_sound(&place.open());
    }
}

#[test]
fn an_empty_leftover_log_hides_nothing() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, NO_SERVICES);
        let expected = place.rows();
        // A retried task leaves such a file, and its name sorts before the real one's.
        let real = logs(&place).remove(0);
        let (stem, _) = real.split_once(".log.").unwrap();
        let leftover = format!("{stem}.log.1_0-0-0");
        assert!(leftover < real);
        place.store.write(&leftover, "");
        assert_eq!(place.rows(), expected, "{kind:?}");
        place.open().compact(Mode::Run).unwrap();
        assert_eq!(base_rows(&place), expected);
    }
}

#[test]
fn a_damaged_committed_block_fails_reads_and_compaction() {
    let cut = |log: &[u8]| log[..log.len() - 20].to_vec();
    let overwritten = |log: &[u8]| [&log[..log.len() / 2], &vec![0xff; log.len().div_ceil(2)]].concat();
    for kind in merge_on_read_kinds().filter(|kind| kind.1 != TableVersion::V8) {
        for damage in [cut, overwritten] {
            let place = untidy(kind, NO_SERVICES);
            let (expected, log) = (place.rows(), logs(&place).remove(0));
            let whole = place.store.read(&log);
            place.store.write(&log, damage(&whole));
            let name = log.rsplit('/').next().unwrap();
            assert_fails(scan(&place.open(), &ScanOptions::default()), ErrorKind::Corrupt, name);
            assert_fails(place.open().compact(Mode::Run), ErrorKind::Corrupt, name);

            place.store.write(&log, whole);
            place.open().compact(Mode::Run).unwrap();
            assert_eq!(base_rows(&place), expected);
        }
    }
}
