//! Turns DataFusion's filters into the library's, where both are sure to select the same rows.

use arrow::datatypes::{DataType, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown};
use lakewright::Filter;

use crate::error::{Result, error};

/// Which of `filters` the scan applies: those that translate, as long as they fit in one [`Filter`] together.
pub fn support(filters: &[&Expr], schema: &Schema) -> Vec<TableProviderFilterPushDown> {
    let mut conditions: Vec<Option<String>> =
        filters.iter().map(|filter| condition(filter, schema)).collect();
    if conjunction(conditions.iter().flatten()).is_err() {
        conditions.fill(None);
    }
    let verdict = |condition: &Option<String>| match condition {
        Some(_) => TableProviderFilterPushDown::Exact,
        None => TableProviderFilterPushDown::Unsupported,
    };
    conditions.iter().map(verdict).collect()
}

/// One filter for all that [`support`] accepted.
pub fn translate(filters: &[Expr], schema: &Schema) -> Result<Option<Filter>> {
    let translated =
        |filter| condition(filter, schema).ok_or_else(|| error!(Failed, "a scan cannot apply {filter}"));
    conjunction(filters.iter().map(translated).collect::<Result<Vec<_>>>()?.iter())
}

fn conjunction<'a>(conditions: impl Iterator<Item = &'a String>) -> Result<Option<Filter>> {
    let text = conditions.map(String::as_str).collect::<Vec<_>>().join(" AND ");
    Ok((!text.is_empty()).then(|| text.parse()).transpose()?)
}

/// The text binds at least as tightly as `AND`.
fn condition(expr: &Expr, schema: &Schema) -> Option<String> {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let not = |negated: bool| if negated { "NOT " } else { "" };
    Some(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: And, right }) => {
            format!("{} AND {}", condition(left, schema)?, condition(right, schema)?)
        }
        Expr::BinaryExpr(BinaryExpr { op: Or, .. }) => {
            let choices = datafusion::logical_expr::utils::split_binary(expr, Or);
            let choices = choices.into_iter().map(|choice| condition(choice, schema));
            format!("({})", choices.collect::<Option<Vec<_>>>()?.join(" OR "))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }) => {
            let data_type = column_type(left, schema).or_else(|| column_type(right, schema))?;
            format!("{} {op} {}", term(left, data_type, schema)?, term(right, data_type, schema)?)
        }
        Expr::InList(InList { expr, list, negated }) if !list.is_empty() => {
            let data_type = column_type(expr, schema)?;
            let items = list.iter().map(|item| literal(item.as_literal()?, data_type));
            let items = items.collect::<Option<Vec<_>>>()?.join(", ");
            format!("{} {}IN ({items})", term(expr, data_type, schema)?, not(*negated))
        }
        Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive: false }) => {
            let pattern =
                literal(pattern.as_literal()?, &DataType::Utf8).filter(|text| !text.contains('\\'))?;
            format!("{} {}LIKE {pattern}", term(expr, &DataType::Utf8, schema)?, not(*negated))
        }
        Expr::Not(inner) => format!("(NOT ({}))", condition(inner, schema)?),
        Expr::IsNull(inner) => format!("{} IS NULL", term(inner, column_type(inner, schema)?, schema)?),
        Expr::IsNotNull(inner) => {
            format!("{} IS NOT NULL", term(inner, column_type(inner, schema)?, schema)?)
        }
        Expr::Column(_) => format!("{} = TRUE", term(expr, &DataType::Boolean, schema)?),
        _ => return None,
    })
}

/// Floats are left out: DataFusion and the library disagree about the order of zeros and of NaNs.
fn column_type<'a>(expr: &Expr, schema: &'a Schema) -> Option<&'a DataType> {
    use DataType::{Boolean, Date32, Decimal128, Int32, Int64, Timestamp, Utf8};
    let data_type = schema.field_with_name(&expr.try_as_col()?.name).ok()?.data_type();
    matches!(data_type, Boolean | Int32 | Int64 | Utf8 | Decimal128(..) | Date32 | Timestamp(..))
        .then_some(data_type)
}

/// A column or a literal, if it has exactly this type.
fn term(expr: &Expr, data_type: &DataType, schema: &Schema) -> Option<String> {
    match expr {
        Expr::Column(column) if column_type(expr, schema)? == data_type => Some(quoted(&column.name, '"')),
        Expr::Literal(value, _) => literal(value, data_type),
        _ => None,
    }
}

fn literal(value: &ScalarValue, data_type: &DataType) -> Option<String> {
    if value.is_null() || value.data_type() != *data_type {
        return None;
    }
    let text = array_value_to_string(&value.to_array().ok()?, 0).ok()?;
    match data_type {
        DataType::Utf8 => Some(quoted(&text, '\'')),
        // ISO 8601 writes a year that has not four digits with a sign.
        DataType::Date32 | DataType::Timestamp(..) => {
            text.starts_with(|first: char| first.is_ascii_digit()).then(|| quoted(&text, '\''))
        }
        _ => Some(text),
    }
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}
