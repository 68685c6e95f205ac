//! Gives a literal a type, without rounding it: `id < 2.5` must keep 2, and `id = 2.5` nothing.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use super::bound::in_sql_order;
use super::syntax::Literal;
use crate::format::exact::{Number, nanos_per_tick, parse_time_nanos};

/// Where a literal lies among the values of a type.
pub enum Place {
    At(ArrayRef),
    /// Above this value, and below any greater one.
    JustAbove(ArrayRef),
    BelowAll,
}

/// `None` if the literal cannot be compared with values of this type.
pub fn place(literal: &Literal, data_type: &DataType) -> Option<Place> {
    use Literal::{Boolean, Bytes, Text, Time};
    let at = |value: ArrayRef| Some(Place::At(value));
    match (literal, data_type) {
        (Boolean(value), DataType::Boolean) => at(Arc::new(BooleanArray::from(vec![*value]))),
        (Text(text), DataType::Utf8) => at(Arc::new(StringArray::from_iter_values([text]))),
        (Text(text), DataType::Binary) => at(Arc::new(BinaryArray::from_iter_values([text]))),
        (Bytes(bytes), DataType::Binary) => at(Arc::new(BinaryArray::from_iter_values([bytes]))),
        (Literal::Number(text) | Text(text), DataType::Float32 | DataType::Float64) => {
            among_floats(text, data_type)
        }
        (Literal::Number(text) | Text(text), DataType::Int32 | DataType::Int64) => {
            among_integers(Number::parse(text)?.floor(0), data_type)
        }
        (Literal::Number(text) | Text(text), DataType::Decimal128(_, scale)) => {
            among_integers(Number::parse(text)?.floor(*scale), data_type)
        }
        (Time(text) | Text(text), _) => {
            let (tick, nanos) = (i128::from(nanos_per_tick(data_type)?), parse_time_nanos(text)?);
            among_integers((nanos.div_euclid(tick), nanos % tick == 0), data_type)
        }
        _ => None,
    }
}

/// The literal in a type of its own, for when no column suggests one.
pub fn alone(literal: &Literal) -> ArrayRef {
    let candidates = match literal {
        Literal::Null => Vec::new(),
        Literal::Boolean(_) => vec![DataType::Boolean],
        Literal::Text(_) => vec![DataType::Utf8],
        Literal::Bytes(_) => vec![DataType::Binary],
        Literal::Time(_) => vec![DataType::Timestamp(TimeUnit::Microsecond, None)],
        Literal::Number(_) => {
            let decimals = (0..=18).map(|scale| DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale));
            [DataType::Int64].into_iter().chain(decimals).chain([DataType::Float64]).collect()
        }
    };
    let exact = candidates.iter().find_map(|data_type| match place(literal, data_type)? {
        Place::At(value) => Some(value),
        _ => None,
    });
    exact.unwrap_or_else(|| new_null_array(&DataType::Null, 1))
}

/// For any type that is stored as an integer: `floor` is the literal in its units, rounded down.
fn among_integers((floor, is_exact): (i128, bool), data_type: &DataType) -> Option<Place> {
    let (least, greatest) = match data_type {
        DataType::Int32 | DataType::Date32 => (i32::MIN.into(), i32::MAX.into()),
        DataType::Decimal128(..) => (i128::MIN, i128::MAX),
        _ => (i64::MIN.into(), i64::MAX.into()),
    };
    if floor < least {
        return Some(Place::BelowAll);
    }
    let nearest = floor.min(greatest);
    let stored: ArrayRef = match data_type {
        DataType::Int32 | DataType::Date32 => Arc::new(Int32Array::from(vec![nearest as i32])),
        DataType::Decimal128(..) => {
            Arc::new(Decimal128Array::from(vec![nearest]).with_data_type(data_type.clone()))
        }
        _ => Arc::new(Int64Array::from(vec![nearest as i64])),
    };
    let value = cast(&stored, data_type).ok()?;
    Some(if is_exact && nearest == floor { Place::At(value) } else { Place::JustAbove(value) })
}

/// A literal stands for the nearest float, as it did when the value was written.
fn among_floats(text: &str, data_type: &DataType) -> Option<Place> {
    let is_single = *data_type == DataType::Float32;
    let (nearest, greatest) = match is_single {
        true => (text.parse::<f32>().ok()?.into(), f32::MAX.into()),
        false => (text.parse::<f64>().ok()?, f64::MAX),
    };
    let value = |value: f64| match is_single {
        true => in_sql_order(Arc::new(Float32Array::from(vec![value as f32]))),
        false => in_sql_order(Arc::new(Float64Array::from(vec![value]))),
    };
    let overflows = nearest.is_infinite() && Number::parse(text).is_some();
    Some(if overflows { Place::JustAbove(value(nearest.min(greatest))) } else { Place::At(value(nearest)) })
}
