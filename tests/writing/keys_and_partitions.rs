//! Keys of every type find their rows again, and partition values of every shape come back as they went in.

use std::sync::Arc;

use arrow::array::*;
use lakewright::{ErrorKind, ScanOptions, Table, TableSpec};

use crate::support::*;

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn keyed_by(kind: Kind, key: &[&str]) -> Table {
    let key = key.iter().map(|name| name.to_string()).collect();
    TestTable::of(TableSpec { key, partition_by: Vec::new(), ordering: Vec::new(), ..kind.spec() }, &[])
        .open()
}

/// The stored key and the value of each row, sorted.
fn keys_and_values(table: &Table) -> Vec<String> {
    let rows = scan_batch(table, &ScanOptions { meta_columns: true, ..ScanOptions::default() }).unwrap();
    let text = |name: &str, row| rows[name].as_string::<i32>().value(row);
    let mut pairs: Vec<_> = (0..rows.num_rows())
        .map(|row| format!("{} {}", text("_hoodie_record_key", row), text("value", row)))
        .collect();
    pairs.sort();
    pairs
}

/// hudi#10303
#[test]
fn each_key_type_has_one_text_on_every_write_path() {
    let price = Decimal128Array::from(vec![150, 275]).with_precision_and_scale(6, 2).unwrap();
    let cases: [(ArrayRef, _); 8] = [
        (Arc::new(Int16Array::from(vec![-7, 8])), "-7"),
        (Arc::new(UInt64Array::from(vec![u64::MAX, 8])), "18446744073709551615"),
        (Arc::new(BooleanArray::from(vec![true, false])), "true"),
        (Arc::new(Float64Array::from(vec![1e7, 0.5])), "1.0E7"),
        (Arc::new(price), "1.50"),
        (Arc::new(Date32Array::from(vec![19_724, 0])), "2024-01-02"),
        (
            Arc::new(TimestampMillisecondArray::from(vec![1_704_164_645_123, 0]).with_timezone("UTC")),
            "1704164645123000",
        ),
        (texts(&["12:30,x:y", "é"]), "12:30,x:y"),
    ];
    for (keys, text) in cases {
        for (kind, key, stored) in
            [(Kind::COW, &["k"][..], text.to_owned()), (Kind::MOR, &["k", "j"], format!("k:{text},j:a:b"))]
        {
            let table = keyed_by(kind, key);
            let both = |value| {
                columns([("k", keys.clone()), ("j", texts(&["a:b"; 2])), ("value", texts(&[value; 2]))])
            };
            table.insert(reader(both("inserted"))).unwrap();
            table.upsert(reader(both("upserted"))).unwrap();
            table.delete(reader(both("").slice(1, 1))).unwrap();
            assert_eq!(keys_and_values(&table), [format!("{stored} upserted")]);
            table.overwrite_table(reader(both("overwritten").slice(0, 1))).unwrap();
            assert_eq!(keys_and_values(&table), [format!("{stored} overwritten")]);
            assert_sound(&table);
        }
    }
}

#[test]
fn two_composite_keys_with_one_text_never_replace_each_other() {
    let table = keyed_by(Kind::COW, &["a", "b"]);
    let one = |a, b| reader(columns([("a", texts(&[a])), ("b", texts(&[b])), ("value", texts(&["v"]))]));
    table.upsert(one("x,y", "b:z")).unwrap();
    for (a, b) in [("x,b:y", "z"), ("x", "y,b:z")] {
        assert_eq!(table.upsert(one(a, b)).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(keys_and_values(&table), ["a:x,y,b:b:z v"]);
}

const AWKWARD: [&str; 18] = [
    "a/b",
    "a=b",
    "100%",
    "%2F",
    "12:30",
    " padded ",
    ".",
    "..",
    "../up",
    "/root",
    "größe 東京",
    "a\\b",
    "it's",
    "a#1?",
    "line\nbreak",
    ".hoodie",
    "default",
    "",
];

/// hudi#10754
#[test]
fn awkward_partition_values_read_back_filter_and_stay_inside_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk =
        Table::builder(folder.path().join("table").to_str().unwrap()).conf("lakewright.sync", false);
    for table in [on_disk.create(Kind::MOR.spec()).unwrap(), TestTable::new(Kind::COW, &[]).open()] {
        let each = |value| AWKWARD.map(|part| row(1, part, 1, value)).to_vec();
        apply(&table, &Change::Upsert(each("old"))).unwrap();
        apply(&table, &Change::Upsert(each("new"))).unwrap();
        for part in AWKWARD {
            let only = filtered(&format!("part = '{}'", part.replace('\'', "''")));
            assert_eq!(scan(&table, &only).unwrap(), [row(1, part, 1, "new")]);
        }
        assert_eq!(scan(&table, &filtered("part > ''")).unwrap().len(), AWKWARD.len() - 1);
        assert_sound(&table);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(std::fs::read_dir(folder.path().join("table")).unwrap().count(), AWKWARD.len() + 1);
}

/// hudi-rs#725
#[test]
fn a_null_partition_value_reads_back_as_null() {
    let spec = TableSpec {
        partition_by: vec!["day".into(), "part".into()],
        ordering: Vec::new(),
        ..Kind::COW.spec()
    };
    let table = TestTable::of(spec, &[]).open();
    let written = columns([
        ("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef),
        ("day", Arc::new(Date32Array::from(vec![None, Some(19_724), Some(19_724)]))),
        ("part", Arc::new(StringArray::from(vec![Some("a"), None, Some("")]))),
    ]);
    table.upsert(reader(written.clone())).unwrap();
    for (sql, row) in [("day IS NULL", 0), ("part IS NULL", 1), ("part = '' AND day >= '2024-01-02'", 2)] {
        assert_eq!(scan_batch(&table, &filtered(sql)).unwrap(), written.slice(row, 1), "{sql}");
    }
}

#[test]
fn a_write_and_a_filtered_read_leave_other_partitions_unread() {
    let place = TestTable::new(Kind::COW, NO_SERVICES);
    place.upsert(&[row(1, "a", 1, "x"), row(1, "b", 1, "x")]);
    let (table, client) = place.client();
    apply(&table, &Change::Upsert(vec![row(1, "a", 2, "y")])).unwrap();
    assert_eq!(scan(&table, &filtered("part = 'a'")).unwrap(), [row(1, "a", 2, "y")]);
    assert_eq!(client.calls().iter().find(|call| call.path.contains("part=b")), None);
}
