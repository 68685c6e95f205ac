//! Rows as JSON, exactly: every digit of integers and decimals, nulls present, and NaN apart from null.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use serde::Serialize;

use crate::failure::Outcome;

/// Encodes the values of a column.
pub(super) fn encoder<'a>(
    field: &'a FieldRef,
    values: &'a dyn Array,
) -> Result<NullableEncoder<'a>, ArrowError> {
    static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
        EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats))
    });
    make_encoder(field, values, &OPTIONS)
}

/// Appends each row to `text` as an object, with `separator` after it.
fn encode_rows(batch: &RecordBatch, mut text: Vec<u8>, separator: u8) -> Result<Vec<u8>, ArrowError> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let mut encoder = encoder(&field, &rows)?;
    for row in 0..rows.len() {
        encoder.encode(row, &mut text);
        text.push(separator);
    }
    Ok(text)
}

/// The rows as one JSON array.
pub fn json_array(batch: &RecordBatch) -> Outcome<Vec<u8>> {
    let mut text = encode_rows(batch, vec![b'['], b',')?;
    text.pop_if(|last| *last == b',');
    text.push(b']');
    Ok(text)
}

/// One object on each line.
pub(super) fn lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    encode_rows(batch, Vec::new(), b'\n')
}

/// Arrow's own encoder writes NaN and the infinities as null.
#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match values.data_type() {
            DataType::Float32 => Box::new(FloatEncoder(values.as_primitive::<Float32Type>())),
            DataType::Float64 => Box::new(FloatEncoder(values.as_primitive::<Float64Type>())),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, values.nulls().cloned())))
    }
}

struct FloatEncoder<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>);

impl<T: ArrowPrimitiveType<Native: Serialize + Into<f64>>> Encoder for FloatEncoder<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.0.value(row);
        // JSON has no such numbers. These are the strings that Spark, JavaScript and Python all read.
        match value.into() {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            double if double.is_nan() => out.extend(b"\"NaN\""),
            // Writing a number to memory cannot fail.
            _ => _ = serde_json::to_writer(out, &value),
        }
    }
}
