//! A `constraint` block.

use piton_spec::constraint::compile_regex;
use piton_spec::interpolate::has_reference;
use piton_spec::job::{Constraint, Operator};
use piton_spec::version::Requirement;

use super::block::Block;
use crate::error::{Result, quoted, refuse};

/// Operators that may be written as `regexp = "…"`, in place of `operator` and `value`.
const SHORTHANDS: [Operator; 6] = [
    Operator::Regexp,
    Operator::Version,
    Operator::Semver,
    Operator::SetContains,
    Operator::SetContainsAny,
    Operator::DistinctHosts,
];

/// Each takes time to compile, both here and whenever the job is placed.
const MAX_PATTERNS: usize = 100;

pub fn read(block: &mut Block) -> Result<Constraint> {
    let mut attribute: String = block.or_default("attribute")?;
    let mut operator = block.get("operator")?.unwrap_or(Operator::Eq);
    let mut value: Option<String> = block.get("value")?;
    for shorthand in SHORTHANDS {
        if let Some(operand) = block.get(shorthand.into())? {
            (operator, value) = (shorthand, Some(operand));
        }
    }
    if let Some(property) = block.get("distinct_property")? {
        (operator, attribute) = (Operator::DistinctProperty, property);
    }
    block.finish()?;

    if attribute.is_empty() && operator != Operator::DistinctHosts {
        return Err(block.missing("attribute", "add one, such as \"${attr.kernel.name}\""));
    }
    let value = match (value, operator) {
        (Some(value), _) => value,
        (None, Operator::IsSet | Operator::IsNotSet | Operator::DistinctHosts) => String::new(),
        (None, Operator::DistinctProperty) => "1".into(),
        (None, _) => return Err(block.missing("value", "add what to compare the attribute with")),
    };
    let (at, shown) = (block.place("value"), quoted(&value));
    let patterns = &block.tally.patterns;
    patterns.set(patterns.get() + usize::from(operator == Operator::Regexp));
    if patterns.get() > MAX_PATTERNS {
        refuse!(
            at,
            "the job has more than {MAX_PATTERNS} regexp constraints",
            "merge some of them"
        );
    }
    match operator {
        _ if has_reference(&value) => {}
        Operator::Regexp if compile_regex(&value).is_none() => {
            refuse!(at, "{shown} is not a regular expression", "write it in RE2's syntax")
        }
        Operator::Version | Operator::Semver if Requirement::parse(&value).is_none() => {
            refuse!(at, "{shown} is not a range of versions", "write it as in \">= 1.2, < 2\"")
        }
        Operator::DistinctProperty if !value.parse::<u64>().is_ok_and(|count| count > 0) => {
            refuse!(at, "{shown} is not a count of allocations", "use 1 or more")
        }
        _ => {}
    }
    Ok(Constraint { attribute, operator, value })
}
