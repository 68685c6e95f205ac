//! Encodes rows for an Avro log block, under the table's own Avro schema.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType,
};
use bytes::BufMut;
use serde_json::Value;

use super::CONTENT_VERSIONS;
use crate::format::avro_file::encode::{bytes, long};

/// Appends the value in a row.
type Put<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// A block's content. `rows` has the columns of `schema`, in its order. `None` if the schema uses a type by name.
pub fn encode_avro_rows(rows: &RecordBatch, schema: &str) -> Option<Vec<u8>> {
    let put = record(rows.columns(), &serde_json::from_str(schema).ok()?)?;
    let mut content = Vec::new();
    content.put_u32(CONTENT_VERSIONS[1]);
    content.put_u32(rows.num_rows() as u32);
    for row in 0..rows.num_rows() {
        content.put_u32(0);
        let start = content.len();
        put(row, &mut content);
        let length = (content.len() - start) as u32;
        content[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Some(content)
}

fn record<'a>(columns: &'a [arrow::array::ArrayRef], avro: &Value) -> Option<Put<'a>> {
    let fields = columns.iter().zip(avro["fields"].as_array()?);
    let fields: Vec<_> =
        fields.map(|(column, field)| value(column, &field["type"])).collect::<Option<_>>()?;
    Some(Box::new(move |row, out| fields.iter().for_each(|put| put(row, out))))
}

fn value<'a>(values: &'a dyn Array, avro: &Value) -> Option<Put<'a>> {
    let Some(union) = avro.as_array() else { return present(values, avro) };
    let branch = union.iter().position(|branch| branch != "null")?;
    let put = present(values, &union[branch])?;
    Some(Box::new(move |row, out| match values.is_null(row) {
        true => long(1 - branch as i64, out),
        false => {
            long(branch as i64, out);
            put(row, out);
        }
    }))
}

fn present<'a>(values: &'a dyn Array, avro: &Value) -> Option<Put<'a>> {
    macro_rules! each {
        ($array:expr, |$value:ident, $out:ident| $put:expr) => {{
            let array = $array;
            Box::new(move |row, $out: &mut Vec<u8>| {
                let $value = array.value(row);
                $put
            })
        }};
    }
    let put: Put<'a> = match values.data_type() {
        DataType::Boolean => each!(values.as_boolean(), |flag, out| out.push(flag.into())),
        DataType::Int32 => each!(values.as_primitive::<Int32Type>(), |number, out| long(number.into(), out)),
        DataType::Date32 => each!(values.as_primitive::<Date32Type>(), |day, out| long(day.into(), out)),
        DataType::Int64 => each!(values.as_primitive::<Int64Type>(), |number, out| long(number, out)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            each!(values.as_primitive::<TimestampMicrosecondType>(), |time, out| long(time, out))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            each!(values.as_primitive::<TimestampMillisecondType>(), |time, out| long(time, out))
        }
        DataType::Float32 => {
            each!(values.as_primitive::<Float32Type>(), |number, out| out.put_f32_le(number))
        }
        DataType::Float64 => {
            each!(values.as_primitive::<Float64Type>(), |number, out| out.put_f64_le(number))
        }
        DataType::Utf8 => each!(values.as_string::<i32>(), |text, out| bytes(text.as_bytes(), out)),
        DataType::Binary => each!(values.as_binary::<i32>(), |content, out| bytes(content, out)),
        DataType::FixedSizeBinary(_) => {
            each!(values.as_fixed_size_binary(), |content, out| out.put_slice(content))
        }
        DataType::Decimal128(..) => {
            let skipped = size_of::<i128>().checked_sub(avro["size"].as_u64()? as usize)?;
            each!(values.as_primitive::<Decimal128Type>(), |digits, out| out
                .put_slice(&digits.to_be_bytes()[skipped..]))
        }
        DataType::Struct(_) => record(values.as_struct().columns(), avro)?,
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            items(lists.value_offsets(), value(lists.values(), &avro["items"])?)
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let halves = [present(maps.keys(), avro)?, value(maps.values(), &avro["values"])?];
            items(
                maps.value_offsets(),
                Box::new(move |entry, out| halves.iter().for_each(|put| put(entry, out))),
            )
        }
        _ => return None,
    };
    Some(put)
}

fn items<'a>(offsets: &'a [i32], put: Put<'a>) -> Put<'a> {
    Box::new(move |row, out| {
        let items = offsets[row] as usize..offsets[row + 1] as usize;
        if !items.is_empty() {
            long(items.len() as i64, out);
        }
        items.for_each(|item| put(item, out));
        long(0, out);
    })
}
