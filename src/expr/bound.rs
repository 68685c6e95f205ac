//! A filter bound to a table's columns.
//!
//! Binding pushes every `NOT` down to the leaves. A test then only says where it is true, and the
//! difference between SQL's false and null no longer matters.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::syntax::{Comparison, Operator};

#[derive(Debug)]
pub enum Test {
    /// True when empty.
    All(Vec<Test>),
    /// False when empty.
    Any(Vec<Test>),
    /// True where the inner test is false or null.
    Unless(Box<Test>),
    IsNull(Value),
    /// Against one value of the same type.
    Compare(Value, Comparison, ArrayRef),
    /// Both sides have one type.
    CompareValues(Value, Comparison, Value),
    /// The members are sorted, and none is null.
    In {
        value: Value,
        members: ArrayRef,
        negated: bool,
    },
    Like {
        text: Value,
        pattern: String,
        ignore_case: bool,
        negated: bool,
    },
}

#[derive(Debug)]
pub enum Value {
    Column(String),
    Field(Box<Value>, String),
    /// One value, for every row.
    Constant(ArrayRef),
    Cast(Box<Value>, DataType),
    Arithmetic(Box<Value>, Operator, Box<Value>),
}

impl Test {
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn is_not_null(value: Value) -> Self {
        Self::Unless(Box::new(Self::IsNull(value)))
    }
}

/// Leaves one zero and one NaN, so that Arrow's order of floats becomes SQL's.
pub fn in_sql_order(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Float32 => {
            let plain = |value: f32| if value.is_nan() { f32::NAN } else { value + 0.0 };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(plain))
        }
        DataType::Float64 => {
            let plain = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain))
        }
        _ => values,
    }
}
