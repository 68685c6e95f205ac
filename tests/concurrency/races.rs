//! Writers that race end as if one had followed the other.

use std::ops::Range;
use std::sync::Barrier;

use arrow::array::{RecordBatch, RecordBatchIterator};
use lakewright::{ErrorKind, Mode, Operation, Table, WriteSummary};

use crate::support::*;

/// Runs `slow`, and the whole of `rival` once `slow` has written its first data file.
fn race(
    place: &TestTable,
    slow: &Change,
    rival: impl FnOnce(&Table) + Send + 'static,
) -> lakewright::Result<WriteSummary> {
    let ((table, client), other) = (place.client(), place.open());
    client.stall_at(Moment::After, Call::writes_data_file, move || rival(&other));
    apply(&table, slow)
}

/// Asserts that the slow write is redone, and that the table ends as if it had come second.
#[track_caller]
fn assert_slow_write_follows(first: &[Row], slow: Change, quick: Change) {
    for (kind, small_file_limit) in Kind::ALL.into_iter().flat_map(|kind| [(kind, "0"), (kind, "1000000")]) {
        let place =
            TestTable::new(kind, &[NO_SERVICES[0], ("hoodie.parquet.small.file.limit", small_file_limit)]);
        let (mut model, rival) = (Model::new(true), quick.clone());
        place.upsert(first);
        race(&place, &slow, move |table| drop(apply(table, &rival).unwrap())).unwrap();
        [&Change::Upsert(first.to_vec()), &quick, &slow].into_iter().for_each(|change| model.apply(change));
        assert_eq!(place.rows(), model.rows(), "{kind:?}, small files below {small_file_limit}");
        assert_eq!(place.unfinished_instants(), [""; 0]);
        assert_sound(&place.open());
    }
}

/// hudi#3246
#[test]
fn racing_upserts_of_one_new_key_leave_one_row() {
    for part in ["a", "new"] {
        let slow = Change::Upsert(vec![row(7, part, 1, "loses"), row(8, part, 9, "wins")]);
        assert_slow_write_follows(&[row(1, "a", 1, "x")], slow, Change::Upsert(rows(7..9, part, 5, "quick")));
    }
}

/// hudi#19720
#[test]
fn racing_overwrites_leave_the_rows_of_one_writer() {
    let first = [row(1, "a", 1, "x")];
    let (slow, quick) = (rows(1..3, "empty", 1, "slow"), rows(2..5, "empty", 1, "quick"));
    assert_slow_write_follows(
        &first,
        Change::OverwritePartitions(slow.clone()),
        Change::OverwritePartitions(quick.clone()),
    );
    assert_slow_write_follows(&first, Change::OverwriteTable(slow.clone()), Change::OverwriteTable(quick));
    assert_slow_write_follows(
        &first,
        Change::OverwriteTable(slow),
        Change::Upsert(rows(1..3, "other", 1, "quick")),
    );
}

#[test]
fn neither_of_two_changes_to_one_file_group_is_lost() {
    let (first, update) = (rows(1..5, "a", 1, "old"), |id| Change::Upsert(vec![row(id, "a", 2, "new")]));
    assert_slow_write_follows(&first, update(1), update(2));
    assert_slow_write_follows(&first, update(1), Change::DeleteIds(vec![1, 2]));
    assert_slow_write_follows(&first, update(1), Change::OverwritePartitions(vec![row(9, "a", 1, "anew")]));
    assert_slow_write_follows(
        &rows(1..5, "a", 1, "old").into_iter().chain([row(5, "a", 7, "kept")]).collect::<Vec<_>>(),
        Change::DeleteOlderThan(2),
        update(1),
    );
}

#[test]
fn a_delete_in_every_partition_also_finds_a_key_that_a_rival_adds() {
    let rival = Change::Upsert(vec![row(1, "b", 1, "quick")]);
    assert_slow_write_follows(&rows(1..3, "a", 1, "old"), Change::DeleteIds(vec![1]), rival);
}

#[test]
fn writers_of_different_keys_and_files_do_not_conflict() {
    for part in ["a", "b"] {
        let place = TestTable::new(Kind::COW, &[("hoodie.parquet.small.file.limit", "0")]);
        place.upsert(&[row(1, "a", 1, "x")]);
        let rival =
            move |table: &Table| drop(apply(table, &Change::Upsert(vec![row(3, part, 1, "x")])).unwrap());
        assert_eq!(race(&place, &Change::Upsert(vec![row(2, "a", 1, "x")]), rival).unwrap().attempts, 1);
        assert_eq!(place.rows().len(), 3);
    }
}

#[test]
fn no_compaction_hides_a_write_that_began_before_it() {
    for kind in Kind::ALL.into_iter().filter(|kind| kind.0 == Kind::MOR.0) {
        for only_plan in [false, true] {
            let place = TestTable::new(kind, NO_SERVICES);
            (1..3).for_each(|ts| drop(place.upsert(&rows(1..3, "a", ts, "old"))));
            let compact = move |table: &Table| match only_plan {
                true => assert!(table.schedule_compaction().unwrap().is_some()),
                false => drop(table.compact(Mode::Run).unwrap()),
            };
            race(&place, &Change::Upsert(vec![row(1, "a", 3, "new")]), compact).unwrap();
            place.open().compact(Mode::Run).unwrap();
            assert_eq!(place.rows(), [row(1, "a", 3, "new"), row(2, "a", 2, "old")], "{kind:?}");
        }
    }
}

#[test]
fn without_retries_a_conflict_is_reported_and_leaves_nothing() {
    let place = TestTable::new(Kind::COW, &[("hoodie.write.num.retries.on.conflict.failures", "0")]);
    place.upsert(&[row(1, "a", 1, "old")]);
    let rival = |table: &Table| drop(apply(table, &Change::Upsert(vec![row(1, "a", 2, "quick")])).unwrap());
    let error = race(&place, &Change::Upsert(vec![row(1, "a", 3, "slow")]), rival).unwrap_err();
    assert!(error.kind() == ErrorKind::Conflict && error.is_retryable(), "{error}");
    assert_eq!((place.rows(), place.data_files().len()), (vec![row(1, "a", 2, "quick")], 2));
}

#[test]
fn input_that_can_be_read_only_once_survives_a_retry() {
    for (operation, attempts) in [(Operation::Upsert, 2), (Operation::OverwritePartitions, 1)] {
        let place = TestTable::new(Kind::COW, &[("lakewright.memory.budget.bytes", "10000")]);
        place.upsert(&[row(0, "a", 1, "old")]);
        let ((table, client), rival) = (place.client(), place.clone());
        client.stall_at(Moment::After, Call::writes_data_file, move || {
            drop(rival.upsert(&[row(0, "a", 2, "quick")]))
        });
        let batches = (0..20).map(|step| Ok(batch(&rows(step * 100..step * 100 + 100, "a", 3, "slow"))));
        let stream = RecordBatchIterator::new(batches, batch(&[]).schema());
        assert_eq!(table.write(operation, stream, &Default::default()).unwrap().attempts, attempts);
        assert_eq!(place.rows(), rows(0..2000, "a", 3, "slow"));
    }
}

#[test]
fn an_insert_too_large_to_keep_commits_whichever_of_two_writers_adds_a_column() {
    fn input(ids: Range<i64>, adds_column: bool) -> RecordBatch {
        let (schema, values, _) = batch(&rows(ids, "a", 1, "x")).into_parts();
        let extra = adds_column.then(|| ("extra", values[0].clone()));
        columns(schema.fields().iter().map(|field| field.name().as_str()).zip(values).chain(extra))
    }
    for (kind, insert_adds) in Kind::ALL.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let place = TestTable::new(kind, &[NO_SERVICES[0], ("lakewright.memory.budget.bytes", "10000")]);
        place.upsert(&[row(0, "a", 1, "x")]);
        let ((table, client), rival) = (place.client(), place.open());
        client.stall_at(Moment::After, Call::writes_data_file, move || {
            rival.upsert(reader(input(0..1, !insert_adds))).unwrap();
        });
        let batches = (0..20).map(|step| Ok(input(step * 100 + 1..step * 100 + 101, insert_adds)));
        table.insert(RecordBatchIterator::new(batches, input(0..0, insert_adds).schema())).unwrap();
        assert_eq!(place.rows(), rows(0..2001, "a", 1, "x"), "{kind:?}");
        let extra = scan_batch(&table, &Default::default()).unwrap()["extra"].clone();
        assert_eq!(extra.null_count(), if insert_adds { 1 } else { 2000 });
    }
}

/// hudi#6606: real threads and the default lock, from the table's creation on.
#[test]
fn eight_writers_on_one_file_group_all_finish_in_some_serial_order() {
    for kind in [Kind::COW, Kind::MOR] {
        let (folder, start) = (tempfile::tempdir().unwrap(), Barrier::new(8));
        let builder = || Table::builder(folder.path().to_str().unwrap()).conf("lakewright.sync", false);
        let write = |writer: i64| {
            start.wait();
            let table = builder().open_or_create(kind.spec()).unwrap();
            for ts in 0..3 {
                let shared = rows(100..103, "a", 0, &writer.to_string());
                apply(&table, &Change::Upsert([vec![row(writer, "a", ts, "own")], shared].concat())).unwrap();
            }
        };
        std::thread::scope(|threads| (0..8).for_each(|writer| drop(threads.spawn(move || write(writer)))));
        let table = builder().open().unwrap();
        let found = scan(&table, &Default::default()).unwrap();
        assert_eq!(
            found,
            [rows(0..8, "a", 2, "own"), rows(100..103, "a", 0, &found[8].value)].concat(),
            "{kind:?}"
        );
        assert_sound(&table);
    }
}
