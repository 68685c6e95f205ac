//! Text that is long enough to be cut into blocks, which are read side by side.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use fastrand::Rng;

use crate::support::{Folder, is_sweep};

/// Enough for three blocks.
const ROWS: usize = 5_000;
const THREADS: &str = "--conf lakewright.threads=3";

/// Long values, full of what could pass for the end of a record.
fn values(seed: u64) -> Vec<String> {
    let pieces = ["\n", "\r\n", "\r", "\"", ",", "\",\"", "}\n{", "]", "\\", "é", " ", &"x".repeat(400)];
    let mut rng = Rng::with_seed(seed);
    let mut value = || (0..24).map(|_| rng.choice(pieces).unwrap()).collect::<String>() + "5\" disk";
    (0..ROWS).map(|_| value()).collect()
}

fn as_csv(values: &[String], line_end: &str) -> String {
    let row =
        |(id, value): (usize, &String)| format!("{id},\"{}\",3\" nail{line_end}", value.replace('"', "\"\""));
    format!("id,v,size{line_end}{}", values.iter().enumerate().map(row).collect::<String>())
}

fn as_json(values: &[String], between: &str) -> String {
    let object =
        |(id, value)| serde_json::json!({"id": id, "v": value, "in": [{"a": 1}, {"b": 2}]}).to_string();
    Vec::from_iter(values.iter().enumerate().map(object)).join(between)
}

#[test]
fn no_value_changes_at_the_end_of_a_block() {
    for seed in 0..if is_sweep() { 20 } else { 1 } {
        let (folder, values) = (Folder::new(), values(seed));
        let array = format!("[{}]", as_json(&values, ",\r\n").replace("},{", "},\n{"));
        let csv = ["\n", "\r\n", "\r"].map(|line_end| as_csv(&values, line_end));
        for (table, text) in csv.into_iter().chain([as_json(&values, "\n"), array]).enumerate() {
            folder.pipe(&format!("insert {table} - --key id {THREADS}"), text).ok();
            let rows = folder.batch(&table.to_string());
            let (ids, stored) = (rows["id"].as_primitive::<Int64Type>(), rows["v"].as_string::<i32>());
            assert!(ids.values().iter().copied().eq(0..ROWS as i64), "seed {seed}, text {table}");
            assert!(stored.iter().flatten().eq(&values), "seed {seed}, text {table}");
        }
    }
}

#[test]
fn types_and_faults_are_those_of_the_whole_file() {
    let (folder, padding) = (Folder::new(), "x".repeat(1_000));
    let csv = |last: &str| {
        let rows: String = (0..ROWS).map(|id| format!("{id},1,2024-01-02,\"{padding}\r\n\"\r\n")).collect();
        format!("id,n,day,v\r\n{rows}{last}\r\n")
    };
    let last_line = format!("line {}", 2 + 2 * ROWS);
    let run = folder.pipe(&format!("insert t - --key id {THREADS}"), csv("-1,1.5,soon,x"));
    assert!(run.stderr().contains(&last_line), "{}", run.stderr());
    let stored = folder.batch("t");
    assert_eq!([stored["n"].data_type(), stored["day"].data_type()], [&DataType::Float64, &DataType::Utf8]);
    for (last, fault) in
        [("-1,many,x,x", "not a number"), (",1,x,x", "null or empty"), ("-1,1,x,\"x", "never closed")]
    {
        folder.pipe(&format!("upsert t - {THREADS}"), csv(last)).fails(&[&last_line, fault]);
    }
    let early_too = csv("-1,many,x,x").replacen("\n7,1,", "\n7,few,", 1);
    folder.pipe(&format!("upsert t - {THREADS}"), early_too).fails(&["line 16:", "few"]);

    let objects: String =
        (0..ROWS).map(|id| format!("{{\"id\":{id},\"o\":{{\"a\":[1]}},\"v\":\"{padding}\"}}\n")).collect();
    let late_fields = objects.clone() + r#"{"id":-1,"o":{"a":[0.5],"b":true},"late":1}"#;
    folder.pipe(&format!("insert j - --key id {THREADS}"), late_fields).ok();
    assert_eq!(folder.rows("j --columns o,late --where id<0"), [r#""{""a"":[0.5],""b"":true}",1"#]);
    folder.pipe("upsert j -", objects + "{\"id\":").fails(&[&format!("line {}", ROWS + 1), "cut short"]);
}
