//! Converts plain values between types, and only where nothing is lost.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringArray, make_array};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
};

use super::convert::{Converted, Misfit, Origin};
use crate::format::exact::{Number, nanos_per_tick, parse_time_nanos};
use crate::format::value_text::ValueText;

/// Converts a column that is neither nested nor encoded.
pub(super) fn convert(column: &ArrayRef, to: &DataType, origin: Origin) -> Converted {
    let converted = convert_or_null(column, to, origin)?;
    if converted.null_count() > column.null_count()
        && let Some(index) = (0..column.len()).find(|&row| converted.is_null(row) && column.is_valid(row))
    {
        return Err(Misfit::value(column, index, to));
    }
    Ok(converted)
}

/// Leaves a null for each value that does not fit.
fn convert_or_null(column: &ArrayRef, to: &DataType, origin: Origin) -> Converted {
    use DataType::*;
    let from = column.data_type();
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    match (from, to) {
        (_, Timestamp(..)) if origin == Origin::Stored && is_mislabelled(from, to) => relabel(column, to),
        (Decimal128(_, from_scale), Decimal128(precision, scale)) if from_scale == scale => {
            within_precision(column, *precision, *scale)
        }
        (Int8 | Int16 | UInt8 | UInt16, Int32 | Int64) | (Int32 | UInt32, Int64) => Ok(cast(column, to)?),
        // Java widens a stored float through its text, so that 1.1 stays 1.1.
        (Float32, Float64) if origin == Origin::Stored => through_text(column, to),
        (Float16, Float32 | Float64) | (Float32, Float64) => Ok(cast(column, to)?),
        (Float64, Float32) => narrow_floats(column),
        (Decimal32(_, from_scale) | Decimal64(_, from_scale), Decimal128(precision, scale))
            if from_scale == scale =>
        {
            within_precision(&cast(column, to)?, *precision, *scale)
        }
        _ if from.is_integer() && to.is_integer() => Ok(cast(column, to)?),
        _ if from.is_integer() && to.is_numeric() => cast_and_compare(column, to),
        _ if from.is_floating() && to.is_integer() => whole_floats(column, to),
        _ if from.is_numeric() && to.is_numeric() => through_text(column, to),
        _ if is_bytes(from) && is_bytes(to) => convert_bytes(column, to),
        _ if from.is_string() => parse(convert_bytes(column, &Utf8)?.as_string(), to),
        (Int32 | Int64 | Float32 | Float64 | Decimal128(..) | Boolean | Date32, Utf8) => print(column),
        (_, Utf8) if from.is_integer() => Ok(cast(column, to)?),
        _ => convert_times(column, to),
    }
}

/// Some Hudi releases labelled milliseconds as microseconds, or zoneless timestamps as plain numbers.
/// From 1.1.1 Java trusts the table's schema in these cases, and so do we (`AvroSchemaRepair`).
fn is_mislabelled(stored: &DataType, table: &DataType) -> bool {
    use DataType::{Int64, Timestamp};
    matches!(
        (stored, table),
        (Timestamp(TimeUnit::Microsecond, _), Timestamp(TimeUnit::Millisecond, _))
            | (Int64, Timestamp(_, None))
    )
}

/// The same numbers under another type of the same width.
fn relabel(column: &dyn Array, to: &DataType) -> Converted {
    Ok(make_array(column.to_data().into_builder().data_type(to.clone()).build()?))
}

fn within_precision(column: &ArrayRef, precision: u8, scale: i8) -> Converted {
    let decimals = column.as_primitive::<Decimal128Type>();
    let limit = 10_u128.saturating_pow(precision.into());
    let fits = |value: &i128| value.unsigned_abs() < limit;
    let fitting = if decimals.values().iter().all(fits) {
        decimals.clone()
    } else {
        decimals.unary_opt(|value| Some(value).filter(fits))
    };
    Ok(Arc::new(fitting.with_precision_and_scale(precision, scale)?))
}

fn cast_and_compare(column: &ArrayRef, to: &DataType) -> Converted {
    let converted = cast(column, to)?;
    let changed = distinct(column, &cast(&converted, column.data_type())?)?;
    Ok(arrow::compute::nullif(&converted, &changed)?)
}

fn whole_floats(column: &ArrayRef, to: &DataType) -> Converted {
    let floats = cast(column, &DataType::Float64)?;
    let whole = |value: f64| (value.fract() == 0.0).then_some(value);
    Ok(cast(&floats.as_primitive::<Float64Type>().unary_opt::<_, Float64Type>(whole), to)?)
}

/// A double fits a float that has the same value, or that prints the same, as 0.1 does.
fn narrow_floats(column: &ArrayRef) -> Converted {
    let narrow = |wide: f64| {
        let narrow = wide as f32;
        let same = f64::from(narrow) == wide || wide.is_nan() || narrow.to_string().parse() == Ok(wide);
        same.then_some(narrow)
    };
    Ok(Arc::new(column.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrow)))
}

/// A float stands for the shortest decimal that prints it, so 1.1 fits a decimal with one place.
fn through_text(column: &ArrayRef, to: &DataType) -> Converted {
    parse(cast(column, &DataType::Utf8)?.as_string(), to)
}

fn convert_bytes(column: &ArrayRef, to: &DataType) -> Converted {
    let bytes = match column.data_type() {
        DataType::Utf8View => column.as_string_view().total_bytes_len(),
        DataType::BinaryView => column.as_binary_view().total_bytes_len(),
        _ => 0,
    };
    if i32::try_from(bytes).is_err() {
        return Err(Misfit::column("one batch holds more than 2 GiB of it; use smaller batches"));
    }
    if arrow::compute::can_cast_types(column.data_type(), to) {
        return Ok(cast(column, to)?);
    }
    Ok(cast(&cast(column, &DataType::Binary)?, to)?)
}

fn print(column: &ArrayRef) -> Converted {
    let values = ValueText::new(column).map_err(Misfit::column)?;
    let mut text = Vec::new();
    let printed = (0..column.len()).map(|row| {
        text.clear();
        let printed = column.is_valid(row) && values.append(row, &mut text).is_ok();
        printed.then(|| String::from_utf8_lossy(&text).into_owned())
    });
    Ok(Arc::new(printed.collect::<StringArray>()))
}

fn parse(text: &StringArray, to: &DataType) -> Converted {
    Ok(match to {
        DataType::Boolean => {
            let parse = |text: &str| text.trim().to_ascii_lowercase().parse().ok();
            Arc::new(text.iter().map(|text| text.and_then(parse)).collect::<BooleanArray>())
        }
        DataType::Int32 => parse_each::<Int32Type>(text, parse_integer),
        DataType::Int64 => parse_each::<Int64Type>(text, parse_integer),
        DataType::Float32 => parse_each::<Float32Type>(text, |text| parse_float(text, f32::DIGITS)),
        DataType::Float64 => parse_each::<Float64Type>(text, |text| parse_float(text, f64::DIGITS)),
        &DataType::Decimal128(precision, scale) => {
            let decimals = parse_each::<Decimal128Type>(text, |text| Number::parse(text)?.exactly(scale));
            within_precision(&decimals, precision, scale)?
        }
        _ => {
            let tick = nanos_per_tick(to).ok_or_else(|| Misfit::types(&DataType::Utf8, to))?;
            from_ticks(&parse_each::<Int64Type>(text, |text| whole_ticks(parse_time_nanos(text)?, tick)), to)?
        }
    })
}

fn parse_each<T: ArrowPrimitiveType>(
    text: &StringArray,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> ArrayRef {
    Arc::new(text.iter().map(|text| parse(text?.trim())).collect::<PrimitiveArray<T>>())
}

fn parse_integer<N: FromStr + TryFrom<i128>>(text: &str) -> Option<N> {
    text.parse().ok().or_else(|| Number::parse(text)?.exactly(0)?.try_into().ok())
}

/// Accepts text that the float prints back with as many digits. `safe_digits` always survive.
fn parse_float<F: FromStr + Copy + Into<f64> + std::fmt::LowerExp>(
    text: &str,
    safe_digits: u32,
) -> Option<F> {
    let float: F = text.parse().ok()?;
    let Some(number) = Number::parse(text) else {
        // Rust's parser also takes the names of infinity and NaN.
        return Some(float);
    };
    let (digits, wide) = (number.significant_digits(), float.into().abs());
    let is_plain = digits <= safe_digits as usize && (1e-30..1e30).contains(&wide);
    let prints_as = |printed: String| Number::parse(&printed).is_some_and(|printed| printed.equals(&number));
    let places = digits.clamp(1, 1000) - 1;
    (is_plain || prints_as(format!("{float:e}")) || prints_as(format!("{float:.places$e}"))).then_some(float)
}

/// A zoneless time counts as UTC, whichever way it is converted.
fn convert_times(column: &ArrayRef, to: &DataType) -> Converted {
    let (Some(from_tick), Some(to_tick)) = (nanos_per_tick(column.data_type()), nanos_per_tick(to)) else {
        return Err(Misfit::types(column.data_type(), to));
    };
    let ticks = cast(column, &DataType::Int64)?;
    if from_tick == to_tick {
        return from_ticks(&ticks, to);
    }
    let rescale = |ticks: i64| match from_tick > to_tick {
        true => ticks.checked_mul(from_tick / to_tick),
        false => (ticks % (to_tick / from_tick) == 0).then(|| ticks / (to_tick / from_tick)),
    };
    from_ticks(&ticks.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(rescale), to)
}

fn whole_ticks(nanos: i128, tick: i64) -> Option<i64> {
    let tick = i128::from(tick);
    (nanos % tick == 0).then(|| (nanos / tick).try_into().ok())?
}

fn from_ticks(ticks: &dyn Array, to: &DataType) -> Converted {
    match to {
        DataType::Date32 => relabel(&cast(ticks, &DataType::Int32)?, to),
        _ => relabel(ticks, to),
    }
}
