//! Widens the tests' plain rows with a column of every type, whose values follow from the row.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use serde_json::{Value, json};

use crate::support::Row;

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

/// Lists and maps have Arrow's usual inner names, which are not the ones that Java needs.
fn schema() -> Schema {
    let moment = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    // Hudi 0.15 cannot rewrite a file, even its own, in which two decimals of unlike size share a name.
    let line = vec![field("cost", DataType::Decimal128(6, 2)), field("moment", moment.clone())];
    let lines = DataType::new_list(DataType::Struct(line.into()), true);
    let key = Field::new("key", DataType::Utf8, false);
    Schema::new(vec![
        field("id", DataType::Int64),
        field("part", DataType::Utf8),
        field("ts", DataType::Int64),
        field("value", DataType::Utf8),
        field("flag", DataType::Boolean),
        field("small", DataType::Int32),
        field("single", DataType::Float32),
        field("wide", DataType::Float64),
        field("bytes", DataType::Binary),
        field("price", DataType::Decimal128(9, 2)),
        field("total", DataType::Decimal128(18, 4)),
        field("huge", DataType::Decimal128(38, 10)),
        field("day", DataType::Date32),
        field("moment", moment),
        field("tags", DataType::new_list(DataType::Utf8, true)),
        Field::new_map("counts", "entries", key, field("value", DataType::Int32), false, true),
        Field::new_struct("nested", vec![field("name", DataType::Utf8), field("lines", lines)], true),
        field("_hoodie_is_deleted", DataType::Boolean),
    ])
}

/// Some columns follow from `id` alone. An update leaves them unchanged, so their chunks are copied.
fn widen(row: &Row) -> Value {
    let Row { id, part, ts, value, deleted } = row;
    let mut wide = json!({"id": id, "part": part, "ts": ts, "value": value, "_hoodie_is_deleted": deleted});
    if id % 7 == 0 {
        return wide;
    }
    let moment = format!("1969-12-31T23:59:{:02}.123456Z", ts % 60);
    let typed = json!({
        "flag": ts % 2 == 0, "small": -id, "single": *ts as f64 + 0.25, "wide": *id as f64 / 3.0,
        "bytes": format!("00ff{:02x}", ts % 256),
        "price": format!("-{ts}.50"), "total": format!("{id}.0001"),
        "huge": format!("1234567890123456789{ts}.0123456789"),
        "day": format!("2024-02-{:02}", 1 + id.rem_euclid(29)), "moment": moment,
        "tags": if id % 3 == 0 { json!([]) } else { json!(["é", null, id.to_string()]) },
        "counts": {"ts": ts, "none": null},
        "nested": {"name": value, "lines": [{"cost": "1.50", "moment": moment}, {}]},
    });
    wide.as_object_mut().unwrap().extend(typed.as_object().unwrap().clone());
    wide
}

pub fn typed_batch(rows: &[Row]) -> RecordBatch {
    let schema = Arc::new(schema());
    let mut decoder =
        ReaderBuilder::new(schema.clone()).with_batch_size(rows.len() + 1).build_decoder().unwrap();
    for row in rows {
        decoder.decode(widen(row).to_string().as_bytes()).unwrap();
    }
    decoder.flush().unwrap().unwrap_or_else(|| RecordBatch::new_empty(schema))
}
