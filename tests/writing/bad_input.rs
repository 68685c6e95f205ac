//! Bad input gets an error that names the cause, and the table stays as it was.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow::error::ArrowError;
use lakewright::{Error, ErrorKind, Table, WriteSummary};

use crate::support::*;

fn good() -> RecordBatch {
    batch(&rows(0..3, "a", 2, "new"))
}

/// [`good`] rows, with one column replaced, added or left out.
fn with(name: &str, column: Option<ArrayRef>) -> RecordBatch {
    let (good, schema) = (good(), good().schema());
    let others = schema.fields().iter().map(|field| field.name().as_str()).filter(|other| *other != name);
    columns(others.map(|other| (other, good[other].clone())).chain(column.map(|column| (name, column))))
}

fn numbers(values: [Option<i64>; 3]) -> Option<ArrayRef> {
    Some(Arc::new(Int64Array::from(values.to_vec())))
}

fn texts(values: [&str; 3]) -> Option<ArrayRef> {
    Some(Arc::new(StringArray::from(values.to_vec())))
}

/// Runs a write that must fail, on a table with rows, and asserts that it leaves no trace.
#[track_caller]
fn refusal(kind: Kind, write: impl FnOnce(&Table) -> lakewright::Result<WriteSummary>) -> Error {
    let place = TestTable::new(kind, &[]);
    place.upsert(&rows(0..3, "a", 1, "old"));
    let before = place.store.paths();
    let error = write(&place.open()).unwrap_err();
    assert_eq!(place.store.paths(), before, "{error}");
    assert_eq!(place.rows(), rows(0..3, "a", 1, "old"));
    error
}

#[test]
fn a_bad_value_is_named_with_its_column_and_its_row_in_the_whole_stream() {
    let cases = [
        ("id", numbers([Some(7), None, Some(9)])),
        ("ts", numbers([Some(7), None, Some(9)])),
        ("id", texts(["7", "eight", "9"])),
        ("ts", Some(Arc::new(Float64Array::from(vec![7.0, 8.5, 9.0])) as ArrayRef)),
        ("part", texts(["a", &"x".repeat(300), "a"])),
    ];
    for kind in [Kind::COW, Kind::MOR] {
        for (name, column) in &cases {
            let bad = with(name, column.clone());
            let stream = || {
                RecordBatchIterator::new(
                    [Ok(bad.slice(0, 1)), Ok(bad.slice(2, 1)), Ok(bad.clone())],
                    bad.schema(),
                )
            };
            for error in [
                refusal(kind, |table| table.upsert(stream())),
                refusal(kind, |table| table.insert(stream())),
                refusal(kind, |table| table.overwrite_table(stream())),
            ] {
                assert_eq!((error.kind(), error.row()), (ErrorKind::InvalidInput, Some(4)), "{error}");
                assert!(error.to_string().contains(&format!("{name:?}, row 4")), "{error}");
            }
        }
    }
}

#[test]
fn a_missing_key_partition_or_ordering_column_is_named() {
    for name in ["id", "part", "ts"] {
        let error = refusal(Kind::COW, |table| table.upsert(reader(with(name, None))));
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&format!("{name:?}")),
            "{error}"
        );
    }
    let error = refusal(Kind::MOR, |table| table.delete(reader(with("id", None))));
    assert!(error.to_string().contains("\"id\""), "{error}");
}

#[test]
fn a_column_given_twice_is_refused() {
    let twice = good().project(&[0, 1, 2, 3, 3]).unwrap();
    assert!(refusal(Kind::COW, |table| table.upsert(reader(twice))).to_string().contains("\"value\""));
}

#[test]
fn a_source_that_breaks_off_commits_nothing() {
    let broken = || {
        RecordBatchIterator::new([Ok(good()), Err(ArrowError::ParseError("line 4".into()))], good().schema())
    };
    assert!(refusal(Kind::MOR, |table| table.upsert(broken())).to_string().contains("line 4"));
    assert!(refusal(Kind::COW, |table| table.overwrite_table(broken())).to_string().contains("line 4"));
}

#[test]
fn a_batch_unlike_its_streams_schema_is_an_error_and_no_panic() {
    let liar = RecordBatchIterator::new([Ok(good().project(&[3]).unwrap())], good().schema());
    assert_eq!(refusal(Kind::COW, |table| table.upsert(liar)).kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_refused_first_write_creates_no_table() {
    for bad in [with("id", numbers([None; 3])), with("id", None), with("unit price", texts(["1", "2", "3"]))]
    {
        let place = TestTable::uncreated(&[]);
        let table = place.builder(&place.store).open_or_create(Kind::COW.spec()).unwrap();
        let error = table.upsert(reader(bad)).unwrap_err();
        assert_eq!((error.kind(), place.store.paths()), (ErrorKind::InvalidInput, vec![]), "{error}");
    }
}

#[test]
fn a_folder_that_is_no_table_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    let error = Table::open(folder.path().to_str().unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains(folder.path().file_name().unwrap().to_str().unwrap()), "{error}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn creation_settings_must_agree_with_an_existing_table() {
    let place = TestTable::new(Kind::COW, &[]);
    assert!(place.builder(&place.store).open_or_create(Kind::COW.spec()).is_ok());
    let other_key = lakewright::TableSpec { key: vec!["value".into()], ..Kind::COW.spec() };
    for spec in [other_key, Kind::MOR.spec(), Kind::ALL[4].spec()] {
        assert_eq!(
            place.builder(&place.store).open_or_create(spec).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn an_index_that_we_cannot_keep_is_refused_by_name() {
    let place = TestTable::new(Kind::COW, &[]);
    let before = place.store.paths();
    let opened = place.builder(&place.store).conf("hoodie.index.type", "HBASE").open();
    let error = opened.and_then(|table| table.upsert(reader(good()))).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("HBASE"), "{error}");
    assert_eq!(place.store.paths(), before);
}
