//! The space that `~` marks and `<<-` heredocs remove from templates.
//!
//! `hcl-edit` has its own rule for `<<-`, which counts blank lines and passes over directives. That
//! would shift YAML and the like, so the text is taken from the file again and given Nomad's rule.

use hcl_edit::expr::Expression;
use hcl_edit::structure::Body;
use hcl_edit::template::{Directive, Element, Strip, Template};
use hcl_edit::visit_mut::{VisitMut, visit_expr_mut};
use hcl_edit::{Span, Spanned};

use super::position;

pub(super) fn tidy(body: &mut Body, source: &str) {
    Tidy { source }.visit_body_mut(body);
}

struct Tidy<'s> {
    source: &'s str,
}

enum Token<'t> {
    Text(&'t mut Spanned<String>),
    Tag(Strip),
}

impl VisitMut for Tidy<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expression) {
        let indented = self.source.get(position(expr)..).is_some_and(|s| s.starts_with("<<-"));
        let mut tokens = Vec::new();
        match expr {
            Expression::StringTemplate(template) => {
                flatten(template, &mut tokens);
                strip(&mut tokens, false);
            }
            Expression::HeredocTemplate(heredoc) => {
                flatten(&mut heredoc.template, &mut tokens);
                if indented {
                    restore(&mut tokens, self.source);
                }
                strip(&mut tokens, true);
                if indented {
                    dedent(&mut tokens);
                }
            }
            _ => {}
        }
        visit_expr_mut(self, expr);
    }
}

fn flatten<'t>(template: &'t mut Template, tokens: &mut Vec<Token<'t>>) {
    for element in template.iter_mut() {
        match element {
            Element::Literal(text) => tokens.push(Token::Text(text)),
            Element::Interpolation(inner) => tokens.push(Token::Tag(inner.strip)),
            Element::Directive(directive) => {
                let (parts, end) = match &mut **directive {
                    Directive::If(choice) => {
                        let then = (choice.if_expr.strip, &mut choice.if_expr.template);
                        let other = choice.else_expr.as_mut().map(|e| (e.strip, &mut e.template));
                        ([Some(then), other], choice.endif_expr.strip)
                    }
                    Directive::For(repeat) => {
                        let each = (repeat.for_expr.strip, &mut repeat.for_expr.template);
                        ([Some(each), None], repeat.endfor_expr.strip)
                    }
                };
                for (tag, part) in parts.into_iter().flatten() {
                    tokens.push(Token::Tag(tag));
                    flatten(part, tokens);
                }
                tokens.push(Token::Tag(end));
            }
        }
    }
}

fn restore(tokens: &mut [Token], source: &str) {
    for token in tokens {
        if let Token::Text(text) = token
            && let Some(written) = text.span().and_then(|span| source.get(span))
        {
            *text.value_mut() = written.replace("$${", "${").replace("%%{", "%{");
        }
    }
}

/// In a heredoc, a mark reaches over one line only, that line's end included.
fn strip(tokens: &mut [Token], by_line: bool) {
    let ends_line = |c| by_line && c == '\n';
    for index in 1..tokens.len() {
        match &mut tokens[index - 1..=index] {
            [Token::Tag(tag), Token::Text(text)] if tag.strip_end() => {
                let line = text.split_inclusive(ends_line).next().unwrap_or_default();
                let space = line.len() - line.trim_start().len();
                text.drain(..space);
            }
            [Token::Text(text), Token::Tag(tag)] if tag.strip_start() => {
                let line = text.split_inclusive(ends_line).next_back().unwrap_or_default();
                let kept = text.len() - (line.len() - line.trim_end().len());
                text.truncate(kept);
            }
            _ => {}
        }
    }
}

fn dedent(tokens: &mut [Token]) {
    let mut indent = usize::MAX;
    edit_lines(tokens, |line| {
        indent = indent.min(line.chars().take_while(|c| c.is_whitespace()).count());
        line.into()
    });
    edit_lines(tokens, |line| line.chars().skip(indent).collect());
}

/// Passes the start of each line that is not blank through `edit`, up to its first tag.
fn edit_lines(tokens: &mut [Token], mut edit: impl FnMut(&str) -> String) {
    let mut at_start = true;
    for token in tokens {
        let Token::Text(text) = token else {
            if std::mem::take(&mut at_start) {
                edit("");
            }
            continue;
        };
        let lines = text.split_inclusive('\n').map(|line| {
            let starts = std::mem::replace(&mut at_start, line.ends_with('\n'));
            let blank = at_start && line.trim().is_empty();
            if starts && !blank { edit(line) } else { line.into() }
        });
        *text.value_mut() = lines.collect();
    }
}
