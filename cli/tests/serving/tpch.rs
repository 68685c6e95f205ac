//! The 22 TPC-H queries on merge-on-read tables with live logs, against DuckDB's answers.

use std::process::Command;

use arrow::ipc::reader::StreamReader;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lakewright_test_servers::{Jdbc, cache};
use serde_json::Value;

use super::Process;
use crate::support::Folder;

/// At half of this, Q17 has no rows.
const SCALE: &str = "0.02";

fn local_rows(folder: &Folder, sql: &str) -> Vec<Vec<String>> {
    let stream = folder.pipe("sql --folder lake --format arrow -", sql).bytes();
    let options = FormatOptions::new().with_null("null");
    let mut rows = Vec::new();
    for batch in StreamReader::try_new(&stream[..], None).unwrap().map(Result::unwrap) {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}

/// DuckDB divides in floats, and we in decimals that are cut off at their scale. All else must be equal.
fn agrees(ours: &str, duckdb: &Value) -> bool {
    match duckdb {
        Value::String(text) => ours == text,
        Value::Number(float) if float.is_f64() => {
            let (scale, float) =
                (ours.split_once('.').map_or(0, |(_, digits)| digits.len()), float.as_f64().unwrap());
            scale >= 6 && (ours.parse::<f64>().unwrap() - float).abs() <= 1e-6 + float.abs() * 1e-12
        }
        other => ours == other.to_string().as_str(),
    }
}

#[test]
fn every_query_gives_duckdbs_answer_locally_and_through_jdbc() {
    let folder = Folder::new();
    let mut prepare = Command::new(cache::python());
    prepare.arg(cache::checkout().join("tests/servers/tpch/prepare.py")).arg(folder.path("")).arg(SCALE);
    assert!(prepare.status().unwrap().success());
    let tpch: Value = serde_json::from_slice(&std::fs::read(folder.path("tpch.json")).unwrap()).unwrap();
    for (table, key) in tpch["keys"].as_object().unwrap() {
        let key = serde_json::from_value::<Vec<String>>(key.clone()).unwrap().join(",");
        folder.run(&format!("insert lake/{table} {table}.first.parquet --key {key} --type mor")).ok();
        folder.run(&format!("upsert lake/{table} {table}.upsert.parquet")).ok();
        folder.run(&format!("delete lake/{table} {table}.delete.parquet")).ok();
        let read = |flags: &str| {
            folder.rows(&format!(
                "lake/{table} --columns {key} --where '{} < 0' {flags}",
                key.split(',').next().unwrap()
            ))
        };
        assert!(read("").is_empty() && !read("--read-optimized").is_empty(), "{table} has no live logs");
    }

    let server = Process::start(&folder, "--folder lake");
    let connection = Jdbc::connect(&format!("url={}/avatica", server.url()), "").unwrap();
    let queries = tpch["queries"].as_array().unwrap();
    assert_eq!(queries.len(), 22);
    for (query, number) in queries.iter().zip(1..) {
        let (sql, expected) = (query["sql"].as_str().unwrap(), query["rows"].as_array().unwrap());
        assert!(expected.first().is_some_and(|row| !row[0].is_null()), "Q{number} has no rows at this scale");
        for rows in [local_rows(&folder, sql), connection.query(sql).unwrap()] {
            assert_eq!(rows.len(), expected.len(), "Q{number}");
            for (ours, duckdb) in rows.iter().zip(expected) {
                let duckdb = duckdb.as_array().unwrap();
                let is_equal = ours.len() == duckdb.len()
                    && ours.iter().zip(duckdb).all(|(ours, duckdb)| agrees(ours, duckdb));
                assert!(is_equal, "Q{number}: {ours:?} is not {duckdb:?}");
            }
        }
    }
}
