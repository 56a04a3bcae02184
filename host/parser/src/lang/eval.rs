//! Expressions to values.

use std::collections::BTreeMap;
use std::rc::Rc;

use hcl_edit::expr::{Expression, ForExpr, ObjectKey};
use serde_json::Value;

use super::budget::{Budget, NODE_BYTES};
use super::parts::PART_KEY;
use super::sensitive::Sensitive;
use super::value::{self, Mismatch, Object};
use super::{Files, position};
use crate::error::{Problem, Result, refuse};

/// How deeply evaluation may recurse, through locals that refer to other locals.
const MAX_DEPTH: usize = 512;

/// Evaluates the expressions of one file.
pub struct Evaluator<'a> {
    pub files: Files<'a>,
    /// Each setting of a job whose expression failed, by the setting's place.
    pub failures: Vec<(usize, Problem)>,
    pub sensitive: Sensitive,
    /// Whether a name that nothing defines is left as `${name}`, for when the task starts.
    pub(super) keeps_references: bool,
    pub(super) variables: BTreeMap<String, Variable>,
    pub(super) locals: BTreeMap<String, Local<'a>>,
    /// The names that enclosing loops bind, innermost last.
    pub(super) bound: Vec<(String, Rc<Value>)>,
    pub(super) budget: Budget,
    depth: usize,
}

pub(super) struct Variable {
    pub value: Rc<Value>,
    pub is_set: bool,
}

/// Locals are evaluated on first use, so that they may come in any order.
pub(super) struct Local<'a> {
    pub expr: &'a Expression,
    pub value: Option<Rc<Value>>,
    pub in_progress: bool,
}

impl<'a> Evaluator<'a> {
    pub fn for_job(files: Files<'a>) -> Self {
        Self { files, keeps_references: true, ..Self::constant() }
    }

    pub(super) fn constant() -> Self {
        Self {
            files: Files::default(),
            failures: Vec::new(),
            sensitive: Sensitive::default(),
            keeps_references: false,
            variables: BTreeMap::new(),
            locals: BTreeMap::new(),
            bound: Vec::new(),
            budget: Budget::new(),
            depth: 0,
        }
    }

    pub(super) fn eval(&mut self, expr: &Expression) -> Result<Value> {
        let at = position(expr);
        self.budget.spend(at, NODE_BYTES)?;
        if self.depth >= MAX_DEPTH {
            refuse!(at, "evaluation goes more than {MAX_DEPTH} levels deep", "use fewer locals");
        }
        self.depth += 1;
        let value = self.term(expr, at);
        self.depth -= 1;
        let value = value?;
        self.budget.spend_on(at, &value)?;
        Ok(value)
    }

    /// Evaluates, then converts.
    pub(super) fn eval_as<T>(
        &mut self,
        expr: &Expression,
        convert: impl FnOnce(&Value) -> Result<T, Mismatch>,
    ) -> Result<T> {
        convert(&self.eval(expr)?).map_err(|mismatch| wrong_type(position(expr), &mismatch))
    }

    fn term(&mut self, expr: &Expression, at: usize) -> Result<Value> {
        match expr {
            Expression::Null(_) => Ok(Value::Null),
            Expression::Bool(flag) => Ok((*flag.value()).into()),
            Expression::Number(number) => match number.as_i64().filter(|_| !number.is_f64()) {
                Some(whole) => Ok(whole.into()),
                None => value::number(number.as_f64().unwrap_or(f64::NAN))
                    .map_err(|cause| Problem::new(at, cause, "use a smaller number")),
            },
            Expression::String(text) => Ok(text.as_str().into()),
            Expression::Array(items) => items.iter().map(|item| self.eval(item)).collect(),
            Expression::Object(entries) => {
                let mut map = Object::new();
                for (key, value) in entries.iter() {
                    let key = match key {
                        ObjectKey::Ident(name) if name.starts_with(PART_KEY) => {
                            self.join_part(value.expr(), &mut map)?;
                            continue;
                        }
                        ObjectKey::Ident(name) => name.as_str().into(),
                        ObjectKey::Expression(expr) => self.eval_as(expr, value::text)?,
                    };
                    map.insert(key, self.eval(value.expr())?);
                }
                Ok(map.into())
            }
            Expression::StringTemplate(template) => self.quoted_template(template),
            Expression::HeredocTemplate(heredoc) => self.render(&heredoc.template),
            Expression::Parenthesis(group) => self.eval(group.inner()),
            Expression::Variable(_) => self.traverse(expr, &[]),
            Expression::Traversal(path) => self.traverse(&path.expr, &path.operators),
            Expression::Conditional(choice) => {
                let holds = self.eval_as(&choice.cond_expr, value::boolean)?;
                self.eval(if holds { &choice.true_expr } else { &choice.false_expr })
            }
            Expression::FuncCall(call) => self.call(call, at),
            Expression::UnaryOp(operation) => self.unary(operation, at),
            Expression::BinaryOp(operation) => self.binary(operation),
            Expression::ForExpr(each) => self.comprehension(each),
        }
    }

    fn join_part(&mut self, part: &Expression, whole: &mut Object) -> Result<()> {
        if let Value::Object(items) = self.term(part, position(part))? {
            whole.extend(items);
        }
        Ok(())
    }

    fn comprehension(&mut self, each: &ForExpr) -> Result<Value> {
        let (mut list, mut map) = (Vec::new(), Object::new());
        let intro = &each.intro;
        let names = (intro.key_var.as_ref().map(|name| name.as_str()), intro.value_var.as_str());
        self.for_each(&intro.collection_expr, names, |this| {
            if let Some(filter) = &each.cond
                && !this.eval_as(&filter.expr, value::boolean)?
            {
                return Ok(());
            }
            let value = this.eval(&each.value_expr)?;
            let Some(key_expr) = &each.key_expr else {
                list.push(value);
                return Ok(());
            };
            let key = this.eval_as(key_expr, value::text)?;
            match map.get_mut(&key) {
                Some(Value::Array(group)) if each.grouping => group.push(value),
                Some(_) => refuse!(
                    position(key_expr),
                    "two items give the same key",
                    "make the keys differ, or group the values with `...`",
                ),
                None => {
                    map.insert(key, if each.grouping { vec![value].into() } else { value });
                }
            }
            Ok(())
        })?;
        Ok(if each.key_expr.is_some() { map.into() } else { list.into() })
    }

    /// Runs `step` for each entry of a collection, with its key and value bound to `names`.
    pub(super) fn for_each(
        &mut self,
        collection: &Expression,
        (key_name, value_name): (Option<&str>, &str),
        mut step: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        for (key, value) in self.entries(collection)? {
            let key = key_name.map(|name| (name, key));
            self.binding(key.into_iter().chain([(value_name, value)]), &mut step)?;
        }
        Ok(())
    }

    pub(super) fn binding<'n, T>(
        &mut self,
        names: impl IntoIterator<Item = (&'n str, Value)>,
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.bound.len();
        self.bound.extend(names.into_iter().map(|(name, value)| (name.into(), Rc::new(value))));
        let result = run(self);
        self.bound.truncate(outer);
        result
    }

    /// A list's keys are its indexes, and a set's keys are its values.
    pub(super) fn entries(&mut self, collection: &Expression) -> Result<Vec<(Value, Value)>> {
        Ok(match self.eval(collection)? {
            Value::Array(items) if self.is_set(collection) => {
                items.into_iter().map(|item| (item.clone(), item)).collect()
            }
            Value::Array(items) => (0u64..).map(Value::from).zip(items).collect(),
            Value::Object(map) => map.into_iter().map(|(key, item)| (key.into(), item)).collect(),
            other => {
                let mismatch = value::mismatch("a list or a map", &other);
                return Err(wrong_type(position(collection), &mismatch));
            }
        })
    }
}

pub(super) fn wrong_type(at: usize, mismatch: &Mismatch) -> Problem {
    let Mismatch { expected, found } = mismatch;
    Problem::new(at, format!("{found} cannot be used here"), format!("use {expected}"))
}
