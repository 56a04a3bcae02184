//! The hook's config, a `vault` block, and what the one allows the other.

use std::time::Duration;

use piton_hook_common::block::Fields;
use piton_hook_common::settings::Timeout;
use piton_hook_common::text;
use serde::Deserialize;
use wildmatch::WildMatch;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub address: String,
    pub namespace: Option<String>,
    #[serde(default)]
    allowed_roles: Vec<String>,
    #[serde(default)]
    allowed_policies: Vec<String>,
    /// For a block that names neither a role nor policies.
    default_role: Option<String>,
    #[serde(default)]
    default_policies: Vec<String>,
    #[serde(default = "an_hour")]
    pub ttl: Timeout,
    /// How often templates read a secret that has no lease.
    #[serde(default = "five_minutes")]
    pub refresh: Timeout,
    #[serde(default)]
    pub timeout: Timeout,
}

fn an_hour() -> Timeout {
    Timeout(Duration::from_hours(1))
}

fn five_minutes() -> Timeout {
    Timeout(Duration::from_mins(5))
}

pub struct Block {
    role: Option<String>,
    policies: Vec<String>,
    namespace: Option<String>,
    pub sets_env: bool,
    pub writes_file: bool,
    pub is_renewed: bool,
    pub on_change: OnChange,
}

/// What follows when a token has to be replaced while its task runs.
pub enum OnChange {
    Nothing,
    Restart,
    Signal(String),
}

/// What a token is made with. It has a role, policies or both.
#[derive(Debug, PartialEq)]
pub struct Rights {
    pub role: Option<String>,
    pub policies: Vec<String>,
}

impl Block {
    pub fn read(block: &mut Fields) -> Self {
        block.choice("cluster", &["default"]);
        let signal = block.text("change_signal");
        let on_change = match (block.choice("change_mode", &["noop", "restart", "signal"]), signal)
        {
            (Some("noop"), _) => OnChange::Nothing,
            (Some("signal"), signal) => OnChange::Signal(signal.unwrap_or_else(|| "SIGHUP".into())),
            _ => OnChange::Restart,
        };
        Self {
            role: block.text("role"),
            policies: block.list("policies"),
            namespace: block.text("namespace"),
            sets_env: block.flag("env").unwrap_or(true),
            writes_file: !block.flag("disable_file").unwrap_or(false),
            is_renewed: !block.flag("allow_token_expiration").unwrap_or(false),
            on_change,
        }
    }
}

impl Config {
    pub fn check(&self) -> piton_hook::Result {
        if !["http://", "https://"].iter().any(|scheme| self.address.starts_with(scheme)) {
            return Err("config.address: write a URL, as in \"https://vault.example:8200\"".into());
        }
        let mut names = self
            .allowed_roles
            .iter()
            .chain(&self.allowed_policies)
            .chain(&self.default_role)
            .chain(&self.default_policies);
        names.try_for_each(|name| fill(name, "n", "j").map(drop))
    }

    /// The error names the block's setting, and says why it is refused.
    pub fn rights(
        &self,
        block: &Block,
        namespace: &str,
        job: &str,
    ) -> Result<Rights, (&'static str, String)> {
        let own = |pattern: &String| fill(pattern, namespace, job).ok();
        let permit = |setting, what: &str, name: &String, list: &[String], key: &str| {
            let is_listed =
                list.iter().filter_map(own).any(|pattern| WildMatch::new(&pattern).matches(name));
            // Vault trims a policy's name and lowers its case, and a role's is part of a path.
            let is_plain = !name.trim().eq_ignore_ascii_case("root")
                && !name.contains(['/', ','])
                && !name.starts_with('.');
            match is_listed && is_plain {
                true => Ok(()),
                false => Err((
                    setting,
                    format!(
                        "the {what} {name:?} is not allowed; add it to `{key}` in the vault hook's config"
                    ),
                )),
            }
        };
        if block.namespace.is_some() && block.namespace != self.namespace {
            return Err((
                "namespace",
                "the vault hook's config names another namespace; remove this, or change that"
                    .into(),
            ));
        }
        let is_default =
            |role: &&String| self.default_role.as_ref().and_then(own).as_ref() == Some(*role);
        block.role.iter().filter(|role| !is_default(role)).try_for_each(|role| {
            permit("role", "role", role, &self.allowed_roles, "allowed_roles")
        })?;
        block.policies.iter().try_for_each(|it| {
            permit("policies", "policy", it, &self.allowed_policies, "allowed_policies")
        })?;
        let mut rights = Rights { role: block.role.clone(), policies: block.policies.clone() };
        if rights.role.is_none() && rights.policies.is_empty() {
            rights = Rights {
                role: self.default_role.as_ref().and_then(own),
                policies: self.default_policies.iter().filter_map(own).collect(),
            };
        }
        // Vault would give such a token all the policies of the agent's own.
        if rights.role.is_none() && rights.policies.is_empty() {
            let fix =
                "add one, or set `default_role` or `default_policies` in the vault hook's config";
            return Err(("role", format!("it names no role and no policy; {fix}")));
        }
        Ok(rights)
    }
}

/// A name that could pass for a pattern, or for several names, fits nothing.
fn fill(pattern: &str, namespace: &str, job: &str) -> piton_hook::Result<String> {
    text::fill(pattern, "{", |name| match name {
        "namespace" | "job" => Some(if name == "job" { job } else { namespace })
            .filter(|value| !value.contains(['*', '?', '/', ',']))
            .map(String::from)
            .ok_or_else(|| "the name is not plain".into()),
        _ => Err(format!("config: there is no {{{name}}}; use {{namespace}} or {{job}}").into()),
    })
}

#[cfg(test)]
mod tests {
    use piton_hook_common::block::read;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_job_gets_only_what_the_config_allows() {
        let rights = |config: &Value, block: Value, job| {
            let config: Config = serde_json::from_value(config.clone()).unwrap();
            config
                .rights(&read(block, Block::read).or_fail().unwrap(), "default", job)
                .map_err(|(setting, _)| setting)
        };
        let config = json!({ "address": "", "allowed_roles": ["ci"], "allowed_policies": ["app-{job}", "read-*"] });
        assert!(rights(&config, json!({ "policies": ["app-web", "read-db"] }), "web").is_ok());
        assert!(rights(&config, json!({ "role": "ci" }), "web").is_ok());
        assert_eq!(rights(&config, json!({ "policies": ["app-db"] }), "web"), Err("policies"));
        assert_eq!(rights(&config, json!({ "policies": ["app-db"] }), "*"), Err("policies"));
        assert_eq!(rights(&config, json!({ "role": "admin" }), "web"), Err("role"));
        assert_eq!(rights(&config, json!({}), "web"), Err("role"));
        assert_eq!(
            rights(&config, json!({ "role": "ci", "namespace": "other" }), "web"),
            Err("namespace")
        );

        let open =
            json!({ "address": "", "allowed_policies": ["*"], "default_policies": ["job-{job}"] });
        assert_eq!(rights(&open, json!({ "policies": [" Root"] }), "web"), Err("policies"));
        assert_eq!(
            rights(&open, json!({}), "web"),
            Ok(Rights { role: None, policies: vec!["job-web".into()] })
        );
    }
}
