//! Runs a bound filter on rows.

use std::cmp::Ordering;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, DynComparator, RecordBatch, Scalar, StringArray,
    UInt32Array, make_comparator,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{cmp, comparison, numeric};
use arrow::compute::{SortOptions, cast, is_null, nullif, take};
use arrow::datatypes::Field;

use super::bound::{Test, Value, in_sql_order};
use super::syntax::{Comparison, Operator};
use crate::error::{Result, error};
use crate::format::schema::conform_column;

pub fn rows_passing(test: &Test, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let rows = batch.num_rows();
    let ordered = |value| values(value, batch).map(in_sql_order);
    Ok(match test {
        Test::All(tests) => {
            let all = BooleanBuffer::new_set(rows);
            tests.iter().try_fold(all, |all, test| rows_passing(test, batch).map(|these| &all & &these))?
        }
        Test::Any(tests) => {
            let any = BooleanBuffer::new_unset(rows);
            tests.iter().try_fold(any, |any, test| rows_passing(test, batch).map(|these| &any | &these))?
        }
        Test::Unless(test) => !&rows_passing(test, batch)?,
        Test::IsNull(value) => where_true(is_null(&values(value, batch)?)?),
        Test::Compare(value, comparison, constant) => {
            compare(&ordered(value)?, *comparison, &Scalar::new(constant))?
        }
        Test::CompareValues(left, comparison, right) => {
            compare(&ordered(left)?, *comparison, &ordered(right)?)?
        }
        Test::In { value, members, negated } => {
            let values = ordered(value)?;
            let members = Members::against(members, &values)?;
            BooleanBuffer::collect_bool(rows, |row| values.is_valid(row) && members.contains(row) != *negated)
        }
        Test::Like { text, pattern, ignore_case, negated } => {
            let like = match (ignore_case, negated) {
                (false, false) => comparison::like,
                (false, true) => comparison::nlike,
                (true, false) => comparison::ilike,
                (true, true) => comparison::nilike,
            };
            where_true(like(&values(text, batch)?, &StringArray::new_scalar(pattern))?)
        }
    })
}

fn compare(left: &dyn Datum, comparison: Comparison, right: &dyn Datum) -> Result<BooleanBuffer> {
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    Ok(where_true(kernel(left, right)?))
}

fn where_true(answers: BooleanArray) -> BooleanBuffer {
    match answers.into_parts() {
        (values, Some(nulls)) => &values & nulls.inner(),
        (values, None) => values,
    }
}

fn values(value: &Value, batch: &RecordBatch) -> Result<ArrayRef> {
    let missing = |name| error!(InvalidInput, "the rows have no column or field {name:?}");
    Ok(match value {
        Value::Column(name) => batch.column_by_name(name).ok_or_else(|| missing(name))?.clone(),
        Value::Field(parent, name) => {
            let parent = values(parent, batch)?;
            let field = parent.as_struct_opt().and_then(|parent| parent.column_by_name(name));
            nullif(field.ok_or_else(|| missing(name))?, &is_null(&parent)?)?
        }
        Value::Constant(constant) => take(constant, &UInt32Array::from_value(0, batch.num_rows()), None)?,
        // Arrow's own cast of a distant date would overflow.
        Value::Cast(value, to) if to.is_temporal() => {
            conform_column(&values(value, batch)?, &Field::new("compared", to.clone(), true), 0)?
        }
        Value::Cast(value, to) => cast(&values(value, batch)?, to)?,
        Value::Arithmetic(left, operator, right) => {
            calculate(&values(left, batch)?, *operator, &values(right, batch)?)?
        }
    })
}

/// An overflow is an error. Dividing by zero gives null, as in Spark.
pub fn calculate(left: &ArrayRef, operator: Operator, right: &ArrayRef) -> Result<ArrayRef> {
    let divisor = || {
        let zero = cast(&UInt32Array::from(vec![0]), right.data_type())?;
        nullif(right, &cmp::eq(&in_sql_order(right.clone()), &Scalar::new(zero))?)
    };
    Ok(match operator {
        Operator::Add => numeric::add(left, right)?,
        Operator::Subtract => numeric::sub(left, right)?,
        Operator::Multiply => numeric::mul(left, right)?,
        Operator::Divide => numeric::div(left, &divisor()?)?,
        Operator::Remainder => numeric::rem(left, &divisor()?)?,
    })
}

/// The sorted members of an `IN` list, ready to be compared with the values of one array.
pub struct Members {
    count: usize,
    order: DynComparator,
}

impl Members {
    pub fn against(members: &ArrayRef, values: &ArrayRef) -> Result<Self> {
        Ok(Self { count: members.len(), order: make_comparator(members, values, SortOptions::default())? })
    }

    /// How `member` compares with the value in `row`.
    pub fn order(&self, member: usize, row: usize) -> Ordering {
        (self.order)(member, row)
    }

    /// The first member that is not below the value in `row`.
    pub fn first_from(&self, row: usize) -> Option<usize> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.order(middle, row).is_lt() { low = middle + 1 } else { high = middle }
        }
        (low < self.count).then_some(low)
    }

    pub fn contains(&self, row: usize) -> bool {
        self.first_from(row).is_some_and(|member| self.order(member, row).is_eq())
    }
}
