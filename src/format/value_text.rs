//! Prints values as Java does in keys and partition paths.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Schema, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType,
};
use chrono::NaiveDate;

use super::exact::Number;
use crate::error::{Result, Within, bail, error};

/// The values of one column, ready to print. Nulls are the caller's business.
#[derive(Clone, Copy)]
pub enum ValueText<'a> {
    Text(&'a StringArray),
    Boolean(&'a BooleanArray),
    Int(&'a [i32]),
    /// Timestamps too: Hudi's upsert prints their stored number.
    Long(&'a [i64]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Decimal(&'a [i128], i8),
    Date(&'a [i32]),
}

impl<'a> ValueText<'a> {
    /// Fails for a type that has no stable text in Java, such as bytes or a list.
    pub fn new(column: &'a dyn Array) -> Result<Self> {
        Ok(match column.data_type() {
            DataType::Utf8 => Self::Text(column.as_string()),
            DataType::Boolean => Self::Boolean(column.as_boolean()),
            DataType::Int32 => Self::Int(column.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::Long(column.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Self::Float(column.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Self::Double(column.as_primitive::<Float64Type>().values()),
            DataType::Date32 => Self::Date(column.as_primitive::<Date32Type>().values()),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(column.as_primitive::<Decimal128Type>().values(), *scale)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Long(column.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                Self::Long(column.as_primitive::<TimestampMillisecondType>().values())
            }
            other => {
                bail!(InvalidInput, "it must hold text, numbers, booleans, dates or timestamps, not {other}")
            }
        })
    }

    /// Refuses a value whose text is not certain, since Java might spell its key or folder otherwise.
    pub fn check(&self, row: usize) -> Result<()> {
        let (size, limit) = match *self {
            Self::Float(values) => (f64::from(values[row].abs()), 2_f64.powi(f32::MANTISSA_DIGITS as i32)),
            Self::Double(values) => (values[row].abs(), 2_f64.powi(f64::MANTISSA_DIGITS as i32)),
            Self::Date(values) => return date(values[row]).map(drop),
            _ => return Ok(()),
        };
        // Before release 19, Java prints needless or wrong last digits for some floats outside this range.
        if size.is_finite() && size != 0.0 && !(1e-7..=limit).contains(&size) {
            bail!(
                InvalidInput,
                "Java releases print a float of size {size:e} differently; use a decimal or text"
            );
        }
        Ok(())
    }

    /// Appends the text of the value in `row`.
    #[inline]
    pub fn append(&self, row: usize, text: &mut Vec<u8>) -> Result<()> {
        match *self {
            Self::Text(values) => text.extend_from_slice(values.value(row).as_bytes()),
            Self::Boolean(values) => write!(text, "{}", values.value(row))?,
            Self::Int(values) => append_integer(values[row], text),
            Self::Long(values) => append_integer(values[row], text),
            Self::Float(values) => append_float(values[row], text)?,
            Self::Double(values) => append_float(values[row], text)?,
            Self::Decimal(values, scale) => append_decimal(values[row], scale, text)?,
            Self::Date(values) => write!(text, "{}", date(values[row])?)?,
        }
        Ok(())
    }
}

/// Checks that `schema` has each of the key or partition `columns`, in a type that can be printed.
pub fn check_printable(schema: &Schema, columns: &[String], role: &str) -> Result<()> {
    for name in columns {
        let Some((_, field)) = schema.column_with_name(name) else {
            if name.split_once('.').is_some_and(|(parent, _)| schema.column_with_name(parent).is_some()) {
                bail!(Unsupported, "{role} column {name:?}: a nested field cannot be a {role} column");
            }
            bail!(InvalidInput, "the rows have no {role} column {name:?}");
        };
        let no_values = arrow::array::new_empty_array(field.data_type());
        ValueText::new(&no_values).within(format_args!("{role} column {name:?}"))?;
    }
    Ok(())
}

/// The key or partition column `name` of `batch`, and its printer.
pub fn printable<'a>(
    batch: &'a RecordBatch,
    name: &str,
    role: &str,
) -> Result<(&'a ArrayRef, ValueText<'a>)> {
    let missing = || error!(InvalidInput, "the rows have no {role} column {name:?}");
    let column = batch.column_by_name(name).ok_or_else(missing)?;
    Ok((column, ValueText::new(column).within(format_args!("{role} column {name:?}"))?))
}

fn date(days: i32) -> Result<NaiveDate> {
    NaiveDate::from_epoch_days(days)
        .ok_or_else(|| error!(InvalidInput, "day {days} of the epoch is beyond the calendar"))
}

#[inline]
fn append_integer(value: impl itoa::Integer, text: &mut Vec<u8>) {
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// `Double.toString`: plain from 0.001 to below ten million, and always with a digit after the point.
fn append_float<F: ryu::Float + Into<f64>>(value: F, text: &mut Vec<u8>) -> Result<()> {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let name = if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        text.extend_from_slice(name.as_bytes());
        return Ok(());
    }
    // Where two shortest texts are equally near, Ryu picks the even one as Java does, and Rust's own printer does not.
    let mut buffer = ryu::Buffer::new();
    let (digits, exponent) = Number::parse(buffer.format_finite(value)).map_or((0, 0), Number::scientific);
    let mut buffer = itoa::Buffer::new();
    let (first, rest) = buffer.format(digits).split_at(1);
    let sign = if wide.is_sign_negative() { "-" } else { "" };
    let places = exponent.unsigned_abs() as usize;
    match exponent {
        0..=6 => {
            let (whole, fraction) = rest.split_at(places.min(rest.len()));
            write!(text, "{sign}{first}{whole:0<places$}.{fraction:0<1}")?;
        }
        -3..=-1 => write!(text, "{sign}0.{first:0>places$}{rest}")?,
        _ => write!(text, "{sign}{first}.{rest:0<1}E{exponent}")?,
    }
    Ok(())
}

/// `BigDecimal.toString`: every place of the scale, and an exponent below 0.000001.
fn append_decimal(unscaled: i128, scale: i8, text: &mut Vec<u8>) -> Result<()> {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let sign = if unscaled < 0 { "-" } else { "" };
    let places = usize::from(scale.unsigned_abs());
    let exponent = digits.len() as i32 - 1 - i32::from(scale);
    if exponent < -6 {
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        write!(text, "{sign}{first}{point}{rest}E{exponent}")?;
    } else if places == 0 {
        write!(text, "{sign}{digits}")?;
    } else {
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        write!(text, "{sign}{whole:0>1}.{fraction:0>places$}")?;
    }
    Ok(())
}
