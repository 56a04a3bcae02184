//! Names, and the paths that lead into their values: `var.x`, `item.value[0]`, `list[*].id`.

use std::rc::Rc;

use hcl_edit::Decorated;
use hcl_edit::expr::{Expression, TraversalOperator};
use serde_json::Value;

use super::eval::Evaluator;
use super::{position, value};
use crate::error::{Problem, Result, quoted, refuse, suggest};

type Steps = [Decorated<TraversalOperator>];

/// Each splat recurses.
const MAX_STEPS: usize = 64;

impl Evaluator<'_> {
    pub(super) fn traverse(&mut self, root: &Expression, steps: &Steps) -> Result<Value> {
        let at = position(root);
        if steps.len() > MAX_STEPS {
            refuse!(at, "this path has more than {MAX_STEPS} steps", "shorten it");
        }
        let Expression::Variable(name) = root else {
            let value = self.eval(root)?;
            return self.follow(&value, steps, at);
        };
        let name = name.as_str();
        if let Some((_, value)) = self.bound.iter().rfind(|(bound, _)| bound == name) {
            return self.follow(&Rc::clone(value), steps, at);
        }
        if !matches!(name, "var" | "local") {
            return self.runtime_reference(name, steps, at);
        }
        let Some((first, rest)) = steps.split_first() else {
            refuse!(at, "`{name}` needs a name", "write `{name}.NAME`");
        };
        let key = value::text(&self.key(first)?).unwrap_or_default();
        let value = if name == "var" { self.variable(&key, at) } else { self.local(&key, at) }?;
        self.follow(&value, rest, at)
    }

    fn variable(&self, name: &str, at: usize) -> Result<Rc<Value>> {
        self.variables.get(name).map(|variable| Rc::clone(&variable.value)).ok_or_else(|| {
            let known = self.variables.keys().map(String::as_str);
            let fix = suggest(name, known, "declare it in a `variable` block");
            Problem::new(at, format!("there is no variable {}", quoted(name)), fix)
        })
    }

    pub(super) fn local(&mut self, name: &str, at: usize) -> Result<Rc<Value>> {
        let Some(local) = self.locals.get_mut(name) else {
            let known = self.locals.keys().map(String::as_str);
            let fix = suggest(name, known, "define it in a `locals` block");
            return Err(Problem::new(at, format!("there is no local {}", quoted(name)), fix));
        };
        if let Some(value) = &local.value {
            return Ok(Rc::clone(value));
        }
        if std::mem::replace(&mut local.in_progress, true) {
            refuse!(at, "the local {name:?} depends on itself", "break the cycle");
        }
        let expr = local.expr;
        // A local must not see the loop that happens to use it first.
        let bound = std::mem::take(&mut self.bound);
        let value = self.eval(expr).map(Rc::new);
        self.bound = bound;
        if let Some(local) = self.locals.get_mut(name) {
            (local.value, local.in_progress) = (value.as_ref().ok().cloned(), false);
        }
        value
    }

    /// Values do not record that they are sets, so this looks at where one came from.
    pub(super) fn is_set(&self, expr: &Expression) -> bool {
        let mut expr = expr;
        for _ in 0..MAX_STEPS {
            let path = match expr {
                Expression::FuncCall(call) => {
                    let name = call.name.name.as_str();
                    return matches!(name, "toset" | "setunion" | "setintersection");
                }
                Expression::Traversal(path) => path,
                _ => break,
            };
            let (Expression::Variable(root), [step]) = (&path.expr, &path.operators[..]) else {
                break;
            };
            let TraversalOperator::GetAttr(name) = step.value() else { break };
            match (root.as_str(), self.locals.get(name.as_str())) {
                ("local", Some(local)) => expr = local.expr,
                ("var", _) => return self.variables.get(name.as_str()).is_some_and(|v| v.is_set),
                _ => break,
            }
        }
        false
    }

    fn runtime_reference(&mut self, root: &str, steps: &Steps, at: usize) -> Result<Value> {
        if !self.keeps_references {
            // The name may be a password that lacks its quotes, so it is not repeated.
            refuse!(
                at,
                "this name is not defined",
                "put text in quotes, and write `$${{` for `${{`"
            );
        }
        if matches!(root, "vars" | "variable" | "locals") && !steps.is_empty() {
            refuse!(at, "`{root}` is not defined", "write `var.NAME` or `local.NAME`");
        }
        let mut path = root.to_owned();
        for step in steps {
            path += &match (self.key(step)?, step.value()) {
                (key, TraversalOperator::Index(_)) if root == "env" => format!("[{key}]"),
                (key, _) => format!(".{}", value::text(&key).unwrap_or_else(|_| "*".into())),
            };
        }
        Ok(format!("${{{path}}}").into())
    }

    /// Null for a splat.
    fn key(&mut self, step: &TraversalOperator) -> Result<Value> {
        Ok(match step {
            TraversalOperator::GetAttr(name) => name.as_str().into(),
            TraversalOperator::Index(expr) => self.eval(expr)?,
            TraversalOperator::LegacyIndex(index) => (*index.value()).into(),
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => Value::Null,
        })
    }

    fn follow(&mut self, value: &Value, steps: &Steps, at: usize) -> Result<Value> {
        let Some((step, rest)) = steps.split_first() else {
            return Ok(value.clone());
        };
        // `[*]` takes the whole rest of the path with it, and `.*` stops at the first `[…]`.
        let inside = match step.value() {
            TraversalOperator::FullSplat(_) => rest.len(),
            TraversalOperator::AttrSplat(_) => {
                let is_index = |s: &Decorated<TraversalOperator>| {
                    matches!(s.value(), TraversalOperator::Index(_))
                };
                rest.iter().position(is_index).unwrap_or(rest.len())
            }
            single => {
                let key = self.key(single)?;
                return self.follow(child(value, &key, at)?, rest, at);
            }
        };
        let items = match value {
            Value::Array(items) => items,
            Value::Null => &[][..],
            single => std::slice::from_ref(single),
        };
        let (inside, outside) = rest.split_at(inside);
        let mapped =
            items.iter().map(|item| self.follow(item, inside, at)).collect::<Result<_>>()?;
        self.budget.spend_on(at, &mapped)?;
        self.follow(&mapped, outside, at)
    }
}

fn child<'v>(value: &'v Value, key: &Value, at: usize) -> Result<&'v Value> {
    match value {
        Value::Object(map) => {
            let key = value::text(key).unwrap_or_default();
            map.get(&key).ok_or_else(|| {
                let fix = suggest(&key, map.keys().map(String::as_str), "use a key that it has");
                Problem::new(at, format!("this map has no key {}", quoted(&key)), fix)
            })
        }
        Value::Array(items) => {
            let index = value::integer(key).ok().and_then(|index| usize::try_from(index).ok());
            index.and_then(|index| items.get(index)).ok_or_else(|| {
                let fix = format!("use a whole number below {}, its length", items.len());
                Problem::new(at, "this list has no such index", fix)
            })
        }
        other => {
            let found = value::mismatch("", other).found;
            refuse!(at, "{found} has no keys or indexes", "use the value as a whole")
        }
    }
}
