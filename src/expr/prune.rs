//! Rules out partitions, row groups and pages by the least and greatest values that they hold.
//!
//! Whatever is unknown counts as a possible match.

use std::cmp::Ordering;
use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, nullif};
use arrow::datatypes::{DataType, Float64Type};

use super::bound::{Test, Value, in_sql_order};
use super::evaluate::Members;
use super::syntax::Comparison;

/// What is known of one column, with one entry for each zone. A null entry means unknown.
#[derive(Debug, Clone)]
pub struct Bounds {
    /// No value is less, in the column's type.
    pub min: ArrayRef,
    /// No value is greater, except that NaN may have been left out, as Parquet's statistics leave it out.
    pub max: ArrayRef,
    pub null_counts: Option<UInt64Array>,
}

/// The bounds of the columns that a filter reads.
pub struct Zones<'a> {
    count: usize,
    bounds: HashMap<&'a str, Bounds>,
}

impl<'a> Zones<'a> {
    pub fn new(count: usize, known: impl Iterator<Item = (&'a str, Bounds)>) -> Self {
        let usable = |(name, Bounds { min, max, null_counts })| {
            let (min, max) = (without_nans(min)?, without_nans(max)?);
            let null_counts = null_counts.filter(|counts: &UInt64Array| counts.len() == count);
            (min.len() == count && max.len() == count).then_some((name, Bounds { min, max, null_counts }))
        };
        Self { count, bounds: known.filter_map(usable).collect() }
    }

    pub fn may_pass(&self, test: &Test) -> BooleanBuffer {
        let every = BooleanBuffer::new_set(self.count);
        match test {
            Test::All(tests) => tests.iter().fold(every, |all, test| &all & &self.may_pass(test)),
            Test::Any(tests) => tests.iter().fold(!&every, |any, test| &any | &self.may_pass(test)),
            leaf => self.leaf_may_pass(leaf).unwrap_or(every),
        }
    }

    fn leaf_may_pass(&self, test: &Test) -> Option<BooleanBuffer> {
        match test {
            Test::IsNull(value) => {
                let counts = self.of(value)?.null_counts.as_ref()?;
                Some(self.each(|zone| counts.is_null(zone) || counts.value(zone) > 0))
            }
            Test::Compare(value, Comparison::Equal, constant) => self.may_hold_any(value, constant),
            Test::Compare(value, Comparison::NotEqual, constant) => self.may_hold_other(value, constant),
            Test::Compare(value, comparison, constant) => self.may_reach(value, *comparison, constant),
            Test::In { value, members, negated: false } => self.may_hold_any(value, members),
            Test::In { value, members, negated: true } => self.may_hold_other(value, members),
            Test::Like { text, pattern, ignore_case: false, negated: false } => {
                self.may_start_like(text, pattern)
            }
            _ => None,
        }
    }

    fn may_hold_any(&self, value: &Value, members: &ArrayRef) -> Option<BooleanBuffer> {
        if without_nans(members.clone())?.null_count() > 0 {
            return None;
        }
        let Bounds { min, max, .. } = self.of(value)?;
        let (low, high) = (Members::against(members, min).ok()?, Members::against(members, max).ok()?);
        Some(self.each(|zone| {
            let least = if min.is_null(zone) { Some(0) } else { low.first_from(zone) };
            least.is_some_and(|member| max.is_null(zone) || high.order(member, zone).is_le())
        }))
    }

    /// Only a zone with a single value can be ruled out.
    fn may_hold_other(&self, value: &Value, members: &ArrayRef) -> Option<BooleanBuffer> {
        let Bounds { min, max, .. } = self.of(value).filter(|_| !members.data_type().is_floating())?;
        let (low, high) = (Members::against(members, min).ok()?, Members::against(members, max).ok()?);
        Some(self.each(|zone| {
            let is_sole = |member| low.order(member, zone).is_eq() && high.order(member, zone).is_eq();
            min.is_null(zone) || max.is_null(zone) || !low.first_from(zone).is_some_and(is_sole)
        }))
    }

    fn may_reach(&self, value: &Value, comparison: Comparison, constant: &ArrayRef) -> Option<BooleanBuffer> {
        let bounds = self.of(value)?;
        let bound = match comparison.accepts(Ordering::Less) {
            true => &bounds.min,
            // A NaN may hide above the greatest value.
            false if constant.data_type().is_floating() => return None,
            false => &bounds.max,
        };
        let constant = Members::against(constant, bound).ok()?;
        Some(self.each(|zone| bound.is_null(zone) || comparison.accepts(constant.order(0, zone).reverse())))
    }

    fn may_start_like(&self, text: &Value, pattern: &str) -> Option<BooleanBuffer> {
        let prefix = pattern.split(['%', '_', '\\']).next()?;
        let bounds = self.of(text)?;
        let (min, max) = (bounds.min.as_string_opt::<i32>()?, bounds.max.as_string_opt::<i32>()?);
        Some(self.each(|zone| {
            let starts_after =
                min.is_valid(zone) && min.value(zone) > prefix && !min.value(zone).starts_with(prefix);
            let ends_before = max.is_valid(zone) && max.value(zone) < prefix;
            !starts_after && !ends_before
        }))
    }

    fn of(&self, value: &Value) -> Option<&Bounds> {
        match value {
            Value::Column(name) => self.bounds.get(name.as_str()),
            _ => None,
        }
    }

    fn each(&self, may_match: impl Fn(usize) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.count, may_match)
    }
}

pub fn values_allowed(test: &Test, column: &str) -> Option<ArrayRef> {
    match test {
        Test::Compare(Value::Column(name), Comparison::Equal, values)
        | Test::In { value: Value::Column(name), members: values, negated: false } => {
            (name == column).then(|| values.clone())
        }
        Test::All(tests) => {
            tests.iter().filter_map(|test| values_allowed(test, column)).min_by_key(|values| values.len())
        }
        Test::Any(tests) => {
            let each = tests.iter().map(|test| values_allowed(test, column)).collect::<Option<Vec<_>>>()?;
            concat(&Vec::from_iter(each.iter().map(AsRef::as_ref))).ok()
        }
        _ => None,
    }
}

/// A bound of NaN says nothing, since writers disagree about its order.
fn without_nans(bounds: ArrayRef) -> Option<ArrayRef> {
    if !bounds.data_type().is_floating() {
        return Some(bounds);
    }
    let doubles = cast(&bounds, &DataType::Float64).ok()?;
    let is_nan = BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), f64::is_nan);
    nullif(&in_sql_order(bounds), &is_nan).ok()
}
