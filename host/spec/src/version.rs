//! Version requirements such as `>= 1.2, < 2` and `~> 5.10`.

use std::cmp::Ordering;

#[derive(Debug)]
struct Version<'a> {
    numbers: Vec<u64>,
    /// Empty for a release.
    prerelease: &'a str,
}

impl<'a> Version<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v').split('+').next()?;
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (numbers, prerelease) = text.split_at(end);
        if !prerelease.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c)) {
            return None;
        }
        let numbers = numbers.split('.').map(|n| n.parse().ok()).collect::<Option<_>>()?;
        Some(Self { numbers, prerelease: prerelease.trim_start_matches('-') })
    }

    /// Compares the first `count` numbers, where missing ones are zero.
    fn cmp_numbers(&self, other: &Self, count: usize) -> Ordering {
        let padded = |v: &Self| (0..count).map(|i| *v.numbers.get(i).unwrap_or(&0)).collect();
        Vec::<u64>::cmp(&padded(self), &padded(other))
    }

    /// A release follows its prereleases, whose numeric parts come before their other parts.
    fn prerelease_key(&self) -> (bool, Vec<Result<u64, &str>>) {
        let parts = self.prerelease.split('.').map(|part| part.parse().map_err(|_| part));
        (self.prerelease.is_empty(), parts.collect())
    }
}

/// Clauses that must all hold.
#[derive(Debug)]
pub struct Requirement<'a>(Vec<(&'static str, Version<'a>)>);

impl<'a> Requirement<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let clause = |text: &'a str| {
            [">=", "<=", "!=", "~>", ">", "<", "=", ""].into_iter().find_map(|operator| {
                Some((operator, Version::parse(text.trim().strip_prefix(operator)?)?))
            })
        };
        text.split(',').map(clause).collect::<Option<_>>().map(Self)
    }

    /// Without `semver`, a range admits a prerelease only if its bound is a prerelease of the same
    /// version.
    pub fn admits(&self, version: &str, semver: bool) -> bool {
        let Some(have) = Version::parse(version) else { return false };
        self.0.iter().all(|(operator, want)| {
            let base = have.cmp_numbers(want, have.numbers.len().max(want.numbers.len()));
            let order = base.then_with(|| have.prerelease_key().cmp(&want.prerelease_key()));
            let comparable = semver
                || have.prerelease.is_empty()
                || (!want.prerelease.is_empty() && base.is_eq());
            match *operator {
                "" | "=" => order.is_eq(),
                "!=" => order.is_ne(),
                _ if !comparable => false,
                ">" => order.is_gt(),
                "<" => order.is_lt(),
                ">=" => order.is_ge(),
                "<=" => order.is_le(),
                _ => order.is_ge() && have.cmp_numbers(want, want.numbers.len() - 1).is_eq(),
            }
        })
    }
}
