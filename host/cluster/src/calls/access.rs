//! Whether a caller may run a command in a task that has no isolation.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::request::{DENIED, Outcome};
use crate::assignment::list;
use crate::rpc::Servers;

const CAPABILITY: &str = "alloc-node-exec";

/// Whatever cannot be found out counts as a refusal.
pub async fn check_node_exec(servers: &Servers, token: &str, namespace: &str) -> Outcome<()> {
    let call = |method, arguments| servers.call(method, arguments).token(token).send::<Value>();
    if call("ACL.GetPolicies", json!({})).await.is_err_and(|it| it.says("ACL support disabled")) {
        return Ok(());
    }
    let caller = call("ACL.WhoAmI", json!({})).await?;
    let own = &caller["Identity"]["ACLToken"];
    if own["Type"] == "management" {
        return Ok(());
    }
    let mut names = list(&own["Policies"]).to_vec();
    let roles = Vec::from_iter(list(&own["Roles"]).iter().map(|it| &it["ID"]));
    if !roles.is_empty() {
        let found = call("ACL.GetRolesByID", json!({ "ACLRoleIDs": roles })).await?;
        let roles = found["ACLRoles"].as_object().into_iter().flat_map(|it| it.values());
        names.extend(roles.flat_map(|it| list(&it["Policies"])).map(|it| it["Name"].clone()));
    }
    let mut rules = Vec::new();
    for name in names {
        let found = call("ACL.GetPolicy", json!({ "Name": name })).await?;
        rules.extend_from_slice(list(&found["Policy"]["RulesJSON"]["Namespaces"]));
    }
    match allows(&rules, namespace) {
        true => Ok(()),
        false => Err(format!("{DENIED}: a task without isolation needs {CAPABILITY}").into()),
    }
}

/// The rules of one name add up. Only the name that fits the namespace most closely counts.
fn allows(rules: &[Value], namespace: &str) -> bool {
    let mut by_name = BTreeMap::<_, BTreeSet<_>>::new();
    for rule in rules {
        let granted =
            list(&rule["Capabilities"]).iter().chain([&rule["Policy"]]).filter_map(Value::as_str);
        by_name.entry(rule["Name"].as_str().unwrap_or_default()).or_default().extend(granted);
    }
    let fitting = by_name.iter().filter(|(name, _)| WildMatch::new(name).matches(namespace));
    let closest = fitting.min_by_key(|(name, _)| {
        (**name != namespace, std::cmp::Reverse(name.replace('*', "").len()))
    });
    closest.is_some_and(|(_, granted)| granted.contains(CAPABILITY) && !granted.contains("deny"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_name_decides_and_a_denial_wins() {
        let rule = |name, capability| json!({ "Name": name, "Capabilities": [capability] });
        let rules = [
            rule("*", CAPABILITY),
            rule("prod*", "alloc-exec"),
            rule("prod-ops", CAPABILITY),
            rule("x", CAPABILITY),
            rule("x", "deny"),
        ];
        assert_eq!(
            ["dev", "prod", "prod-web", "prod-ops", "x"].map(|it| allows(&rules, it)),
            [true, false, false, true, false]
        );
        assert!(!allows(&[], "dev"));
    }
}
