//! Writes a JSON value in Avro's binary encoding.

use apache_avro::Schema;
use serde_json::Value;

use super::AvroSchema;
use crate::error::{Result, Within, bail, error};

pub fn long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

pub fn value(whole: &AvroSchema, schema: &Schema, json: &Value, out: &mut Vec<u8>) -> Result<()> {
    let misfit = || error!(Corrupt, "{json} does not fit its Avro type");
    match (whole.resolve(schema), json) {
        (Schema::Null, Value::Null) => {}
        (Schema::Boolean, Value::Bool(flag)) => out.push(u8::from(*flag)),
        (Schema::Int | Schema::Long, Value::Number(number)) => long(number.as_i64().ok_or_else(misfit)?, out),
        (Schema::Double, Value::Number(number)) => {
            out.extend(number.as_f64().ok_or_else(misfit)?.to_le_bytes())
        }
        (Schema::String, Value::String(text)) => bytes(text.as_bytes(), out),
        (Schema::Union(union), _) => {
            let fits = |(_, variant): &(usize, &Schema)| matches!(variant, Schema::Null) == json.is_null();
            let (index, variant) = union.variants().iter().enumerate().find(fits).ok_or_else(misfit)?;
            long(index as i64, out);
            value(whole, variant, json, out)?;
        }
        (Schema::Array(array), Value::Array(items)) => {
            block(items.iter(), out, |item, out| value(whole, &array.items, item, out))?;
        }
        (Schema::Map(map), Value::Object(entries)) => block(entries.iter(), out, |(key, entry), out| {
            bytes(key.as_bytes(), out);
            value(whole, &map.types, entry, out)
        })?,
        (Schema::Record(record), Value::Object(_)) => {
            for field in &record.fields {
                value(whole, &field.schema, &json[&field.name], out).within(&field.name)?;
            }
        }
        _ => bail!(Corrupt, "{}", misfit()),
    }
    Ok(())
}

fn block<T>(
    items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if items.len() > 0 {
        long(items.len() as i64, out);
    }
    for item in items {
        write(item, out)?;
    }
    long(0, out);
    Ok(())
}
