//! Values of every type survive base files, logs and compaction.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use lakewright::{Mode, ScanOptions, Table, TableSpec};
use lakewright_test_servers::sorted_rows;

use self::Layout::{Given, Stored};
use crate::support::*;

fn unpartitioned(kind: Kind, ordering: &str) -> Table {
    let spec = TableSpec { partition_by: Vec::new(), ordering: vec![ordering.into()], ..kind.spec() };
    TestTable::of(spec, NO_SERVICES).open()
}

fn everything(table: &Table) -> RecordBatch {
    scan_batch(table, &ScanOptions::default()).unwrap()
}

/// Arrow has several layouts for text and lists. A table returns the plain one.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Given,
    Stored,
}

/// Three rows in many Arrow types, the last of them null but for its key. Each value derives from `n`.
fn many_types(n: i64, layout: Layout) -> RecordBatch {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(n), Some(n + 100), None]));
    let as_type = |data_type| cast(&numbers, &data_type).unwrap();
    let lists = [Some(vec![Some(n), None]), Some(vec![]), None];
    let lists: ArrayRef = match layout {
        Given => Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        Stored => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
    };
    let as_text = |given| as_type(if layout == Given { given } else { DataType::Utf8 });
    let record =
        StructArray::try_from(vec![("price", as_type(DataType::Decimal64(7, 2))), ("list", lists.clone())])
            .unwrap();
    let item = Arc::new(Field::new("item", record.data_type().clone(), true));
    let map = MapArray::new_from_strings(["a", "b", "c"].into_iter(), &record, &[0, 2, 3, 3]).unwrap();
    columns([
        ("id", Arc::new(Int32Array::from(vec![1, 2, 3])) as ArrayRef),
        ("ts", Arc::new(Int64Array::from(vec![n; 3]))),
        ("flag", as_type(DataType::Boolean)),
        ("tiny", as_type(DataType::Int8)),
        ("unsigned", as_type(DataType::UInt32)),
        ("huge", as_type(DataType::UInt64)),
        ("single", as_type(DataType::Float32)),
        ("double", as_type(DataType::Float64)),
        ("short_decimal", as_type(DataType::Decimal32(5, 2))),
        ("long_decimal", as_type(DataType::Decimal256(38, 30))),
        ("view", as_text(DataType::Utf8View)),
        ("coded", as_text(DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8)))),
        ("bytes", as_type(DataType::LargeBinary)),
        ("day", as_type(DataType::Date32)),
        ("at", as_type(DataType::Timestamp(TimeUnit::Second, Some("UTC".into())))),
        ("list", lists),
        (
            "records",
            Arc::new(ListArray::new(
                item,
                OffsetBuffer::from_lengths([2, 0, 1]),
                Arc::new(record.clone()),
                None,
            )),
        ),
        ("record", Arc::new(record)),
        ("map", Arc::new(map)),
    ])
}

#[test]
fn every_type_survives_base_files_logs_and_compaction() {
    for kind in Kind::ALL {
        let table = unpartitioned(kind, "ts");
        table.upsert(reader(many_types(1, Given))).unwrap();
        assert_eq!(sorted_rows(&everything(&table)), sorted_rows(&many_types(1, Stored)), "{kind:?}");
        table.upsert(reader(many_types(2, Given).slice(0, 1))).unwrap();
        let expected = [
            sorted_rows(&many_types(2, Stored).slice(0, 1)),
            sorted_rows(&many_types(1, Stored).slice(1, 2)),
        ]
        .concat();
        assert_eq!(sorted_rows(&everything(&table)), expected, "{kind:?}");
        if kind.0 == Kind::MOR.0 {
            table.compact(Mode::Run).unwrap();
            assert_eq!(sorted_rows(&everything(&table)), expected, "{kind:?}, compacted");
        }
    }
}

/// hudi#9884
#[test]
fn timestamps_in_any_unit_and_zone_are_ordered_as_instants() {
    let event =
        |at: ArrayRef| reader(columns([("id", Arc::new(Int64Array::from(vec![1])) as ArrayRef), ("at", at)]));
    let second = 1_704_164_645;
    let newest = TimestampMicrosecondArray::from(vec![(second + 1) * 1_000_000]).with_timezone("UTC");
    for kind in Kind::ALL {
        let table = unpartitioned(kind, "at");
        let in_tokyo = TimestampMillisecondArray::from(vec![second * 1000]).with_timezone("Asia/Tokyo");
        table.upsert(event(Arc::new(in_tokyo))).unwrap();
        // The smallest number is the latest time, and the greatest the earliest.
        table.upsert(event(Arc::new(TimestampSecondArray::from(vec![second + 1])))).unwrap();
        table
            .upsert(event(Arc::new(TimestampNanosecondArray::from(vec![(second - 1) * 1_000_000_000]))))
            .unwrap();
        assert_eq!(everything(&table)["at"].as_primitive(), &newest, "{kind:?}");
    }
}

#[test]
fn every_ordering_type_decides_updates_and_deletes() {
    let types =
        [DataType::Int32, DataType::Float64, DataType::Utf8, DataType::Date32, DataType::Decimal128(9, 2)];
    for (data_type, kind) in types.into_iter().zip([Kind::MOR, Kind::ALL[5]].into_iter().cycle()) {
        let table = unpartitioned(kind, "ts");
        let write = |rows: &[Row]| {
            let plain = batch(rows);
            let typed = |(field, column): (&Arc<Field>, &ArrayRef)| {
                if field.name() == "ts" { cast(column, &data_type).unwrap() } else { column.clone() }
            };
            let (schema, all) =
                (plain.schema(), plain.schema_ref().fields().iter().zip(plain.columns()).map(typed));
            table
                .upsert(reader(columns(schema.fields().iter().map(|field| field.name().as_str()).zip(all))))
                .unwrap();
        };
        write(&rows(1..5, "a", 5, "old"));
        write(&[
            row(1, "a", 4, "late"),
            row(2, "a", 6, "new"),
            row(3, "a", 4, "").tombstone(),
            row(4, "a", 6, "").tombstone(),
        ]);
        assert_eq!(
            everything(&table)["value"].as_string::<i32>(),
            &StringArray::from(vec!["old", "new", "old"]),
            "{data_type}"
        );
    }
}

/// hudi#14161: some releases stored milliseconds in files that say microseconds.
#[test]
fn a_mislabelled_timestamp_is_read_filtered_and_ordered_in_the_tables_unit() {
    let at = |unit, values: [i64; 2]| {
        let times = cast(&Int64Array::from(values.to_vec()), &DataType::Timestamp(unit, Some("UTC".into())));
        columns([("id", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef), ("at", times.unwrap())])
    };
    for kind in Kind::ALL.into_iter().filter(|kind| kind.1 == lakewright::TableVersion::V6) {
        let spec = TableSpec { partition_by: Vec::new(), ordering: vec!["at".into()], ..kind.spec() };
        let place = TestTable::of(spec, NO_SERVICES);
        place.open().upsert(reader(at(TimeUnit::Microsecond, [5_000, 5_000]))).unwrap();
        for path in place.store.paths().iter().filter(|path| path.ends_with("commit")) {
            let commit = String::from_utf8_lossy(&place.store.read(path)).replace("-micros", "-millis");
            place.store.write(path, commit);
        }
        let table = place.open();
        assert_eq!(scan_batch(&table, &filtered("at = '1970-01-01T00:00:05Z'")).unwrap().num_rows(), 2);
        table.upsert(reader(at(TimeUnit::Millisecond, [4_000, 6_000]))).unwrap();
        table.compact(Mode::Run).unwrap();
        let found = scan_batch(&table, &ScanOptions::default()).unwrap();
        assert_eq!(sorted_rows(&found), sorted_rows(&at(TimeUnit::Millisecond, [5_000, 6_000])), "{kind:?}");
    }
}
