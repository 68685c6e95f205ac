use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;

use super::*;

fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter(["a", "b", "c"].into_iter().zip(columns)).unwrap()
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn keys(columns: Vec<ArrayRef>) -> Result<Vec<String>> {
    let batch = batch(columns);
    let encoder =
        KeyEncoder::new(batch.schema().fields().iter().map(|field| field.name().clone()).collect(), false);
    encoder.check_types(&batch.schema())?;
    encoder.validate(&batch, 100)?;
    Ok(encoder.encode(&batch)?.iter().flatten().map(str::to_owned).collect())
}

fn sole(column: impl Array + 'static) -> Vec<String> {
    keys(vec![Arc::new(column)]).unwrap()
}

#[test]
fn numbers_and_booleans_print_as_in_java() {
    assert_eq!(sole(Int32Array::from(vec![-7, i32::MAX])), ["-7", "2147483647"]);
    assert_eq!(sole(Int64Array::from(vec![i64::MIN])), ["-9223372036854775808"]);
    assert_eq!(sole(BooleanArray::from(vec![true, false])), ["true", "false"]);
}

#[test]
fn floats_print_as_in_java() {
    let doubles = [1.1, 1e7, 1e-4, 0.001, 0.0123, 9999999.0, 100.0, -123.456, 0.0, -0.0, 1.25e10, f64::NAN];
    let printed = "1.1 1.0E7 1.0E-4 0.001 0.0123 9999999.0 100.0 -123.456 0.0 -0.0 1.25E10 NaN";
    assert_eq!(sole(Float64Array::from(doubles.to_vec())).join(" "), printed);
    let halfway = 2_097_152.0 + 0.25;
    let floats = Float32Array::from(vec![1.1, 1e7, halfway, f32::NEG_INFINITY]);
    assert_eq!(sole(floats), ["1.1", "1.0E7", "2097152.2", "-Infinity"]);
}

#[test]
fn a_float_that_java_releases_print_differently_is_refused() {
    // Java 17 prints 1.9999999999999998E23, and Java 21 prints 2.0E23.
    let refused = keys(vec![Arc::new(Float64Array::from(vec![1.0, 2e23]))]).unwrap_err();
    assert!(refused.to_string().starts_with("key column \"a\", row 102: Java releases print"), "{refused}");
}

#[test]
fn decimals_print_as_in_java() {
    let decimals = |values: &[i128], scale| {
        sole(Decimal128Array::from(values.to_vec()).with_precision_and_scale(38, scale).unwrap())
    };
    assert_eq!(decimals(&[150, -5, 0], 2), ["1.50", "-0.05", "0.00"]);
    assert_eq!(decimals(&[100, -1, 0, 10_000], 10), ["1.00E-8", "-1E-10", "0E-10", "0.0000010000"]);
    assert_eq!(decimals(&[1200, 0], 0), ["1200", "0"]);
}

#[test]
fn dates_and_timestamps_print_as_in_an_upsert_by_java() {
    let dates = Date32Array::from(vec![19_724, -719_162, -719_529, 2_932_897]);
    assert_eq!(sole(dates), ["2024-01-02", "0001-01-01", "-0001-12-31", "+10000-01-01"]);
    assert_eq!(sole(TimestampMicrosecondArray::from(vec![1_704_164_645_123_456])), ["1704164645123456"]);
    assert_eq!(keys(vec![Arc::new(Date32Array::from(vec![i32::MAX]))]).unwrap_err().row(), Some(101));
}

#[test]
fn a_composite_key_labels_each_part() {
    let numbers = Arc::new(Int32Array::from(vec![Some(1), None, Some(3)]));
    let keys = keys(vec![numbers, texts(&["x", "y", ""])]).unwrap();
    assert_eq!(keys, ["a:1,b:x", "a:__null__,b:y", "a:3,b:__empty__"]);
}

#[test]
fn a_sole_key_is_labelled_on_request() {
    let keys = KeyEncoder::new(vec!["a".into()], true).encode(&batch(vec![texts(&["x"])])).unwrap();
    assert_eq!(keys.value(0), "a:x");
}

#[test]
fn a_key_that_is_wholly_null_or_empty_is_refused() {
    let null = || Arc::new(Int64Array::from(vec![Some(1), None])) as ArrayRef;
    for columns in [vec![null()], vec![texts(&["x", ""])], vec![null(), texts(&["", ""])]] {
        let refused = keys(columns).unwrap_err();
        assert!(refused.to_string().ends_with("row 102: a key cannot be null or empty"), "{refused}");
    }
}

#[test]
fn separators_are_allowed_where_they_cannot_mislead() {
    assert!(keys(vec![texts(&["x,a:y", "12:30,c:", "b:1"]), texts(&["p,q", "a:b", ",b"])]).is_ok());
    assert!(keys(vec![texts(&["x,b:y"]), Arc::new(Int32Array::from(vec![1]))]).is_ok());
    assert_eq!(sole(StringArray::from(vec!["__null__", "x,a:y"])), ["__null__", "x,a:y"]);
}

/// Tries every key of a few awkward pieces, and compares the refusals with the texts that really repeat.
#[test]
fn exactly_the_keys_that_share_their_text_are_refused() {
    let pieces = ["x", "x,a:x", "x,b:x", "x,c:x", "x,b:x,c:x", "x,c:x,b:x", "x,b:x,b:x", "x,c:x,c:x"];
    let encoder = KeyEncoder::new(vec!["a".into(), "b".into(), "c".into()], false);
    let mut accepted = HashMap::new();
    for parts in pieces.iter().flat_map(|a| pieces.iter().flat_map(move |b| pieces.map(|c| [*a, *b, c]))) {
        let batch = batch(parts.iter().map(|part| texts(&[part])).collect());
        let text = encoder.encode(&batch).unwrap().value(0).to_owned();
        let cuts: usize = text.match_indices(",b:").map(|(at, _)| text[at..].matches(",c:").count()).sum();
        assert_eq!(encoder.validate(&batch, 0).is_ok(), cuts == 1, "{parts:?}");
        assert!(cuts > 1 || accepted.insert(text, parts).is_none());
    }
    assert!(keys(vec![texts(&["__null__"]), texts(&["x"])]).is_err());
}

#[test]
fn a_missing_or_unprintable_key_column_is_named() {
    let schema = batch(vec![Arc::new(BinaryArray::from_iter_values([b"x"]))]).schema();
    let check =
        |name: &str| KeyEncoder::new(vec![name.into()], false).check_types(&schema).unwrap_err().to_string();
    assert!(check("a").starts_with("key column \"a\": it must hold text"));
    assert_eq!(check("id"), "the rows have no key column \"id\"");
}
