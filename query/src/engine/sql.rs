//! What a client asks to have run. Parameters go into the plan, never into the SQL's text.

use std::sync::Arc;

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Date32Type, Time64MicrosecondType};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::Utc;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::comparison_coercion;
use lakewright_client::Parameter;
use serde::{Deserialize, Serialize};

use crate::error::{Result, error};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sql {
    pub text: Arc<str>,
    pub parameters: Arc<[Parameter]>,
    pub max_rows: Option<u64>,
}

impl Sql {
    pub fn new(text: &str) -> Self {
        Self::with(text, &[])
    }

    pub fn with(text: &str, parameters: &[Parameter]) -> Self {
        Self { text: text.into(), parameters: parameters.into(), max_rows: None }
    }

    /// Its size in a cursor.
    pub fn bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(usize::MAX, |json| json.len())
    }

    pub(super) fn values(&self) -> Result<Vec<ScalarValue>> {
        let numbered = |(parameter, number): (&Parameter, usize)| {
            value(parameter)
                .ok_or_else(|| error!(Invalid, "parameter {number} cannot be used: {parameter:?}"))
        };
        self.parameters.iter().zip(1..).map(numbered).collect()
    }
}

fn value(parameter: &Parameter) -> Option<ScalarValue> {
    Some(match parameter {
        Parameter::Null => ScalarValue::Null,
        Parameter::Boolean(value) => (*value).into(),
        Parameter::Integer(value) => (*value).into(),
        Parameter::Float(value) => (*value).into(),
        Parameter::Double(text) => text.parse::<f64>().ok()?.into(),
        Parameter::Text(text) => ScalarValue::Utf8(Some(text.clone())),
        Parameter::Decimal(text) => decimal(text)?,
        Parameter::Binary(text) => ScalarValue::Binary(Some(BASE64_STANDARD.decode(text).ok()?)),
        Parameter::Date(text) => ScalarValue::Date32(Some(Date32Type::parse(text)?)),
        Parameter::Time(text) => ScalarValue::Time64Microsecond(Some(Time64MicrosecondType::parse(text)?)),
        // In the tables' own unit, since DataFusion would round a column to a coarser one before comparing.
        Parameter::Timestamp(text) => ScalarValue::TimestampMicrosecond(
            Some(string_to_datetime(&Utc, text).ok()?.timestamp_micros()),
            None,
        ),
        Parameter::Array(items) => array(items)?,
    })
}

fn array(items: &[Parameter]) -> Option<ScalarValue> {
    let items: Vec<ScalarValue> = items.iter().map(value).collect::<Option<_>>()?;
    let widen = |widest: DataType, item: &ScalarValue| comparison_coercion(&widest, &item.data_type());
    let data_type = items.iter().try_fold(DataType::Null, widen)?;
    let items: Vec<ScalarValue> =
        items.iter().map(|item| item.cast_to(&data_type).ok()).collect::<Option<_>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &data_type)))
}

/// Such as `-12.50` or `1.2E+3`.
fn decimal(text: &str) -> Option<ScalarValue> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let unscaled: i128 = format!("{whole}{fraction}").parse().ok()?;
    let unscaled = unscaled.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let precision = scale.max(unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1);
    (precision <= DECIMAL128_MAX_PRECISION).then_some(ScalarValue::Decimal128(
        Some(unscaled),
        precision,
        scale as i8,
    ))
}
