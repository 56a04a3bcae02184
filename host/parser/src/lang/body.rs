//! Blocks and attributes to [`Item`]s, with `dynamic` blocks expanded.

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body, Structure};
use serde_json::{Value, json};

use super::eval::Evaluator;
use super::{Content, Item, MAX_LABELS, position, value};
use crate::error::{Problem, Result, one_of, quoted, refuse};

/// What a block counts for in the budget, with the task or group that it may become.
const BLOCK_BYTES: usize = 1024;
const MAX_FAILURES: usize = 1000;

impl Evaluator<'_> {
    pub fn body(&mut self, body: &Body) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for structure in body.iter() {
            let at = position(structure);
            match structure {
                Structure::Attribute(attribute) => {
                    self.budget.spend(at, size_of::<Item>() + attribute.key.len())?;
                    let value =
                        self.eval(&attribute.value).or_else(|problem| self.go_on(at, problem))?;
                    items.push(Item::attribute(attribute.key.as_str(), at, value));
                }
                Structure::Block(block) if block.has_ident("dynamic") => {
                    self.dynamic(block, at, &mut items)?;
                }
                Structure::Block(block) => items.push(self.block(block)?),
            }
        }
        Ok(items)
    }

    /// Leaves a job's setting without a value, so that the rest of the file is still checked.
    fn go_on(&mut self, at: usize, problem: Problem) -> Result<Value> {
        if !self.keeps_references
            || self.budget.spend(at, 1).is_err()
            || self.failures.len() >= MAX_FAILURES
        {
            return Err(problem);
        }
        self.failures.push((at, problem));
        Ok(Value::Null)
    }

    pub fn block(&mut self, block: &Block) -> Result<Item> {
        let labels = block.labels.iter().map(|label| label.as_str().into()).collect();
        self.instance(block.ident.as_str(), labels, position(block), &block.body)
    }

    fn instance(
        &mut self,
        name: &str,
        labels: Vec<String>,
        at: usize,
        body: &Body,
    ) -> Result<Item> {
        if labels.len() > MAX_LABELS {
            refuse!(at, "this block has more than {MAX_LABELS} labels", "remove the extra ones");
        }
        let label_bytes: usize = labels.iter().map(|label| size_of::<String>() + label.len()).sum();
        self.budget.spend(at, BLOCK_BYTES + name.len() + label_bytes)?;
        Ok(Item { name: name.into(), labels, at, content: Content::Body(self.body(body)?) })
    }

    fn dynamic(&mut self, block: &Block, at: usize, items: &mut Vec<Item>) -> Result<()> {
        let body = &block.body;
        only(body, &["for_each", "iterator", "labels"], &["content"])?;
        let expr = |name| body.get_attribute(name).map(|attribute| &attribute.value);
        let contents: Vec<_> = body.blocks().collect();
        let ([name], Some(collection), [content]) =
            (&block.labels[..], expr("for_each"), &contents[..])
        else {
            refuse!(
                at,
                "this dynamic block is incomplete",
                "give it a block's name as its label, `for_each`, and one `content` block",
            );
        };
        let iterator = match expr("iterator") {
            None => name.as_str(),
            Some(Expression::Variable(iterator)) => iterator.as_str(),
            Some(other) => {
                refuse!(position(other), "`iterator` must be a name", "remove the quotes")
            }
        };
        for (key, value) in self.entries(collection)? {
            let entry = json!({ "key": key, "value": value });
            items.push(self.binding([(iterator, entry)], |this| {
                let labels = match expr("labels") {
                    Some(labels) => this.eval_as(labels, |labels| {
                        value::list(labels)?.iter().map(value::text).collect()
                    })?,
                    None => Vec::new(),
                };
                this.instance(name.as_str(), labels, at, &content.body)
            })?);
        }
        Ok(())
    }
}

/// Refuses any other attribute or block, in a body that is read before it is evaluated.
pub(super) fn only(body: &Body, attributes: &[&str], blocks: &[&str]) -> Result<()> {
    for structure in body.iter() {
        let (kind, name, known) = match structure {
            Structure::Attribute(attribute) => ("setting", attribute.key.as_str(), attributes),
            Structure::Block(block) => ("block", block.ident.as_str(), blocks),
        };
        if !known.contains(&name) {
            let cause = format!("the {kind} {} does not belong here", quoted(name));
            let fix = if known.is_empty() { "remove it".into() } else { one_of(name, known) };
            return Err(Problem::new(position(structure), cause, fix));
        }
    }
    Ok(())
}
