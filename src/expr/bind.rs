//! Resolves a filter's names against a schema, checks its types and pushes `NOT` down to the leaves.

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::{concat, sort};
use arrow::datatypes::{DataType, Fields, Schema, TimeUnit};

use super::bound::{Test, Value};
use super::evaluate::calculate;
use super::literal::{Place, alone, place};
use super::syntax::{Comparison, Condition, Literal, Operator, Term};
use crate::error::{Error, Result, bail, error};
use crate::format::schema::match_field;

/// Holds every integer and every decimal exactly.
const ANY_EXACT_NUMBER: DataType = DataType::Decimal256(76, 38);

pub struct Binder<'a> {
    schema: &'a Schema,
    columns: Vec<String>,
}

struct Typed {
    value: Value,
    data_type: DataType,
}

impl<'a> Binder<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, columns: Vec::new() }
    }

    /// The columns that the bound conditions read.
    pub fn into_columns(self) -> Vec<String> {
        self.columns
    }

    /// The test for where `condition` is true or, if `negated`, where it is false.
    pub fn condition(&mut self, condition: &Condition, negated: bool) -> Result<Test> {
        let unless = |test| if negated { Test::Unless(Box::new(test)) } else { test };
        Ok(match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let tests = parts.iter().map(|part| self.condition(part, negated)).collect::<Result<_>>()?;
                if matches!(condition, Condition::All(_)) != negated {
                    Test::All(tests)
                } else {
                    Test::Any(tests)
                }
            }
            Condition::Not(inner) => self.condition(inner, !negated)?,
            Condition::IsTrue(inner) => unless(self.condition(inner, false)?),
            Condition::IsNull(term) => unless(Test::IsNull(self.term(term)?.value)),
            Condition::Compare(left, comparison, right) => {
                self.compare(left, if negated { comparison.negated() } else { *comparison }, right)?
            }
            Condition::In(term, list) => self.membership(term, list, negated)?,
            Condition::Like { text, pattern, ignore_case } => {
                let Typed { value, data_type } = self.term(text)?;
                if data_type != DataType::Utf8 {
                    bail!(InvalidInput, "LIKE needs text, and {text} is of type {data_type}");
                }
                Test::Like { text: value, pattern: pattern.clone(), ignore_case: *ignore_case, negated }
            }
        })
    }

    fn compare(&mut self, left: &Term, comparison: Comparison, right: &Term) -> Result<Test> {
        match (left, right) {
            (_, Term::Literal(literal)) => self.compare_with_literal(left, comparison, literal),
            (Term::Literal(literal), _) => self.compare_with_literal(right, comparison.mirrored(), literal),
            _ => {
                let (first, second) = (self.term(left)?, self.term(right)?);
                let common = comparable_as(&first.data_type, &second.data_type)
                    .ok_or_else(|| incomparable(left, &first.data_type, right))?;
                Ok(Test::CompareValues(first.cast(&common).value, comparison, second.cast(&common).value))
            }
        }
    }

    fn compare_with_literal(
        &mut self,
        term: &Term,
        comparison: Comparison,
        literal: &Literal,
    ) -> Result<Test> {
        use Comparison::*;
        let Typed { value, data_type } = self.term(term)?;
        if matches!(literal, Literal::Null) || data_type.is_null() {
            return Ok(Test::NEVER);
        }
        let place = place(literal, &data_type).ok_or_else(|| incomparable(term, &data_type, literal))?;
        Ok(match (place, comparison) {
            (Place::At(constant), _) => Test::Compare(value, comparison, constant),
            (Place::JustAbove(floor), Less | LessOrEqual) => Test::Compare(value, LessOrEqual, floor),
            (Place::JustAbove(floor), Greater | GreaterOrEqual) => Test::Compare(value, Greater, floor),
            (_, Equal) | (Place::BelowAll, Less | LessOrEqual) => Test::NEVER,
            (_, NotEqual) | (Place::BelowAll, Greater | GreaterOrEqual) => Test::is_not_null(value),
        })
    }

    fn membership(&mut self, term: &Term, list: &[Literal], negated: bool) -> Result<Test> {
        let Typed { value, data_type } = self.term(term)?;
        let (mut members, mut has_null) = (vec![new_empty_array(&data_type)], false);
        for literal in list {
            match place(literal, &data_type) {
                Some(Place::At(member)) => members.push(member),
                Some(_) => {}
                None if matches!(literal, Literal::Null) => has_null = true,
                None => return Err(incomparable(term, &data_type, literal)),
            }
        }
        Ok(match (negated, members.len() > 1) {
            // Nothing is known to differ from a null.
            (true, _) if has_null => Test::NEVER,
            (true, false) => Test::is_not_null(value),
            (false, false) => Test::NEVER,
            (_, true) => {
                let members: Vec<&dyn Array> = members.iter().map(AsRef::as_ref).collect();
                Test::In { value, members: sort(&concat(&members)?, None)?, negated }
            }
        })
    }

    fn term(&mut self, term: &Term) -> Result<Typed> {
        match term {
            Term::Column(path) => self.column(path),
            Term::Literal(literal) => constant(literal),
            Term::Arithmetic(left, operator, right) => {
                let (first, second) = (self.number(left)?, self.number(right)?);
                arithmetic(first, *operator, second)
            }
        }
    }

    fn number(&mut self, term: &Term) -> Result<Typed> {
        let typed = self.term(term)?;
        if !typed.data_type.is_numeric() && !typed.data_type.is_null() {
            bail!(InvalidInput, "arithmetic needs numbers, and {term} is of type {}", typed.data_type);
        }
        Ok(typed)
    }

    fn column(&mut self, path: &[String]) -> Result<Typed> {
        let (name, mut data_type) = find(self.schema.fields(), &path[0], "column")?;
        if !self.columns.contains(&name) {
            self.columns.push(name.clone());
        }
        let mut value = Value::Column(name);
        for (parent, child) in path.iter().zip(&path[1..]) {
            let DataType::Struct(fields) = &data_type else {
                bail!(InvalidInput, "{parent:?} is of type {data_type}, and has no field {child:?}");
            };
            let (name, child_type) = find(fields, child, "field")?;
            (value, data_type) = (Value::Field(Box::new(value), name), child_type);
        }
        let is_fixed = matches!(data_type, DataType::FixedSizeBinary(_));
        let typed = Typed { value, data_type };
        Ok(if is_fixed { typed.cast(&DataType::Binary) } else { typed })
    }
}

impl Typed {
    fn cast(self, to: &DataType) -> Self {
        if self.data_type == *to {
            return self;
        }
        Self { value: Value::Cast(Box::new(self.value), to.clone()), data_type: to.clone() }
    }
}

fn find(fields: &Fields, name: &str, noun: &str) -> Result<(String, DataType)> {
    let Some(position) = match_field(fields, name)? else {
        let names = fields.iter().map(|field| field.name()).filter(|name| !name.starts_with("_hoodie_"));
        let names: Vec<_> = names.take(50).collect();
        bail!(InvalidInput, "there is no {noun} {name:?} among {names:?}; text goes in single quotes");
    };
    Ok((fields[position].name().clone(), fields[position].data_type().clone()))
}

fn constant(literal: &Literal) -> Result<Typed> {
    let value: ArrayRef = alone(literal);
    if value.data_type().is_null() && !matches!(literal, Literal::Null) {
        bail!(InvalidInput, "{literal} can only be compared with a column");
    }
    Ok(Typed { data_type: value.data_type().clone(), value: Value::Constant(value) })
}

/// Division is of doubles, as in Spark. The rest is exact unless a float takes part.
fn arithmetic(left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
    let is_either = |is: fn(&DataType) -> bool| is(&left.data_type) || is(&right.data_type);
    let is_float = operator == Operator::Divide || is_either(DataType::is_floating);
    let is_decimal = is_either(DataType::is_decimal);
    let widen = |side: Typed| match side.data_type {
        _ if is_float => side.cast(&DataType::Float64),
        DataType::Decimal128(..) => side,
        _ if is_decimal => side.cast(&DataType::Decimal128(19, 0)),
        _ => side.cast(&DataType::Int64),
    };
    let (left, right) = (widen(left), widen(right));
    let no_rows = calculate(&new_empty_array(&left.data_type), operator, &new_empty_array(&right.data_type))?;
    let value = Value::Arithmetic(Box::new(left.value), operator, Box::new(right.value));
    Ok(Typed { value, data_type: no_rows.data_type().clone() })
}

fn comparable_as(left: &DataType, right: &DataType) -> Option<DataType> {
    let are_both = |is: fn(&DataType) -> bool| is(left) && is(right);
    Some(match () {
        _ if left == right && !left.is_nested() => left.clone(),
        _ if are_both(DataType::is_integer) => DataType::Int64,
        _ if are_both(DataType::is_numeric) && (left.is_floating() || right.is_floating()) => {
            DataType::Float64
        }
        _ if are_both(DataType::is_numeric) => ANY_EXACT_NUMBER,
        _ if are_both(DataType::is_temporal) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => return None,
    })
}

fn incomparable(term: &Term, data_type: &DataType, other: &dyn std::fmt::Display) -> Error {
    error!(InvalidInput, "{term}, of type {data_type}, cannot be compared with {other}")
}
