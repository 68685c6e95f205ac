//! Where a float meets a decimal, the float wins, as SQL says.
//!
//! We read `1.5` as a decimal so that money compares exactly. Left alone, DataFusion would then compare a
//! float column with it as DECIMAL(30, 15), which rounds small values and fails on large ones and NaN.

use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

/// The functions whose arguments must all have one type.
const CHOOSERS: [&str; 5] = ["coalesce", "greatest", "least", "nullif", "nvl"];

#[derive(Debug)]
pub struct FloatsWin;

impl FunctionRewrite for FloatsWin {
    fn name(&self) -> &str {
        "floats_win"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let Some(float) = float_operand(&expr, schema)? else { return Ok(Transformed::no(expr)) };
        expr.map_children(|operand| {
            if !operand.get_type(schema).is_ok_and(|data_type| data_type.is_decimal()) {
                return Ok(Transformed::no(operand));
            }
            Ok(Transformed::yes(match operand.as_literal().filter(|value| !value.is_null()) {
                // Only parsing gives the nearest float to every digit.
                Some(value) => {
                    let digits = array_value_to_string(&value.to_array()?, 0)?;
                    Expr::Literal(ScalarValue::try_from_string(digits, &float)?, None)
                }
                None => cast(operand, float.clone()),
            }))
        })
    }
}

/// The widest float among operands that DataFusion would bring to one type.
fn float_operand(expr: &Expr, schema: &DFSchema) -> Result<Option<DataType>> {
    let unifies = match expr {
        Expr::BinaryExpr(binary) => !binary.op.is_logic_operator() && !binary.op.is_numerical_operators(),
        Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => true,
        Expr::ScalarFunction(function) => CHOOSERS.contains(&function.name()),
        _ => false,
    };
    let mut widest = None;
    if unifies {
        expr.apply_children(|operand| {
            widest = widest.take().max(operand.get_type(schema).ok().filter(DataType::is_floating));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(widest)
}
