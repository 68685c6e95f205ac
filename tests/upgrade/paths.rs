//! Every path between the versions, and what a change leaves behind.

use std::time::Duration;

use lakewright::TableVersion::{V4, V5, V6, V8, V9};
use lakewright::{ErrorKind, Mode, ScanOptions, Table, TableType, UpgradeOptions};
use lakewright_test_servers::{Fixture, S3};

use super::tables::{TYPES, busy, change, finalize, from_java, go_to, java_rows};
use crate::support::{
    Kind, NO_SERVICES, TestTable, as_of, assert_sound, batch, is_sweep, reader, row, rows, scan,
    scan_to_checkpoint, since,
};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[test]
fn every_path_keeps_the_rows_and_the_history_and_leaves_a_table_that_can_be_written() {
    for kind in Kind::ALL {
        let start = busy(kind);
        let (expected, instants) = (start.rows(), start.whole_timeline());
        for to in [V6, V8, V9].into_iter().filter(|to| *to != kind.1) {
            let place = start.fork();
            let change = go_to(&place, to);
            assert_eq!((change.from, change.verified_rows), (kind.1, Some(expected.len() as u64)));
            assert_eq!(place.open().spec().unwrap(), Kind(kind.0, to).spec());
            assert_eq!(place.rows(), expected, "{kind:?} to {to}");
            assert_eq!(place.unfinished_instants(), [""; 0]);
            let kept = place.whole_timeline();
            assert!(instants.iter().all(|instant| kept.contains(instant)), "{kind:?} to {to}");

            finalize(&place);
            place.upsert(&[row(0, "a", 8, "after")]);
            place.open().clean(Mode::Run).unwrap();
            place.open().archive(Mode::Run).unwrap();
            assert_eq!(place.rows(), [&[row(0, "a", 8, "after")], &expected[1..]].concat());
            assert_sound(&place.open());
        }
    }
}

/// hudi#13098: a downgrade failed once there was an archive. Java's own round trip stores entries three times.
#[test]
fn going_up_down_and_up_keeps_every_history_entry_once() {
    for name in ["busy-cow-v6", "busy-mor-v6"] {
        for finalizes in [false, true] {
            let place = from_java(name);
            let archived = place.archived();
            assert!(archived.len() > 3);
            for to in [V9, V6, V9, V8, V6] {
                go_to(&place, to);
                if finalizes {
                    finalize(&place);
                }
                assert_eq!(place.archived(), archived, "{name} at version {to}");
                assert_eq!(place.rows(), java_rows(&Fixture::unpack(name)));
            }
        }
    }
}

/// hudi#19052: a long archive was converted ten entries at a time.
#[test]
fn a_long_history_is_converted_whole_in_a_few_storage_calls() {
    let short = [("hoodie.clean.commits.retained", "2"), ("hoodie.keep.min.commits", "3")];
    let place = TestTable::new(Kind(TableType::CopyOnWrite, V6), &short);
    let table = place.open();
    for ts in 0..if is_sweep() { 3000 } else { 200 } {
        table.upsert(reader(batch(&[row(1, "a", ts, "again")]))).unwrap();
    }
    let instants = place.whole_timeline();
    for to in [V8, V6] {
        let (table, client) = place.client();
        change(&table, to, &UpgradeOptions { finalize: true, ..Default::default() }).unwrap();
        assert_eq!(place.whole_timeline(), instants);
        let on_history = |path: &str| path.contains("/history") || path.contains("/archived");
        assert!(client.calls().iter().filter(|call| on_history(&call.path)).count() < 60);
    }
}

/// hudi#13908: a downgrade failed on an indexing action.
#[test]
fn every_kind_of_action_is_carried_down_and_up() {
    let place = busy(Kind::MOR);
    let table = place.open();
    table.rollback(None, Mode::Run).unwrap();
    table.compact(Mode::Run).unwrap();
    let saved = place.upsert(&[row(20, "a", 1, "saved")]).instant;
    table.savepoint(saved, "mine", Mode::Run).unwrap();
    place.upsert(&[row(21, "a", 1, "undone")]);
    table.restore(saved, Mode::Run).unwrap();
    table.insert(reader(batch(&[row(22, "a", 1, "small")]))).unwrap();
    table.cluster(&lakewright::ClusterOptions { sort_by: vec!["id".into()] }, Mode::Run).unwrap();
    let time = place.active().pop().unwrap().0.parse::<u64>().unwrap() + 1;
    for name in [format!("{time}.indexing.requested"), format!("{time}_{time}.indexing")] {
        place.store.write(&place.meta(&format!("timeline/{name}")), "Java's plan");
    }
    let before = place.active();
    for action in
        ["commit", "deltacommit", "replacecommit", "clean", "rollback", "restore", "savepoint", "indexing"]
    {
        assert!(before.iter().any(|(_, stored)| stored == action), "no {action}");
    }
    for to in [V6, V9] {
        go_to(&place, to);
        finalize(&place);
        assert!(before.iter().all(|instant| place.active().contains(instant)), "at version {to}");
        assert_eq!(place.active().iter().filter(|(_, action)| action == "savepoint").count(), 1);
        let clusterings = place.store.paths().iter().filter(|path| path.contains(".clustering.")).count();
        assert_eq!(clusterings, if to == V9 { 2 } else { 0 });
    }
}

#[test]
fn versions_4_and_5_are_upgraded() {
    for (name, from) in [("downgraded-cow-v4", V4), ("busy-mor-v5", V5)] {
        let (start, expected) = (from_java(name), java_rows(&Fixture::unpack(name)));
        let refusal = start.open().upsert(reader(batch(&expected))).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        for to in [V6, V8, V9] {
            let place = start.fork();
            assert_eq!(go_to(&place, to).from, from);
            assert_eq!((place.rows(), place.archived()), (expected.clone(), start.archived()));
            assert_eq!(place.names_in(".aux/"), [""; 0]);
            assert_eq!(place.upsert(&expected).updated, expected.len() as u64);
        }
        let upgrading = start.builder(&start.store).conf("hoodie.write.auto.upgrade", true).open().unwrap();
        upgrading.upsert(reader(batch(&expected))).unwrap();
        assert_eq!((start.rows(), upgrading.spec().unwrap().version), (expected, Some(V9)));
    }
}

/// hudi#13753: a write upgraded the table without being asked.
#[test]
fn a_write_changes_the_version_only_when_it_is_told_to() {
    let place = busy(Kind(TableType::MergeOnRead, V6));
    for (settings, expected) in [
        (&[("hoodie.write.table.version", "6")][..], V6),
        (&[("hoodie.write.auto.upgrade", "true"), ("hoodie.write.table.version", "8")], V8),
        (&[("hoodie.write.auto.upgrade", "true")], V9),
        (&[("hoodie.write.auto.upgrade", "true"), ("hoodie.write.table.version", "6")], V9),
    ] {
        let table = place.builder(&place.store).config(settings.iter().copied().collect()).open().unwrap();
        assert_eq!(table.upsert(reader(batch(&[row(0, "a", 8, "after")]))).unwrap().updated, 1);
        assert_eq!(place.open().spec().unwrap().version, Some(expected));
    }
}

#[test]
fn a_dry_run_shows_the_steps_and_changes_nothing() {
    let place = from_java("busy-mor-v6");
    let (table, client) = place.client();
    let planned = table.upgrade(V9, &UpgradeOptions { dry_run: true, ..Default::default() }).unwrap();
    assert!(!client.calls().iter().any(|call| call.is_write()));
    let text = planned.to_string();
    for phrase in [
        "finish pending compaction",
        "roll back failed deltacommit",
        "compact the logs of 2",
        "6 to 8",
        "8 to 9",
        "Hudi 1.1",
    ] {
        assert!(text.contains(phrase), "{text}");
    }
    assert!(planned.bytes_to_rewrite > 300_000 && planned.blockers.is_empty());
    assert_eq!(go_to(&place, V9).steps, planned.steps);
}

#[test]
fn the_old_timeline_stays_and_pauses_archival_until_a_write_a_day_later() {
    let place = busy(Kind(TableType::CopyOnWrite, V6));
    assert!(go_to(&place, V9).unfinalized.unwrap().switched);
    let table = place.open();
    let write = || table.upsert(reader(batch(&[row(0, "a", 8, "after")]))).unwrap();
    (0..5).for_each(|_| drop(write()));
    table.clean(Mode::Run).unwrap();
    assert!(table.archive(Mode::Run).unwrap().blocked_by.unwrap().starts_with("savepoint"));
    assert!(table.status().unwrap().awaits_finalize.is_some());
    assert!(table.restore(None, Mode::Run).unwrap_err().to_string().contains("--finalize"));

    place.clock.advance(DAY);
    assert_eq!(write().warnings, [""; 0]);
    assert_eq!(place.names_in(""), ["hoodie.properties"]);
    assert_eq!(place.names_in("archived/"), [""; 0]);
    assert_eq!(table.status().unwrap().awaits_finalize, None);
    table.clean(Mode::Run).unwrap();
    assert_eq!(table.archive(Mode::Run).unwrap().active_commits, 2);
}

#[test]
fn savepoints_from_before_and_just_after_a_change_outlive_its_finalizing() {
    let place = TestTable::new(Kind(TableType::CopyOnWrite, V6), &[]);
    let save = || place.open().savepoint(None, "mine", Mode::Run).unwrap().instant;
    place.upsert(&[row(1, "a", 1, "saved")]);
    let before = save();
    place.upsert(&[row(1, "a", 2, "later")]);
    go_to(&place, V9);
    let after = save();
    finalize(&place);
    assert_eq!(place.open().status().unwrap().savepoints, [before, after]);

    place.open().delete_savepoint(after, Mode::Run).unwrap();
    place.open().restore(None, Mode::Run).unwrap();
    assert_eq!(place.rows(), [row(1, "a", 1, "saved")]);
}

/// hudi#7160: a consumer's position must survive the change, though a store cannot set modification times.
#[test]
fn checkpoints_and_reads_of_the_past_carry_on_across_changes() {
    for (table_type, (from, to)) in TYPES.into_iter().flat_map(|kind| [(kind, (V6, V9)), (kind, (V9, V6))]) {
        let place = TestTable::new(Kind(table_type, from), NO_SERVICES);
        let mut past = Vec::new();
        for ts in 1..5 {
            let instant = place.upsert(&rows(ts..5, "a", ts, "before")).instant.unwrap();
            let (seen, checkpoint) = scan_to_checkpoint(&place.open(), &ScanOptions::default()).unwrap();
            place.clock.advance(Duration::from_secs(5));
            let moment = chrono::DateTime::<chrono::Utc>::from(lakewright::Clock::now(&*place.clock));
            past.push(([instant.to_string(), checkpoint, moment.to_rfc3339()], seen));
            place.clock.advance(Duration::from_secs(5));
        }
        for version in [to, from] {
            go_to(&place, version);
            for (index, (times, seen)) in past.iter().enumerate() {
                for time in times {
                    assert_eq!(
                        &scan(&place.open(), &as_of(time)).unwrap(),
                        seen,
                        "{from} to {version} at {time}"
                    );
                    assert_eq!(scan(&place.open(), &since(time)).unwrap(), place.rows()[index + 1..]);
                }
            }
        }
    }
}

#[test]
fn a_table_on_s3_goes_up_and_down() {
    let s3 = S3::shared();
    let location = s3.new_location();
    let settings =
        s3.options().into_iter().chain([("hoodie.time.generator.max_expected_clock_skew_ms", "1")]);
    let table =
        Table::builder(&location).config(settings.collect()).create(Kind(TableType::MergeOnRead, V6).spec());
    let table = table.unwrap();
    table.upsert(reader(batch(&rows(0..3, "a", 1, "first")))).unwrap();
    for (ts, to) in [(2, V9), (3, V6)] {
        let (_, checkpoint) = scan_to_checkpoint(&table, &ScanOptions::default()).unwrap();
        table.upsert(reader(batch(&[row(1, "a", ts, "logged")]))).unwrap();
        let options = UpgradeOptions { verify: true, finalize: to == V6, ..Default::default() };
        assert_eq!(change(&table, to, &options).unwrap().verified_rows, Some(3));
        assert_eq!(scan(&table, &since(checkpoint)).unwrap(), [row(1, "a", ts, "logged")]);
    }
    assert_sound(&table);
}

#[test]
fn a_table_without_commits_changes_too() {
    let place = TestTable::new(Kind(TableType::MergeOnRead, V6), &[]);
    for to in [V9, V6, V8] {
        assert_eq!(go_to(&place, to).verified_rows, Some(0));
    }
    assert_eq!(place.upsert(&rows(0..2, "a", 1, "first")).inserted, 2);
}

#[test]
fn tables_are_found_below_a_folder_but_not_inside_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let at = |name: &str| root.join(name).to_str().unwrap().to_owned();
    for name in ["orders", "eu/2024/sales", "orders/.hoodie/metadata"] {
        Table::builder(at(name)).create(Kind::COW.spec()).unwrap();
    }
    std::fs::create_dir(at("empty")).unwrap();
    assert_eq!(Table::builder(at("")).find_tables().unwrap(), [at("eu/2024/sales"), at("orders")]);
    assert_eq!(Table::builder(at("orders")).find_tables().unwrap(), [at("orders")]);
    assert_eq!(Table::builder(at("empty")).find_tables().unwrap_err().kind(), ErrorKind::NotFound);
}
