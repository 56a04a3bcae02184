//! Arithmetic, comparison and logic.

use hcl_edit::expr::{BinaryOp, BinaryOperator as Op, UnaryOp, UnaryOperator};
use serde_json::Value;

use super::eval::Evaluator;
use super::position;
use super::value::{self, boolean, float, integer};
use crate::error::{Problem, Result};

impl Evaluator<'_> {
    pub(super) fn unary(&mut self, operation: &UnaryOp, at: usize) -> Result<Value> {
        match operation.operator.value() {
            UnaryOperator::Not => Ok((!self.eval_as(&operation.expr, boolean)?).into()),
            UnaryOperator::Neg => checked(Op::Minus, &0.into(), &self.eval(&operation.expr)?, at),
        }
    }

    pub(super) fn binary(&mut self, operation: &BinaryOp) -> Result<Value> {
        let (left, right) = (self.eval(&operation.lhs_expr)?, self.eval(&operation.rhs_expr)?);
        checked(*operation.operator.value(), &left, &right, position(&operation.operator))
    }
}

fn checked(op: Op, left: &Value, right: &Value, at: usize) -> Result<Value> {
    apply(op, left, right).map_err(|cause| {
        let fix = match op {
            Op::Plus if left.is_string() || right.is_string() => "join text as in \"${a}${b}\"",
            _ => "check its operands",
        };
        Problem::new(at, format!("`{}` failed: {cause}", op.as_str()), fix)
    })
}

fn apply(op: Op, left: &Value, right: &Value) -> Result<Value, String> {
    // Whole numbers stay exact for as long as they fit.
    let arithmetic =
        |exact: fn(i64, i64) -> Option<i64>, rounded: fn(f64, f64) -> f64| match integer(left)
            .ok()
            .zip(integer(right).ok())
            .and_then(|(l, r)| exact(l, r))
        {
            Some(result) => Ok(result.into()),
            None => value::number(rounded(float(left)?, float(right)?)),
        };
    let holds = match op {
        Op::Div | Op::Mod if float(right)? == 0.0 => return Err("division by zero".into()),
        Op::Plus => return arithmetic(i64::checked_add, |l, r| l + r),
        Op::Minus => return arithmetic(i64::checked_sub, |l, r| l - r),
        Op::Mul => return arithmetic(i64::checked_mul, |l, r| l * r),
        Op::Div => return arithmetic(|l, r| (l.checked_rem(r)? == 0).then(|| l / r), |l, r| l / r),
        Op::Mod => return arithmetic(i64::checked_rem, |l, r| l % r),
        Op::Eq => left == right,
        Op::NotEq => left != right,
        Op::Less => float(left)? < float(right)?,
        Op::LessEq => float(left)? <= float(right)?,
        Op::Greater => float(left)? > float(right)?,
        Op::GreaterEq => float(left)? >= float(right)?,
        Op::And => boolean(left)? & boolean(right)?,
        Op::Or => boolean(left)? | boolean(right)?,
    };
    Ok(holds.into())
}
