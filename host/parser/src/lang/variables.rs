//! A job file's `variable`, `variables` and `locals` blocks.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};
use serde_json::Value;

use super::body::only;
use super::eval::{Evaluator, Local, Variable};
use super::types::Type;
use super::{Content, Item, constants, position, value};
use crate::error::{Problem, Result, quoted, refuse, suggest};

/// Values for variables from outside the job file. Of several for one name, the last wins.
#[derive(Default)]
pub struct Assignments(BTreeMap<String, (Given, String)>);

enum Given {
    /// Its meaning depends on the variable's type.
    Text(String),
    Value(Value),
}

impl Assignments {
    /// `origin` tells the user where the value came from.
    pub fn set_text(&mut self, name: &str, text: &str, origin: String) {
        self.0.insert(name.into(), (Given::Text(text.into()), origin));
    }

    pub fn set_value(&mut self, name: &str, value: Value, origin: String) {
        self.0.insert(name.into(), (Given::Value(value), origin));
    }
}

impl<'a> Evaluator<'a> {
    /// Gives every variable and local of a job file its value.
    pub fn declare(&mut self, file: &'a Body, given: &Assignments) -> Result<()> {
        only(file, &[], &["job", "variable", "variables", "locals"])?;
        for block in file.get_blocks("variables") {
            for (name, at, default) in attributes(block)? {
                self.define(name, at, None, Some(default), given)?;
            }
        }
        for block in file.get_blocks("variable") {
            let (at, body) = (position(block), &block.body);
            only(body, &["type", "default", "description", "sensitive"], &["validation"])?;
            let [name] = &block.labels[..] else {
                refuse!(at, "a variable needs one name", "write `variable \"NAME\" {{ … }}`");
            };
            self.define(name.as_str(), at, expr(body, "type"), expr(body, "default"), given)?;
            if let Some(flag) = expr(body, "sensitive")
                && self.eval_as(flag, value::boolean)?
            {
                self.sensitive.add(&self.variables[name.as_str()].value);
            }
        }
        for block in file.get_blocks("locals") {
            for (name, at, expr) in attributes(block)? {
                let local = Local { expr, value: None, in_progress: false };
                if self.locals.insert(name.into(), local).is_some() {
                    refuse!(at, "the local {name:?} is defined twice", "remove one of them");
                }
            }
        }
        for block in file.get_blocks("variable") {
            block.body.blocks().try_for_each(|rule| self.validate(block, rule))?;
        }
        for block in file.get_blocks("locals") {
            for (name, at, _) in attributes(block)? {
                self.local(name, at)?;
            }
        }
        Ok(())
    }

    /// Why a value for this name has no effect, if the file declares no such variable.
    pub fn undeclared(&self, name: &str, at: usize) -> Option<Problem> {
        (!self.variables.contains_key(name)).then(|| {
            let known = self.variables.keys().map(String::as_str);
            let fix = suggest(name, known, "declare it in a `variable` block, or do not set it");
            Problem::new(at, format!("the job has no variable {}", quoted(name)), fix)
        })
    }

    fn define(
        &mut self,
        name: &str,
        at: usize,
        kind: Option<&Expression>,
        default: Option<&Expression>,
        given: &Assignments,
    ) -> Result<()> {
        let shown = quoted(name);
        let default = default.map(|expr| self.eval(expr)).transpose()?;
        let kind = match kind {
            Some(expr) => Type::parse(expr)?,
            None => default.as_ref().map_or(Type::Any, Type::of),
        };
        let (value, origin) = match (given.0.get(name), default) {
            (Some((Given::Value(value), origin)), _) => (Ok(value.clone()), origin.as_str()),
            (Some((Given::Text(text), origin)), _) => (from_text(text, &kind), origin.as_str()),
            (None, Some(default)) => (Ok(default), "its default"),
            (None, None) => refuse!(
                at,
                "the variable {shown} has no value",
                "pass `-var {name}=VALUE`, set NOMAD_VAR_{name}, or give it a default",
            ),
        };
        let value = value.and_then(|value| kind.convert(&value)).map_err(|why| {
            let cause = format!("the variable {shown} has the wrong type: {why}");
            Problem::new(at, cause, format!("correct {origin}"))
        })?;
        self.budget.spend_on(at, &value)?;
        let variable = Variable { value: value.into(), is_set: matches!(kind, Type::Set(_)) };
        if self.variables.insert(name.into(), variable).is_some() {
            refuse!(at, "the variable {shown} is declared twice", "remove one of them");
        }
        Ok(())
    }

    fn validate(&mut self, variable: &Block, rule: &Block) -> Result<()> {
        let (at, body) = (position(rule), &rule.body);
        only(body, &["condition", "error_message"], &[])?;
        let Some((condition, message)) = expr(body, "condition").zip(expr(body, "error_message"))
        else {
            refuse!(at, "this validation is incomplete", "set `condition` and `error_message`");
        };
        if self.eval_as(condition, value::boolean)? {
            return Ok(());
        }
        let name = quoted(variable.labels.first().map_or("", |label| label.as_str()));
        let message = self.eval_as(message, value::text)?;
        Err(Problem::new(at, format!("the variable {name} has an invalid value"), message.trim()))
    }
}

fn expr<'b>(body: &'b Body, name: &str) -> Option<&'b Expression> {
    body.get_attribute(name).map(|attribute| &attribute.value)
}

/// The name, position and expression of each line in a block that may hold only attributes.
fn attributes(block: &Block) -> Result<impl Iterator<Item = (&str, usize, &Expression)>> {
    if let Some(inner) = block.body.blocks().next() {
        refuse!(position(inner), "a block does not belong here", "write `NAME = {{ … }}`");
    }
    Ok(block.body.attributes().map(|line| (line.key.as_str(), position(line), &line.value)))
}

fn from_text(text: &str, kind: &Type) -> Result<Value, String> {
    if kind.takes_plain_text() {
        return Ok(text.into());
    }
    match constants(&format!("value = {text}\n")).as_deref() {
        Ok([Item { content: Content::Value(value), .. }]) => Ok(value.clone()),
        _ => Err("expected HCL such as [\"a\"] or { a = 1 }".into()),
    }
}
