//! Whether a node meets a job's `datacenters` and `constraint` blocks.

use std::cell::Cell;

use crate::facts::NodeFacts;
use crate::interpolate::interpolate;
use crate::job::{Constraint, Group, Job, Operator};
use crate::version::Requirement;
use crate::wording::{quoted, redact_quoted};

/// The most memory that one compiled pattern from a file may take.
const MAX_REGEX_BYTES: usize = 1 << 20;

pub fn compile_regex(pattern: &str) -> Option<regex::Regex> {
    regex::RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().ok()
}

impl NodeFacts {
    /// Why this group cannot run here, if its job's datacenters or a constraint rule it out.
    pub fn unmet(&self, job: &Job, group: &Group) -> Option<String> {
        self.first_unmet(job, group).map(|why| redact_quoted(&why, &job.sensitive))
    }

    fn first_unmet(&self, job: &Job, group: &Group) -> Option<String> {
        if !self.is_in(&job.datacenters) {
            let (wanted, here) = (&job.datacenters, self.datacenter());
            return Some(format!("the job is for datacenters {wanted:?}, and this is {here:?}"));
        }
        // Under a job's `distinct_hosts`, the one node goes to the group that is written first.
        let own = u64::from(group.count);
        let earlier = job.groups.iter().take_while(|other| other.name != group.name);
        let with_earlier = own + earlier.map(|other| u64::from(other.count)).sum::<u64>();
        let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
        (job.constraints.iter().map(|constraint| (constraint, with_earlier)))
            .chain(group.constraints.iter().chain(of_tasks).map(|constraint| (constraint, own)))
            .find_map(|(constraint, allocations)| self.violation(constraint, allocations))
    }

    fn violation(&self, constraint: &Constraint, allocations: u64) -> Option<String> {
        let Constraint { attribute, operator, value } = constraint;
        let (left, right) = (self.resolve(attribute), self.resolve(value));
        if operator.holds(left.as_deref(), right.as_deref(), allocations) {
            return None;
        }
        let reason = match (operator, left) {
            (Operator::DistinctHosts, _) | (Operator::DistinctProperty, Some(_)) => {
                format!("{allocations} allocations would share this one node")
            }
            (_, Some(found)) => format!("this node has {}", quoted(&found)),
            (_, None) => "this node does not have that attribute".into(),
        };
        let written = quoted(format!("{attribute} {operator} {value}").trim());
        Some(format!("the constraint {written} is not met: {reason}"))
    }

    /// `None` if the text refers to a fact that this node lacks.
    fn resolve(&self, text: &str) -> Option<String> {
        let missing = Cell::new(false);
        let lookup = |name: &str| {
            let fact = self.get(name);
            missing.set(missing.get() || fact.is_none());
            fact
        };
        interpolate(text, lookup, &mut Default::default()).ok().filter(|_| !missing.get())
    }
}

impl Operator {
    /// `None` is a fact that this node lacks. `allocations` is how many the constraint covers.
    fn holds(self, left: Option<&str>, right: Option<&str>, allocations: u64) -> bool {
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
            let judged = operator.parse::<Operator>().unwrap().holds(Some(left), Some(right), 1);
            assert_eq!(judged, holds, "{left} {operator} {right}");
        }
    }

    #[test]
    fn a_missing_fact_satisfies_only_negative_operators() {
        let holds = |word: &&str| word.parse::<Operator>().unwrap().holds(None, Some("1"), 2);
        let words = <Operator as strum::VariantNames>::VARIANTS.iter().copied();
        assert_eq!(words.filter(holds).collect::<Vec<_>>(), ["!=", "not", "is_not_set"]);
    }
}
