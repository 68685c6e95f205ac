//! Reads a stored Avro schema into Arrow types, and refuses by name the types that we do not handle.

use std::collections::HashMap;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use serde_json::Value;

use super::{MAX_DEPTH, MAX_FIELDS, decimal_bytes, list_of, map_of};
use crate::error::{Error, Result, bail, error};

/// The columns of `record`, and the reason if they can be read but not written.
pub(super) fn columns(record: &Value) -> Result<(Fields, Option<Error>)> {
    let mut reader = Reader::default();
    let columns = reader.fields(record, "", 0)?;
    Ok((columns, reader.unwritable))
}

#[derive(Default)]
struct Reader<'a> {
    /// Named types by full name, each with the namespace around its definition. A record is entered only
    /// once it is complete, so one that contains itself is refused.
    named: HashMap<String, (&'a Value, String)>,
    /// The top-level column being read, for errors.
    column: &'a str,
    types_read: usize,
    unwritable: Option<Error>,
}

impl<'a> Reader<'a> {
    fn fields(&mut self, record: &'a Value, namespace: &str, depth: usize) -> Result<Fields> {
        let full_name = full_name(record, namespace);
        let namespace = full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let mut fields = Vec::new();
        for field in record["fields"].as_array().ok_or_else(|| self.damaged("fields"))? {
            let name = field["name"].as_str().ok_or_else(|| self.damaged("name"))?;
            if depth == 0 {
                self.column = name;
            }
            let (data_type, nullable) = self.maybe_null(&field["type"], namespace, depth)?;
            fields.push(Field::new(name, data_type, nullable));
        }
        Ok(fields.into())
    }

    /// A type, and whether it is in a union with null.
    fn maybe_null(&mut self, avro: &'a Value, namespace: &str, depth: usize) -> Result<(DataType, bool)> {
        let (avro, nullable) = match avro.as_array().map(Vec::as_slice) {
            None => (avro, false),
            Some([only]) => (only, false),
            Some([null, other] | [other, null]) if null == "null" => (other, true),
            Some(_) => return Err(self.unsupported("a union of several types")),
        };
        Ok((self.data_type(avro, namespace, depth)?, nullable))
    }

    fn data_type(&mut self, avro: &'a Value, namespace: &str, depth: usize) -> Result<DataType> {
        self.types_read += 1;
        if depth > MAX_DEPTH || self.types_read > MAX_FIELDS {
            bail!(Unsupported, "a schema may hold {MAX_FIELDS} fields, nested {MAX_DEPTH} deep");
        }
        let kind = avro.as_str().or(avro["type"].as_str()).ok_or_else(|| self.damaged("type"))?;
        let data_type = match avro["logicalType"].as_str() {
            Some(logical) => self.logical_type(avro, kind, logical)?,
            None => self.plain_type(avro, kind, namespace, depth)?,
        };
        if matches!(kind, "record" | "fixed" | "enum") {
            self.named.insert(full_name(avro, namespace), (avro, namespace.to_owned()));
        }
        Ok(data_type)
    }

    fn plain_type(&mut self, avro: &'a Value, kind: &str, namespace: &str, depth: usize) -> Result<DataType> {
        Ok(match kind {
            "boolean" => DataType::Boolean,
            "int" => DataType::Int32,
            "long" => DataType::Int64,
            "float" => DataType::Float32,
            "double" => DataType::Float64,
            "string" => DataType::Utf8,
            "bytes" => DataType::Binary,
            "fixed" => DataType::FixedSizeBinary(self.number::<u16>(avro, "size")?.into()),
            "enum" => {
                self.read_only("an enum");
                DataType::Utf8
            }
            "array" => {
                let (element, nullable) = self.maybe_null(&avro["items"], namespace, depth + 1)?;
                list_of(element, nullable)
            }
            "map" => {
                let (value, nullable) = self.maybe_null(&avro["values"], namespace, depth + 1)?;
                map_of(value, nullable)
            }
            "record" => DataType::Struct(self.fields(avro, namespace, depth + 1)?),
            name => match self.named.get(&qualify(name, namespace)).or(self.named.get(name)).cloned() {
                Some((definition, namespace)) => self.data_type(definition, &namespace, depth)?,
                None => return Err(self.unsupported(&format!("{name:?}"))),
            },
        })
    }

    fn logical_type(&mut self, avro: &Value, kind: &str, logical: &str) -> Result<DataType> {
        let utc = || Some("UTC".into());
        Ok(match (kind, logical) {
            ("int", "date") => DataType::Date32,
            ("long", "timestamp-micros") => DataType::Timestamp(TimeUnit::Microsecond, utc()),
            ("long", "timestamp-millis") => DataType::Timestamp(TimeUnit::Millisecond, utc()),
            ("long", "local-timestamp-micros") => DataType::Timestamp(TimeUnit::Microsecond, None),
            ("long", "local-timestamp-millis") => DataType::Timestamp(TimeUnit::Millisecond, None),
            ("fixed" | "bytes", "decimal") => self.decimal(avro)?,
            _ => return Err(self.unsupported(&format!("{logical:?}"))),
        })
    }

    fn decimal(&mut self, avro: &Value) -> Result<DataType> {
        let precision: u8 = self.number(avro, "precision")?;
        let scale: i8 = if avro["scale"].is_null() { 0 } else { self.number(avro, "scale")? };
        if !(1..=DECIMAL128_MAX_PRECISION).contains(&precision) || scale.unsigned_abs() > precision {
            return Err(self.unsupported(&format!("decimal({precision}, {scale})")));
        }
        if avro["size"] != decimal_bytes(precision) {
            self.read_only("a decimal that is not stored in the fewest fixed bytes");
        }
        Ok(DataType::Decimal128(precision, scale))
    }

    fn number<N: TryFrom<u64>>(&self, avro: &Value, key: &str) -> Result<N> {
        avro[key].as_u64().and_then(|number| number.try_into().ok()).ok_or_else(|| self.damaged(key))
    }

    fn read_only(&mut self, what: &str) {
        let column = self.column;
        self.unwritable.get_or_insert_with(|| {
            error!(Unsupported, "column {column:?} holds {what}, which Lakewright reads but does not write")
        });
    }

    fn unsupported(&self, what: &str) -> Error {
        error!(Unsupported, "column {:?} has an Avro type that is not supported: {what}", self.column)
    }

    fn damaged(&self, key: &str) -> Error {
        error!(Corrupt, "the table's Avro schema has no valid {key:?}, at or after column {:?}", self.column)
    }
}

pub(super) fn full_name(definition: &Value, namespace: &str) -> String {
    let name = definition["name"].as_str().unwrap_or_default();
    qualify(name, definition["namespace"].as_str().unwrap_or(namespace))
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}
