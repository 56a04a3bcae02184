//! Strings and heredocs with `${…}` and `%{…}` in them.

use hcl_edit::template::{Directive, Element, Template};
use serde_json::Value;

use super::budget::NODE_BYTES;
use super::eval::Evaluator;
use super::{position, value};
use crate::error::Result;

impl Evaluator<'_> {
    /// `"${x}"` alone is `x` itself, of whatever type.
    pub(super) fn quoted_template(&mut self, template: &Template) -> Result<Value> {
        match template.as_single_element() {
            Some(Element::Interpolation(only)) => self.eval(&only.expr),
            _ => self.render(template),
        }
    }

    pub(super) fn render(&mut self, template: &Template) -> Result<Value> {
        let mut text = String::new();
        self.write(&mut text, template)?;
        Ok(text.into())
    }

    fn write(&mut self, out: &mut String, template: &Template) -> Result<()> {
        self.budget.spend(position(template), NODE_BYTES)?;
        for element in template.iter() {
            match element {
                Element::Literal(text) => {
                    self.budget.spend(position(element), text.len())?;
                    out.push_str(text);
                }
                Element::Interpolation(inner) => *out += &self.eval_as(&inner.expr, value::text)?,
                Element::Directive(directive) => self.directive(out, directive)?,
            }
        }
        Ok(())
    }

    fn directive(&mut self, out: &mut String, directive: &Directive) -> Result<()> {
        match directive {
            Directive::If(choice) if self.eval_as(&choice.if_expr.cond_expr, value::boolean)? => {
                self.write(out, &choice.if_expr.template)
            }
            Directive::If(choice) => {
                choice.else_expr.as_ref().map_or(Ok(()), |other| self.write(out, &other.template))
            }
            Directive::For(repeat) => {
                let each = &repeat.for_expr;
                let names =
                    (each.key_var.as_ref().map(|key| key.as_str()), each.value_var.as_str());
                self.for_each(&each.collection_expr, names, |this| this.write(out, &each.template))
            }
        }
    }
}
