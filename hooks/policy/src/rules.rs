//! Allow and deny lists. Each method gives the objection, if there is one.

use std::path::{Component, Path};

use serde::Deserialize;
use wildmatch::WildMatch;

/// A value passes if nothing in `deny` matches it and, where `allow` is set, something there does.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    allow: Option<Vec<String>>,
    deny: Vec<String>,
}

impl Rule {
    pub fn on_name(&self, kind: &str, name: &str) -> Option<String> {
        let matches = |pattern: &str| WildMatch::new(pattern).matches(name);
        self.objection(kind, name, matches, matches)
    }

    /// An entry without an index stands for every index. Through `per_alloc`, so may a source.
    pub fn on_volume(&self, source: &str) -> Option<String> {
        let name = without_index(source);
        let covers =
            |entry: &str| [source, name].iter().any(|it| WildMatch::new(entry).matches(it));
        let may_reach =
            |entry: &str| name == source && WildMatch::new(without_index(entry)).matches(name);
        self.objection("volume", source, covers, |entry| covers(entry) || may_reach(entry))
    }

    pub fn on_user(&self, user: Option<&str>, driver: &str) -> Option<String> {
        let named = user.and_then(|user| user.split(':').next()).filter(|name| !name.is_empty());
        let (kind, name) = match (named, driver) {
            (Some(name), _) => ("user", name),
            (None, "exec") => ("the default user", "nobody"),
            // The agent's user and the image's are unknown here, and most often are root.
            (None, _) => ("no user is set, and the presumed user", "root"),
        };
        let matches = |pattern: &str| WildMatch::new(&canonical(pattern)).matches(&canonical(name));
        self.objection(kind, name, matches, matches)
    }

    /// An entry stands for a directory and all beneath it. A path above a denied one holds it too.
    pub fn on_path(&self, kind: &str, text: &str) -> Option<String> {
        let path = Path::new(text);
        if self.is_set() && path.components().any(|part| part == Component::ParentDir) {
            return Some(format!("{kind} {text:?} cannot be judged; write it without `..`"));
        }
        let within = |entry: &str| path.starts_with(entry);
        self.objection(kind, text, within, |entry| {
            within(entry) || Path::new(entry).starts_with(path)
        })
    }

    fn objection(
        &self,
        kind: &str,
        value: &str,
        allows: impl Fn(&str) -> bool,
        denies: impl Fn(&str) -> bool,
    ) -> Option<String> {
        if self.is_set() && value.contains("${") {
            return Some(format!("{kind} {value:?} cannot be judged; write it without `${{…}}`"));
        }
        if self.deny.iter().any(|entry| denies(entry)) {
            return Some(format!("{kind} {value:?} is not allowed"));
        }
        let allowed = self.allow.as_ref()?;
        (!allowed.iter().any(|entry| allows(entry)))
            .then(|| format!("{kind} {value:?} is not allowed, only {allowed:?}"))
    }

    fn is_set(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }
}

/// One spelling for each user, as far as that can be told without a password file.
fn canonical(user: &str) -> String {
    match user.trim().parse::<u64>() {
        Ok(0) => "root".to_owned(),
        Ok(uid) => uid.to_string(),
        Err(_) => user.trim().to_owned(),
    }
}

/// An entry's index may be a pattern.
fn without_index(volume: &str) -> &str {
    let is_index = |text: &str| text.chars().all(|c| c.is_ascii_digit() || "*?".contains(c));
    match volume.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((name, index)) if is_index(index) => name,
        _ => volume,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(json: &str) -> Rule {
        piton_hook::parse_config(json).unwrap()
    }

    #[test]
    fn deny_wins_over_allow() {
        let rule = rule(r#"{"allow": ["*exec"], "deny": ["raw_*"]}"#);
        let objection = |driver| rule.on_name("driver", driver);
        assert_eq!(objection("exec"), None);
        assert_eq!(objection("raw_exec").unwrap(), r#"driver "raw_exec" is not allowed"#);
        assert_eq!(objection("oci").unwrap(), r#"driver "oci" is not allowed, only ["*exec"]"#);
    }

    #[test]
    fn root_is_denied_under_every_spelling_and_as_a_default() {
        for rule in [rule(r#"{"deny": ["root"]}"#), rule(r#"{"deny": ["0"]}"#)] {
            for user in ["root", "0", "000", "+0", "0:100", "root:staff", "${meta.user}"] {
                assert!(rule.on_user(Some(user), "exec").is_some(), "{user}");
            }
            for user in [None, Some(""), Some(":100")] {
                assert!(rule.on_user(user, "raw_exec").is_some());
                assert!(rule.on_user(user, "docker").is_some());
            }
            assert_eq!(rule.on_user(None, "exec"), None);
            assert_eq!(rule.on_user(Some("1000:0"), "docker"), None);
        }
    }

    #[test]
    fn a_denied_path_cannot_be_reached_from_above_below_or_aside() {
        let rule = rule(r#"{"deny": ["/var/run"]}"#);
        for path in ["/", "/var", "/var/run/a", "//var/./run/", "/srv/../var/run", "/${x}/run"] {
            assert!(rule.on_path("bind", path).is_some(), "{path}");
        }
        assert_eq!(rule.on_path("bind", "/var/runner"), None);
    }

    #[test]
    fn an_allowed_path_admits_only_what_lies_beneath() {
        let rule = rule(r#"{"allow": ["/srv"]}"#);
        let passes = |path| rule.on_path("bind", path).is_none();
        assert_eq!(
            ["/srv/a", "/srv2", "/", "/srv/../etc"].map(passes),
            [true, false, false, false]
        );
    }

    fn passing_volumes(json: &str) -> Vec<&'static str> {
        let passes = |source: &&str| rule(json).on_volume(source).is_none();
        ["db", "db[0]", "db[1]", "db2"].into_iter().filter(passes).collect()
    }

    #[test]
    fn a_denied_volume_is_reached_neither_by_index_nor_by_per_alloc() {
        assert_eq!(passing_volumes(r#"{"deny": ["db"]}"#), ["db2"]);
        assert_eq!(passing_volumes(r#"{"deny": ["db[*]"]}"#), ["db2"]);
        assert_eq!(passing_volumes(r#"{"deny": ["db[0]"]}"#), ["db[1]", "db2"]);
    }

    #[test]
    fn one_allowed_index_admits_no_other() {
        assert_eq!(passing_volumes(r#"{"allow": ["db[0]"]}"#), ["db[0]"]);
        assert_eq!(passing_volumes(r#"{"allow": ["db"]}"#), ["db", "db[0]", "db[1]"]);
    }

    #[test]
    fn an_unset_rule_objects_to_nothing() {
        assert_eq!(Rule::default().on_path("bind", "../${x}"), None);
    }
}
