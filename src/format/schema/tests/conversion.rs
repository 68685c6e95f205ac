//! Conversion of values.

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Int32Type, Int64Type};
use arrow::util::display::array_value_to_string;

use super::*;

fn conform(column: impl Array + 'static, to: DataType) -> Result<String> {
    let converted = conform_column(&make_array(column.into_data()), &Field::new("c", to.clone(), true), 0)?;
    assert_eq!(*converted.data_type(), to);
    Ok(printed(&converted))
}

fn printed(column: &ArrayRef) -> String {
    column.to_data().validate_full().unwrap();
    (0..column.len()).map(|row| array_value_to_string(column, row).unwrap()).collect::<Vec<_>>().join(" ")
}

fn texts(values: &[&str]) -> StringArray {
    StringArray::from(values.to_vec())
}

fn decimals(values: &[i128], precision: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(values.to_vec()).with_precision_and_scale(precision, scale).unwrap()
}

#[track_caller]
fn assert_second_row_refused(column: impl Array + 'static, to: DataType) {
    let refused = conform(column, to).unwrap_err();
    assert_eq!((refused.kind(), refused.row()), (ErrorKind::InvalidInput, Some(2)), "{refused}");
}

#[test]
fn an_error_names_the_column_row_and_value() {
    let column: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(1 << 40)]));
    let message = |target| conform_column(&column, &target, 1000).unwrap_err().to_string();
    assert_eq!(
        message(Field::new("n", Int32, true)),
        "column \"n\", row 1003: \"1099511627776\" cannot be stored exactly as Int32"
    );
    assert_eq!(message(field("n", Int64)), "column \"n\", row 1002: null, but the table requires a value");
    assert!(message(field("n", Date32)).starts_with("column \"n\": values of type Int64 do not fit"));
}

#[test]
fn every_encoding_of_a_column_gives_the_same_values() {
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let runs = RunEndEncoded(Arc::new(field("run_ends", Int32)), Arc::new(Field::new("values", Utf8, true)));
    let text: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some("b"), Some("b")]));
    let lists = [Some(vec![Some(1), Some(2)]), None, Some(vec![Some(3), None]), Some(vec![Some(5), Some(6)])];
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None, Some(3), Some(100)]));
    let cases = [
        (text, vec![LargeUtf8, Utf8View, Dictionary(Box::new(UInt8), Box::new(Utf8)), runs]),
        (lists, vec![LargeList(item(Int8)), ListView(item(Int32)), FixedSizeList(item(UInt16), 2)]),
        (numbers, vec![Int8, UInt32, UInt64, Decimal32(5, 0), Decimal64(12, 0), Decimal256(30, 0)]),
    ];
    for (plain, encodings) in cases {
        for encoding in encodings {
            let encoded = cast(&plain, &encoding).unwrap().slice(1, 3);
            let converted = conform(encoded, stored_as(encoding.clone()).unwrap()).unwrap();
            assert_eq!(converted, printed(&plain.slice(1, 3)), "{encoding}");
        }
    }
}

#[test]
fn numbers_change_type_only_when_they_keep_their_value() {
    assert_eq!(
        conform(UInt64Array::from(vec![u64::MAX]), Decimal128(20, 0)).unwrap(),
        "18446744073709551615"
    );
    assert_eq!(conform(Float64Array::from(vec![3.0, -0.0]), Int32).unwrap(), "3 0");
    assert_eq!(conform(Float64Array::from(vec![1.1]), Decimal128(38, 18)).unwrap(), "1.100000000000000000");
    assert_eq!(conform(Float64Array::from(vec![0.1, f64::NAN]), Float32).unwrap(), "0.1 NaN");
    assert_eq!(conform(decimals(&[1500], 6, 3), Decimal128(4, 1)).unwrap(), "1.5");
    assert_eq!(conform(decimals(&[15], 3, -2), Decimal128(5, 0)).unwrap(), "1500");
    assert_second_row_refused(UInt64Array::from(vec![1, u64::MAX]), Int64);
    assert_second_row_refused(Int64Array::from(vec![1, (1 << 53) + 1]), Float64);
    assert_second_row_refused(Int64Array::from(vec![1, i64::MAX]), Float64);
    assert_second_row_refused(Int32Array::from(vec![99, 100]), Decimal128(4, 2));
    assert_second_row_refused(Float64Array::from(vec![1.0, 1.5]), Int64);
    assert_second_row_refused(Float64Array::from(vec![1.0, 2_f64.powi(63)]), Int64);
    assert_second_row_refused(Float64Array::from(vec![1.0, f64::NAN]), Decimal128(9, 2));
    assert_second_row_refused(Float64Array::from(vec![1.0, 0.123456789]), Float32);
    assert_second_row_refused(decimals(&[1500, 1501], 6, 3), Decimal128(6, 2));
}

#[test]
fn a_decimal_beyond_its_own_precision_is_refused() {
    assert_second_row_refused(decimals(&[9999, 10_000], 4, 2), Decimal128(4, 2));
}

#[test]
fn text_is_parsed_only_when_that_is_exact() {
    assert_eq!(conform(texts(&[" 7", "+8", "1e3", "2.0"]), Int32).unwrap(), "7 8 1000 2");
    assert_eq!(
        conform(texts(&["1.5", "-.25", "1E1", "0.100"]), Decimal128(4, 2)).unwrap(),
        "1.50 -0.25 10.00 0.10"
    );
    assert_eq!(
        conform(texts(&["0.1", "0.10000000000000001", "-inf", "0"]), Float64).unwrap(),
        "0.1 0.1 -inf 0.0"
    );
    assert_eq!(conform(texts(&["TRUE", "false"]), Boolean).unwrap(), "true false");
    assert_eq!(
        conform(texts(&["2024-01-02", "2024-01-02 00:00:00"]), Date32).unwrap(),
        "2024-01-02 2024-01-02"
    );
    assert_eq!(
        conform(texts(&["9999-12-31T09:00:00+09:00"]), micros(Some("UTC"))).unwrap(),
        "9999-12-31T00:00:00Z"
    );
    let refusals = [
        (Int32, "1", &["", "1.5", "2147483648", "1,000", "0x10", "1e999999999999"][..]),
        (Decimal128(4, 2), "1", &["1.005", "100", "NaN", "1e-40", "."]),
        (Float64, "1", &["9007199254740993", "1e400", "1e-400", "one"]),
        (Boolean, "true", &["yes", "2"]),
        (Date32, "2024-01-02", &["2024-02-30", "2024-01-02 03:00:00", "02/01/2024", "24-01-02"]),
        (
            micros(None),
            "2024-01-02",
            &["2024-01-02 00:00:00.0000001", "2024-01-02 00:00:00.0000000001", "17"],
        ),
    ];
    for (to, good, bad_values) in refusals {
        bad_values.iter().for_each(|bad| assert_second_row_refused(texts(&[good, bad]), to.clone()));
    }
}

/// hudi#9884
#[test]
fn times_change_unit_only_when_nothing_is_lost() {
    let utc = || micros(Some("UTC"));
    assert_eq!(conform(TimestampSecondArray::from(vec![-1]), utc()).unwrap(), "1969-12-31T23:59:59Z");
    let in_tokyo = TimestampNanosecondArray::from(vec![1000]).with_timezone("Asia/Tokyo");
    assert_eq!(conform(in_tokyo, utc()).unwrap(), "1970-01-01T00:00:00.000001Z");
    assert_eq!(conform(Date64Array::from(vec![86_400_000]), Date32).unwrap(), "1970-01-02");
    assert_second_row_refused(TimestampNanosecondArray::from(vec![1000, -1001]), utc());
    assert_second_row_refused(TimestampSecondArray::from(vec![0, i64::MAX / 1000]), utc());
    assert_second_row_refused(Date64Array::from(vec![0, 1]), Date32);
}

#[test]
fn bytes_become_text_only_if_they_are_utf8() {
    assert_second_row_refused(BinaryArray::from_iter_values([&b"ok"[..], &[0xff]]), Utf8);
    assert_second_row_refused(BinaryArray::from_iter_values([&b"ok"[..], b"long"]), FixedSizeBinary(2));
}

#[test]
fn a_bad_nested_value_is_blamed_on_its_row() {
    let lists = [Some(vec![Some(1), Some(2), Some(3)]), Some(vec![Some(4), Some(1 << 40)])];
    assert_second_row_refused(ListArray::from_iter_primitive::<Int64Type, _, _>(lists), list_of(Int32, true));
    let map = MapArray::new_from_strings(["a", "b", "c"].into_iter(), &texts(&["1", "2", "x"]), &[0, 2, 3])
        .unwrap();
    assert_eq!(conform(map.slice(0, 1), map_of(Int32, true)).unwrap(), "{a: 1, b: 2}");
    assert_second_row_refused(map, map_of(Int32, true));
}

#[test]
fn what_lies_under_a_null_is_not_judged() {
    let values: ArrayRef = Arc::new(texts(&["1", "rubbish"]));
    let (item, nulls) = (Arc::new(field("n", Utf8)), Some(NullBuffer::from(vec![true, false])));
    let list =
        ListArray::new(item.clone(), OffsetBuffer::from_lengths([1, 1]), values.clone(), nulls.clone());
    assert_eq!(conform(list, list_of(Int32, false)).unwrap(), "[1] ");
    let record = StructArray::new(vec![item].into(), vec![values], nulls);
    assert_eq!(conform(record, Struct(vec![field("n", Int32)].into())).unwrap(), "{n: 1} ");
}

#[test]
fn struct_fields_match_by_name_and_none_of_the_input_is_dropped() {
    let number = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let input = StructArray::try_from(vec![("B", number(2)), ("a", number(1))]).unwrap();
    let target = |names: &[&str]| Struct(names.iter().map(|name| Field::new(*name, Int64, true)).collect());
    assert_eq!(conform(input.clone(), target(&["a", "b", "c"])).unwrap(), "{a: 1, b: 2, c: }");
    assert!(conform(input.clone(), target(&["a"])).unwrap_err().to_string().ends_with("has no field \"B\""));
    assert_eq!(
        printed(&adapt_stored(&(Arc::new(input) as _), &field("c", target(&["a"]))).unwrap()),
        "{a: 1}"
    );
}

/// hudi#14161
#[test]
fn stored_columns_are_widened_and_relabelled_as_java_does() {
    let adapt = |column: ArrayRef, to| printed(&adapt_stored(&column, &field("c", to)).unwrap());
    assert_eq!(adapt(Arc::new(Float32Array::from(vec![1.1])), Float64), "1.1");
    assert_eq!(adapt(Arc::new(Float64Array::from(vec![1e7])), Utf8), "1.0E7");
    assert_eq!(adapt(Arc::new(decimals(&[150], 4, 2)), Decimal128(20, 4)), "1.5000");
    assert_eq!(
        adapt(Arc::new(TimestampNanosecondArray::from(vec![0])), micros(Some("UTC"))),
        "1970-01-01T00:00:00Z"
    );
    let mislabelled = Arc::new(TimestampMicrosecondArray::from(vec![1000]));
    assert_eq!(adapt(mislabelled, Timestamp(TimeUnit::Millisecond, None)), "1970-01-01T00:00:01");
}
