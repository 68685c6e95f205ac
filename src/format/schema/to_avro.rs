//! Writes the Avro schema of a new table.
//!
//! Nested types are named as Spark names them, since Hudi 0.15 refuses to write to a table with other names.

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};

use super::decimal_bytes;
use crate::error::{Result, bail};

/// The record for `columns`, whose types come from [`super::canonical`].
pub(super) fn table_record(columns: &Fields, table_name: &str) -> Result<Value> {
    let name = avro_name(table_name);
    record(columns, &format!("{name}_record"), &format!("hoodie.{name}"))
}

/// Masks the characters that Avro forbids, as Java does.
fn avro_name(table_name: &str) -> String {
    let mut name = String::new();
    for letter in table_name.chars() {
        if letter.is_ascii_alphabetic() || letter == '_' || (letter.is_ascii_digit() && !name.is_empty()) {
            name.push(letter);
        } else {
            name.push_str("__");
        }
    }
    if name.is_empty() { "table".to_owned() } else { name }
}

fn record(fields: &Fields, name: &str, namespace: &str) -> Result<Value> {
    let full_name = format!("{namespace}.{name}");
    let fields = fields.iter().map(|each| field(each, &full_name)).collect::<Result<Vec<_>>>()?;
    Ok(json!({"type": "record", "name": name, "namespace": namespace, "fields": fields}))
}

/// A nullable field of the record whose full name is `record`.
pub(super) fn field(field: &Field, record: &str) -> Result<Value> {
    let avro_type = nullable(field.data_type(), field.name(), record)?;
    Ok(json!({"name": field.name(), "type": avro_type, "default": null}))
}

fn nullable(data_type: &DataType, name: &str, namespace: &str) -> Result<Value> {
    Ok(json!(["null", required(data_type, name, namespace)?]))
}

pub(super) fn required(data_type: &DataType, name: &str, namespace: &str) -> Result<Value> {
    Ok(match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Timestamp(_, Some(_)) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        DataType::Timestamp(_, None) => json!({"type": "long", "logicalType": "local-timestamp-micros"}),
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed", "name": "fixed", "namespace": format!("{namespace}.{name}"),
            "size": decimal_bytes(*precision), "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        DataType::List(item) => {
            json!({"type": "array", "items": nullable(item.data_type(), name, namespace)?})
        }
        DataType::Map(entries, _) if let DataType::Struct(entry) = entries.data_type() => {
            json!({"type": "map", "values": nullable(entry[1].data_type(), name, namespace)?})
        }
        DataType::Struct(fields) => record(fields, name, namespace)?,
        other => bail!(Unsupported, "column {name:?}: Avro has no type for {other}"),
    })
}
