//! The operators of a `constraint` block.

use super::keywords;
use super::version::Requirement;

keywords! {
    /// How a constraint compares its attribute with its value.
    Operator {
        Eq = "=", EqEq = "==", Is = "is", Ne = "!=", Not = "not",
        Lt = "<", Le = "<=", Gt = ">", Ge = ">=",
        IsSet = "is_set", IsNotSet = "is_not_set",
        Regexp = "regexp", Version = "version", Semver = "semver",
        SetContains = "set_contains", SetContainsAll = "set_contains_all",
        SetContainsAny = "set_contains_any",
        DistinctHosts = "distinct_hosts", DistinctProperty = "distinct_property",
    }
}

/// The most memory that one compiled pattern from a file may take.
const MAX_REGEX_BYTES: usize = 1 << 20;

pub(super) fn compile_regex(pattern: &str) -> Option<regex::Regex> {
    regex::RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().ok()
}

impl Operator {
    /// `None` is a fact that this node lacks. `allocations` is how many the constraint covers.
    pub(super) fn holds(self, left: Option<&str>, right: Option<&str>, allocations: u64) -> bool {
        let both =
            |test: &dyn Fn(&str, &str) -> bool| left.zip(right).is_some_and(|(l, r)| test(l, r));
        let has = |set: &str, item: &str| set.split(',').any(|member| member.trim() == item.trim());
        match self {
            Self::Eq | Self::EqEq | Self::Is => both(&|l, r| l == r),
            Self::Ne | Self::Not => left != right,
            Self::Lt => both(&|l, r| order(l, r).is_lt()),
            Self::Le => both(&|l, r| order(l, r).is_le()),
            Self::Gt => both(&|l, r| order(l, r).is_gt()),
            Self::Ge => both(&|l, r| order(l, r).is_ge()),
            Self::IsSet => left.is_some(),
            Self::IsNotSet => left.is_none(),
            Self::Regexp => both(&|l, r| compile_regex(r).is_some_and(|regex| regex.is_match(l))),
            Self::Version | Self::Semver => both(&|l, r| {
                Requirement::parse(r).is_some_and(|range| range.admits(l, self == Self::Semver))
            }),
            Self::SetContains | Self::SetContainsAll => {
                both(&|l, r| r.split(',').all(|item| has(l, item)))
            }
            Self::SetContainsAny => both(&|l, r| r.split(',').any(|item| has(l, item))),
            Self::DistinctHosts => right == Some("false") || allocations <= 1,
            Self::DistinctProperty => both(&|_, r| allocations <= r.parse().unwrap_or(1)),
        }
    }
}

/// Numbers compare as numbers, and everything else as text.
fn order(left: &str, right: &str) -> std::cmp::Ordering {
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => left.total_cmp(&right),
        _ => left.cmp(right),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Keyword;

    #[test]
    fn operators_compare_as_in_nomad() {
        for (left, operator, right, holds) in [
            ("linux", "=", "linux", true),
            ("linux", "!=", "linux", false),
            ("10", ">", "9", true),
            ("10a", ">", "9a", false),
            ("linux", "regexp", "^(darwin|lin)", true),
            ("linux", "regexp", "^inux", false),
            ("a, b,c", "set_contains", "c,b", true),
            ("a,b", "set_contains_all", "b,c", false),
            ("a,b", "set_contains_any", "b,c", true),
            ("1.10.0", "version", ">= 1.9, < 2", true),
            ("1.10.0", "version", "~> 1.9", true),
            ("1.10.0", "version", "~> 1.9.0", false),
            ("1.2", "version", "1.2.0", true),
            ("6.1.0-18-amd64", "version", ">= 5", false),
            ("6.1.0-18-amd64", "semver", ">= 5.0.0", true),
            ("1.0.0-rc.2", "semver", "< 1.0.0-rc.10", true),
            ("1.0.0-rc.2", "semver", ">= 1.0.0", false),
            ("trixie", "version", ">= 1", false),
        ] {
            let judged = Operator::from_word(operator).unwrap().holds(Some(left), Some(right), 1);
            assert_eq!(judged, holds, "{left} {operator} {right}");
        }
    }

    #[test]
    fn a_missing_fact_satisfies_only_negative_operators() {
        let holding = Operator::ALL.iter().filter(|operator| operator.holds(None, Some("1"), 2));
        assert_eq!(holding.map(|o| o.as_str()).collect::<Vec<_>>(), ["!=", "not", "is_not_set"]);
    }
}
