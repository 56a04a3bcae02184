//! Strings and heredocs with `${…}` and `%{…}` in them.

use hcl_edit::template::{Directive, Element, Strip, Template};
use serde_json::Value;

use super::budget::NODE_BYTES;
use super::eval::Evaluator;
use super::{position, value};
use crate::spec::error::Result;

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
        self.write(&mut text, template, Strip::None, Strip::None)?;
        Ok(text.into())
    }

    /// `opener` and `closer` are the `~` marks of the directives on either side.
    fn write(
        &mut self,
        out: &mut String,
        part: &Template,
        opener: Strip,
        closer: Strip,
    ) -> Result<()> {
        self.budget.spend(position(part), NODE_BYTES)?;
        for (index, element) in part.iter().enumerate() {
            match element {
                Element::Literal(literal) => {
                    let before = index.checked_sub(1).and_then(|index| part.get(index));
                    let mut text = literal.as_str();
                    if before.map_or(opener, |element| marks(element).1).strip_end() {
                        text = strip_start(text);
                    }
                    if part.get(index + 1).map_or(closer, |element| marks(element).0).strip_start()
                    {
                        text = strip_end(text);
                    }
                    self.budget.spend(position(element), literal.len())?;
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
            Directive::If(choice) => {
                let (then, other, end) =
                    (&choice.if_expr, &choice.else_expr, choice.endif_expr.strip);
                if self.eval_as(&then.cond_expr, value::boolean)? {
                    let closer = other.as_ref().map_or(end, |other| other.strip);
                    self.write(out, &then.template, then.strip, closer)
                } else if let Some(other) = other {
                    self.write(out, &other.template, other.strip, end)
                } else {
                    Ok(())
                }
            }
            Directive::For(repeat) => {
                let each = &repeat.for_expr;
                let names =
                    (each.key_var.as_ref().map(|key| key.as_str()), each.value_var.as_str());
                self.for_each(&each.collection_expr, names, |this| {
                    this.write(out, &each.template, each.strip, repeat.endfor_expr.strip)
                })
            }
        }
    }
}

/// The `~` marks of an element's first and last tags.
fn marks(element: &Element) -> (Strip, Strip) {
    match element {
        Element::Literal(_) => (Strip::None, Strip::None),
        Element::Interpolation(inner) => (inner.strip, inner.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(choice) => (choice.if_expr.strip, choice.endif_expr.strip),
            Directive::For(repeat) => (repeat.for_expr.strip, repeat.endfor_expr.strip),
        },
    }
}

/// As in Nomad, `~` strips within one line of text, that line's end included.
fn strip_start(text: &str) -> &str {
    let line = text.split_inclusive('\n').next().unwrap_or_default();
    &text[line.len() - line.trim_start().len()..]
}

fn strip_end(text: &str) -> &str {
    let line = text.split_inclusive('\n').next_back().unwrap_or_default();
    &text[..text.len() - (line.len() - line.trim_end().len())]
}
