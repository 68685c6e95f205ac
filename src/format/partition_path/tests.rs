use arrow::array::{AsArray, Date32Array, Int32Array};
use arrow::datatypes::{DataType, Int32Type};

use super::*;

const OURS: (bool, bool) = (true, true);
const PLAIN: (bool, bool) = (false, false);

fn encoder(columns: &[&str], (hive_style, url_encode): (bool, bool)) -> PartitionEncoder {
    PartitionEncoder::new(columns.iter().map(|name| name.to_string()).collect(), hive_style, url_encode)
}

/// Column `p` holds `values`, `day` alternates between two dates and `row` counts.
fn batch(values: &[Option<&str>]) -> RecordBatch {
    let rows = 0..values.len() as i32;
    RecordBatch::try_from_iter([
        ("p", Arc::new(StringArray::from(values.to_vec())) as ArrayRef),
        ("day", Arc::new(Date32Array::from_iter_values(rows.clone().map(|row| 19_724 + row % 2)))),
        ("row", Arc::new(Int32Array::from_iter_values(rows))),
    ])
    .unwrap()
}

fn split(encoder: &PartitionEncoder, values: &[Option<&str>]) -> Vec<String> {
    let describe = |(path, rows): (String, RecordBatch)| {
        format!("{path} {:?}", rows["row"].as_primitive::<Int32Type>().values().to_vec())
    };
    encoder.split(&batch(values), 0).unwrap().into_iter().map(describe).collect()
}

fn path(layout: (bool, bool), value: &str) -> Result<String> {
    Ok(encoder(&["p"], layout).split(&batch(&[Some(value)]), 10)?.remove(0).0)
}

#[test]
fn rows_keep_their_order_within_each_folder() {
    let values = ["b", "a", "b", "b", "a"].map(Some);
    assert_eq!(split(&encoder(&["p"], OURS), &values), ["p=b [0, 2, 3]", "p=a [1, 4]"]);
    assert_eq!(
        split(&encoder(&["p", "day"], PLAIN), &values),
        ["b/2024-01-02 [0, 2]", "a/2024-01-03 [1]", "b/2024-01-03 [3]", "a/2024-01-02 [4]"]
    );
    assert_eq!(split(&encoder(&[], OURS), &values), [" [0, 1, 2, 3, 4]"]);
    assert!(split(&encoder(&["p"], OURS), &[]).is_empty());
}

#[test]
fn null_and_empty_share_the_default_folder() {
    let folders = split(&encoder(&["p"], OURS), &[None, Some("a"), Some(""), None]);
    assert_eq!(folders, ["p=__HIVE_DEFAULT_PARTITION__ [0, 2, 3]", "p=a [1]"]);
}

#[test]
fn values_are_escaped_as_hive_escapes_them() {
    let escaped = "p=%22%23%25%27%2A%2F%3A%3D%3F%5C%7B%5B%5D%5E%0A%7F} é+";
    assert_eq!(path(OURS, "\"#%'*/:=?\\{[]^\n\x7f} é+").unwrap(), escaped);
    assert_eq!(path(OURS, "..").unwrap(), "p=..");
    assert_eq!(path(PLAIN, "2024/01/02").unwrap(), "2024/01/02");
}

#[test]
fn no_value_escapes_the_table_or_hides_in_it() {
    for value in ["..", ".", "../x", "a/../../b", "/etc", "a/", "a//b", ".hoodie", "a/.hoodie_x", "a\0b"] {
        let refused = path(PLAIN, value).unwrap_err();
        assert!(refused.to_string().starts_with("partition column \"p\", row 11:"), "{refused}");
    }
    assert!(path((false, true), "..").is_err());
    assert!(path((true, false), "x/../..").is_err());
}

#[test]
fn names_too_long_for_a_file_system_are_refused() {
    assert!(path(OURS, &"x".repeat(253)).is_ok());
    assert!(path(OURS, &"/".repeat(85)).unwrap_err().to_string().contains("at most 255 bytes"));
    assert!(path(PLAIN, &format!("{}x", "x/".repeat(400))).unwrap_err().to_string().contains("at most 768"));
}

#[test]
fn a_path_gives_back_only_the_values_that_it_makes_certain() {
    let schema = batch(&[]).schema();
    let known = |layout, path| {
        let bounds = encoder(&["p", "day"], layout).bounds(path, &schema);
        let text = |value: &ArrayRef| arrow::util::display::array_value_to_string(value, 0).unwrap();
        bounds.iter().map(|(name, value)| format!("{name}: {}", text(value))).collect::<Vec<_>>()
    };
    assert_eq!(known(OURS, "p=a%2Fb/day=2024-01-02"), ["p: a/b", "day: 2024-01-02"]);
    assert_eq!(known(OURS, "p=__HIVE_DEFAULT_PARTITION__/day=2024-01-02"), ["day: 2024-01-02"]);
    assert_eq!(known(OURS, "p=100%/day=20240102"), [""; 0]);
    assert_eq!(known(PLAIN, "a/b/2024-01-02"), [""; 0]);
    assert_eq!(known(PLAIN, "p=a/day=2024-01-02"), [""; 0]);
    let (_, day) = encoder(&["day"], PLAIN).bounds("2024-01-02", &schema).remove(0);
    assert_eq!(day.data_type(), &DataType::Date32);
}
