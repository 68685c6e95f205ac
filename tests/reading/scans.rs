//! Projection, filters, limits and pruning.

use arrow::array::{AsArray, RecordBatch};
use lakewright::{ErrorKind, ScanOptions};

use crate::support::*;

fn names(rows: &RecordBatch) -> Vec<String> {
    rows.schema().fields().iter().map(|field| field.name().clone()).collect()
}

fn of_columns(names: &[&str]) -> ScanOptions {
    ScanOptions {
        columns: Some(names.iter().map(|name| name.to_string()).collect()),
        ..ScanOptions::default()
    }
}

/// Ten rows, of which a log changes one and deletes another.
fn with_a_log() -> TestTable {
    let place = TestTable::new(Kind::MOR, NO_SERVICES);
    place.upsert(&rows(0..10, "a", 1, "old"));
    place.upsert(&[row(3, "a", 2, "new"), row(4, "a", 2, "").tombstone()]);
    place
}

#[test]
fn a_table_without_commits_has_no_rows() {
    let table = TestTable::new(Kind::COW, &[]).open();
    assert_eq!(table.schema().unwrap(), None);
    assert_eq!(table.scan(&ScanOptions::default()).unwrap().count(), 0);
    let page = table.page(&ScanOptions::default(), 10).unwrap();
    assert_eq!((page.rows.num_rows(), page.cursor), (0, None));
}

#[test]
fn columns_come_in_the_order_asked_for_and_a_filter_may_use_others() {
    let table = with_a_log().open();
    let changed = scan_batch(
        &table,
        &ScanOptions { filter: filtered("ts = 2").filter, ..of_columns(&["VALUE", "id"]) },
    )
    .unwrap();
    assert_eq!(names(&changed), ["value", "id"]);
    assert_eq!(changed["value"].as_string::<i32>().iter().flatten().collect::<Vec<_>>(), ["new"]);
    let counted: usize = table.scan(&of_columns(&[])).unwrap().map(|rows| rows.unwrap().num_rows()).sum();
    assert_eq!(counted, 9);
}

#[test]
fn meta_columns_come_only_on_request() {
    let table = with_a_log().open();
    assert_eq!(names(&scan_batch(&table, &ScanOptions::default()).unwrap()), ["id", "part", "ts", "value"]);
    let with_meta = scan_batch(&table, &ScanOptions { meta_columns: true, ..filtered("id = 3") }).unwrap();
    assert_eq!(with_meta.num_columns(), 9);
    assert_eq!(with_meta["_hoodie_partition_path"].as_string::<i32>().value(0), "part=a");
}

#[test]
fn a_filter_judges_the_merged_row_and_not_the_one_that_it_replaced() {
    let table = with_a_log().open();
    assert_eq!(
        scan(&table, &filtered("value = 'old' AND id IN (2, 3, 4)")).unwrap(),
        [row(2, "a", 1, "old")]
    );
    assert_eq!(scan(&table, &filtered("value = 'new'")).unwrap(), [row(3, "a", 2, "new")]);
}

#[test]
fn a_read_optimized_scan_leaves_the_logs_out() {
    let base_files = ScanOptions { read_optimized: true, ..ScanOptions::default() };
    assert_eq!(scan(&with_a_log().open(), &base_files).unwrap(), rows(0..10, "a", 1, "old"));
}

#[test]
fn a_limit_holds_for_scans_and_across_pages() {
    let table = with_a_log().open();
    for (limit, expected) in [(0, 0), (7, 7), (99, 9)] {
        let limited = ScanOptions { limit: Some(limit), ..ScanOptions::default() };
        assert_eq!(scan(&table, &limited).unwrap().len(), expected);
        assert_eq!(scan_by_pages(&table, &limited, 3).unwrap().len(), expected);
    }
}

#[test]
fn an_unknown_column_is_named() {
    let table = with_a_log().open();
    for options in [of_columns(&["id", "colour"]), filtered("colour = 'red'")] {
        let error = scan(&table, &options).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains("\"colour\""),
            "{error}"
        );
    }
}
