//! Fetches a task's secrets from Vault, into `/secrets` or its environment, before every start.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use piton_hook::{Result, Task, task_env};
use piton_hook_common::file::{self, Access};
use piton_hook_common::settings::Mode;
use piton_hook_common::vault::{self, Vault};
use serde::Deserialize;

piton_hook::export!(
    validate = |_| check(&piton_hook::config::<Config>()?.secrets),
    prestart = prestart
);

/// The task's user must be able to read the file, and only the task sees the directory.
const DEFAULT_MODE: Mode = Mode(0o644);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    vault: Vault,
    secrets: Vec<Secret>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Secret {
    path: String,
    key: String,
    env: Option<String>,
    file: Option<String>,
    mode: Option<Mode>,
    uid: Option<u32>,
    gid: Option<u32>,
}

fn prestart(task: &Task) -> Result {
    let config: Config = piton_hook::config()?;
    // Not from the environment, where a job could claim another's name.
    let allocation = task.allocation();
    let names = [
        ("namespace", allocation.job().namespace()),
        ("job", allocation.job().id()),
        ("group", allocation.group().name()),
        ("task", task.name()),
    ];
    // One read for each path, so that a user name and its password are of one version.
    let mut fetched = BTreeMap::new();
    for secret in &config.secrets {
        let path = vault::path(&secret.path, &names)?;
        let fields = match fetched.entry(path.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(config.vault.read(&path)?),
        };
        deliver(secret, vault::field(fields, &path, &secret.key)?)?;
    }
    Ok(())
}

fn deliver(secret: &Secret, value: &str) -> Result {
    if let Some(name) = &secret.env {
        task_env::set_secret(name, value)?;
    }
    if let Some(name) = &secret.file {
        let mode = secret.mode.unwrap_or(DEFAULT_MODE).0;
        let access = Access { mode, uid: secret.uid, gid: secret.gid };
        file::replace(&format!("/secrets/{name}"), value.as_bytes(), access)?;
    }
    Ok(())
}

fn check(secrets: &[Secret]) -> Result {
    for (index, secret) in secrets.iter().enumerate() {
        let has_access = secret.mode.is_some() || secret.uid.is_some() || secret.gid.is_some();
        let problem = match &secret.file {
            None if secret.env.is_none() => "set `file`, `env` or both",
            None if has_access => "`mode`, `uid` and `gid` need `file`",
            Some(name) if name.split('/').any(|part| matches!(part, "" | "." | "..")) => {
                "`file` must be a relative path inside /secrets"
            }
            _ => continue,
        };
        return Err(format!("config.secrets[{index}]: {problem}").into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(rest: &str) -> Result {
        let json = format!(r#"[{{"path": "a", "key": "b" {rest}}}]"#);
        check(&piton_hook::parse_config::<Vec<Secret>>(&json).unwrap())
    }

    #[test]
    fn a_secret_needs_somewhere_to_go() {
        assert_eq!(checked(""), Err("config.secrets[0]: set `file`, `env` or both".into()));
        assert!(checked(r#", "env": "A", "uid": 1"#).is_err());
        assert_eq!(checked(r#", "env": "A", "file": "tls/key", "mode": "400""#), Ok(()));
    }

    #[test]
    fn a_file_stays_inside_the_secrets_directory() {
        for name in ["", "/local/a", "../local/a", "a/"] {
            assert!(checked(&format!(r#", "file": "{name}""#)).is_err(), "{name}");
        }
    }
}
