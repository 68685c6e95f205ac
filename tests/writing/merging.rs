//! Which of several rows with one key wins. It is the same on every kind of table, before and after compaction.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatchIterator, StringArray};
use lakewright::{Mode, ScanOptions, TableSpec};

use crate::support::*;

/// Asserts the rows that `changes` leave, on each kind of table and again once its logs are compacted.
#[track_caller]
fn assert_leaves(spec: impl Fn(Kind) -> TableSpec, changes: &[Change], expected: &[Row]) {
    for kind in Kind::ALL {
        let place = TestTable::of(spec(kind), NO_SERVICES);
        let table = place.open();
        changes.iter().for_each(|change| drop(apply(&table, change).unwrap()));
        assert_eq!(place.rows(), expected, "{kind:?}");
        if kind.0 == Kind::MOR.0 {
            table.compact(Mode::Run).unwrap();
            let base_files = ScanOptions { read_optimized: true, ..ScanOptions::default() };
            assert_eq!(scan(&table, &base_files).unwrap(), expected, "{kind:?}, compacted");
        }
    }
}

fn upsert(rows: impl IntoIterator<Item = Row>) -> Change {
    Change::Upsert(rows.into_iter().collect())
}

/// hudi#2756: key `n` sees the events in the `n`th of their six orders.
#[test]
fn the_latest_event_wins_in_every_order_of_arrival() {
    let orders = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
    let arrival = |step: usize| {
        (0..6).map(move |id| {
            row(id, "a", orders[id as usize][step], &format!("event {}", orders[id as usize][step]))
        })
    };
    let expected = rows(0..6, "a", 3, "event 3");
    assert_leaves(Kind::spec, &[0, 1, 2].map(|step| upsert(arrival(step))), &expected);
    assert_leaves(Kind::spec, &[upsert((0..3).flat_map(arrival))], &expected);
}

#[test]
fn without_an_ordering_column_the_later_row_wins() {
    let unordered = |kind: Kind| TableSpec { ordering: Vec::new(), ..kind.spec() };
    let changes =
        [upsert([row(1, "a", 9, "first")]), upsert([row(1, "a", 5, "second"), row(1, "a", 1, "third")])];
    assert_leaves(unordered, &changes, &[row(1, "a", 1, "third")]);
}

/// hudi#19978
#[test]
fn a_marked_row_obeys_the_ordering_and_the_delete_operation_does_not() {
    let changes = [
        upsert(rows(1..5, "a", 5, "stored")),
        upsert([
            row(1, "a", 4, "").tombstone(),
            row(2, "a", 6, "").tombstone(),
            row(9, "a", 6, "").tombstone(),
        ]),
        Change::Delete(vec![row(3, "a", 0, "")]),
    ];
    assert_leaves(Kind::spec, &changes, &[row(1, "a", 5, "stored"), row(4, "a", 5, "stored")]);
}

#[test]
fn a_deleted_key_can_come_back_with_any_ordering_value() {
    let changes = [
        upsert(rows(1..4, "a", 5, "stored")),
        Change::Delete(vec![row(1, "a", 99, "")]),
        upsert([row(2, "a", 9, "").tombstone()]),
        upsert(rows(1..3, "a", 1, "back")),
    ];
    assert_leaves(
        Kind::spec,
        &changes,
        &[row(1, "a", 1, "back"), row(2, "a", 1, "back"), row(3, "a", 5, "stored")],
    );
}

/// hudi#3266
#[test]
fn a_tie_goes_to_the_later_row_and_then_to_the_later_commit() {
    let (kept, gone) = (|id| row(id, "a", 5, "kept"), |id| row(id, "a", 5, "").tombstone());
    let changes = [
        upsert([kept(1), gone(1), gone(2), kept(2), kept(3), row(4, "a", 5, "old")]),
        upsert([gone(3), kept(4)]),
    ];
    assert_leaves(Kind::spec, &changes, &[kept(2), kept(4)]);
}

/// hudi#3266
#[test]
fn ties_fall_the_same_way_at_any_thread_count_and_when_input_spills() {
    for (threads, budget) in [("1", "100000000"), ("4", "100000000"), ("4", "20000")] {
        let settings = [("lakewright.threads", threads), ("lakewright.memory.budget.bytes", budget)];
        for kind in [Kind::COW, Kind::MOR] {
            let place = TestTable::new(kind, &settings);
            place.upsert(&rows(0..250, "a", 5, "stored"));
            let round = |number: i32| {
                batch(
                    &[rows(0..500, "a", 5, &number.to_string()), rows(0..9, "b", 5, &number.to_string())]
                        .concat(),
                )
            };
            place
                .open()
                .upsert(RecordBatchIterator::new((0..20).map(round).map(Ok), round(0).schema()))
                .unwrap();
            assert_eq!(place.rows(), [rows(0..500, "a", 5, "19"), rows(0..9, "b", 5, "19")].concat());
        }
    }
}

#[test]
fn a_key_is_unique_within_its_partition_and_a_delete_without_one_looks_in_all() {
    let both = upsert([rows(1..3, "a", 1, "x"), rows(1..3, "b", 1, "y")].concat());
    assert_leaves(
        Kind::spec,
        &[both, Change::DeleteIds(vec![1, 7])],
        &[row(2, "a", 1, "x"), row(2, "b", 1, "y")],
    );
}

#[test]
fn an_insert_appends_without_looking_and_a_delete_removes_every_copy() {
    let inserts = ["x", "y"].map(|value| Change::Insert(rows(1..3, "a", 1, value)));
    let changes = [&inserts[..], &[Change::Delete(vec![row(1, "a", 0, "")])]].concat();
    assert_leaves(Kind::spec, &changes, &[row(2, "a", 1, "x"), row(2, "a", 1, "y")]);
}

#[test]
fn an_overwrite_replaces_the_partitions_in_its_input_or_the_whole_table() {
    let both = upsert([row(1, "a", 9, "old"), row(2, "b", 9, "old")]);
    let new = vec![row(3, "a", 1, "new")];
    let expected = [row(3, "a", 1, "new"), row(2, "b", 9, "old")];
    assert_leaves(Kind::spec, &[both.clone(), Change::OverwritePartitions(new.clone())], &expected);
    assert_leaves(Kind::spec, &[both, Change::OverwriteTable(new.clone())], &new);
}

#[test]
fn a_second_ordering_column_breaks_ties_in_the_first() {
    for kind in [Kind::COW, Kind::MOR] {
        let place =
            TestTable::of(TableSpec { ordering: vec!["ts".into(), "value".into()], ..kind.spec() }, &[]);
        place.upsert(&rows(1..4, "a", 5, "m"));
        place.upsert(&[row(1, "a", 5, "a"), row(2, "a", 5, "z"), row(3, "a", 4, "z")]);
        assert_eq!(place.rows(), [row(1, "a", 5, "m"), row(2, "a", 5, "z"), row(3, "a", 5, "m")]);
    }
}

#[test]
fn the_summary_counts_what_became_of_each_row() {
    for kind in [Kind::COW, Kind::MOR] {
        let place = TestTable::new(kind, &[]);
        place.upsert(&rows(0..9, "a", 5, "old"));
        let deletes = rows(2..5, "a", 6, "").into_iter().map(Row::tombstone).collect();
        let summary = place.upsert(
            &[rows(0..2, "a", 6, "new"), deletes, rows(5..9, "a", 4, "late"), rows(9..10, "a", 1, "new")]
                .concat(),
        );
        assert_eq!(
            (summary.inserted, summary.updated, summary.deleted, summary.ignored),
            (1, 2, 3, 4),
            "{kind:?}"
        );
    }
}

#[test]
fn input_columns_match_in_any_order_and_letter_case() {
    let place = TestTable::new(Kind::MOR, &[]);
    place.upsert(&[row(1, "a", 1, "old")]);
    let text = |value| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let shuffled =
        columns([("Value", text("new")), ("TS", text("2")), ("part", text("a")), ("ID", text("1"))]);
    place.open().upsert(reader(shuffled)).unwrap();
    assert_eq!(place.rows(), [row(1, "a", 2, "new")]);
}

#[test]
fn a_late_event_replaces_no_newer_copy_of_a_repeated_key() {
    let copies = [row(1, "a", 3, "older"), row(1, "a", 9, "newer")];
    for stored in [copies.to_vec(), copies.iter().rev().cloned().collect()] {
        for late in [row(1, "a", 5, "late"), row(1, "a", 5, "late").tombstone()] {
            assert_leaves(Kind::spec, &[Change::Insert(stored.clone()), upsert([late])], &copies);
        }
    }
}
