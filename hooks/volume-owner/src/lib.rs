//! Sets the owner and mode of a task's writable volumes, before the task starts.

use std::path::Path;

use piton_hook::ownership::{self, Permissions};
use piton_hook::{Result, Task};
use piton_hook_common::settings::Mode;
use serde::Deserialize;

piton_hook::export!(validate = |_| piton_hook::config::<Config>().map(drop), prestart = prestart);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<Mode>,
    recursive: Option<bool>,
    volumes: Option<Vec<String>>,
}

/// What to set. `None` leaves a part as it is.
#[derive(Debug, Default, PartialEq)]
struct Wanted {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

fn prestart(task: &Task) -> Result {
    let config: Config = piton_hook::config()?;
    let mut labels = writable_volumes(task);
    labels.retain(|label| config.volumes.as_ref().is_none_or(|chosen| chosen.contains(label)));
    if labels.is_empty() {
        return Ok(());
    }
    let mut user = task.spec().user().map(|user| task.expand(&user));
    let has_name = |user: &String| user.split(':').any(|id| id.parse::<u32>().is_err());
    if config.uid.is_none() && user.as_ref().is_some_and(has_name) {
        user = Some(ownership::task_user().map(|(uid, gid)| format!("{uid}:{gid}"))?);
    }
    let wanted = Wanted::new(&config, user.as_deref())?;
    for label in labels {
        apply(&format!("/volumes/{label}"), &wanted, config.recursive.unwrap_or(true))
            .map_err(|error| error.context(format_args!("volume {label:?}")))?;
    }
    Ok(())
}

fn writable_volumes(task: &Task) -> Vec<String> {
    let mounts = task.spec().volume_mounts();
    let requests = task.allocation().group().volumes();
    requests
        .iter()
        .filter(|request| !request.read_only() && !request.block_device())
        .map(|request| request.label())
        .filter(|label| mounts.iter().any(|mount| !mount.read_only() && mount.volume() == *label))
        .collect()
}

fn apply(root: &str, wanted: &Wanted, recursive: bool) -> Result {
    // Without a grant WASI shows no volume, and a refused `get` would advise "read", not "write".
    let now = Path::new(root).exists().then(|| ownership::get(root)).transpose()?;
    // The agent changes the root last, so a root that matches means a walk that finished.
    if !now.is_some_and(|now| wanted.owns(&now)) {
        ownership::set_owner(root, wanted.uid, wanted.gid, recursive)?;
    }
    match wanted.mode {
        Some(mode) if now.is_none_or(|now| now.mode != mode) => ownership::set_mode(root, mode),
        _ => Ok(()),
    }
}

impl Wanted {
    fn new(config: &Config, user: Option<&str>) -> Result<Self> {
        let mut ids = user.unwrap_or_default().splitn(2, ':').map(|id| id.parse().ok());
        let wanted = Self {
            uid: config.uid.or(ids.next().flatten()),
            gid: config.gid.or(ids.next().flatten()),
            mode: config.mode.map(|mode| mode.0),
        };
        if wanted == Self::default() {
            return Err("set uid, gid or mode in the hook's config, or give the task a user".into());
        }
        Ok(wanted)
    }

    fn owns(&self, now: &Permissions) -> bool {
        self.uid.is_none_or(|uid| uid == now.uid) && self.gid.is_none_or(|gid| gid == now.gid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(config: &str, user: Option<&str>) -> Result<Wanted> {
        Wanted::new(&piton_hook::parse_config(config)?, user)
    }

    #[test]
    fn the_config_wins_over_a_numeric_user() {
        let ids = |config, user| wanted(config, user).map(|wanted| (wanted.uid, wanted.gid));
        assert_eq!(ids(r#"{"uid": 999}"#, None), Ok((Some(999), None)));
        assert_eq!(ids(r#"{"uid": 999}"#, Some("1:2")), Ok((Some(999), Some(2))));
        assert_eq!(ids("{}", Some("70:staff")), Ok((Some(70), None)));
    }

    #[test]
    fn having_nothing_to_set_is_an_error() {
        assert!(wanted("{}", None).is_err());
        assert_eq!(wanted(r#"{"mode": "770"}"#, None).unwrap().mode, Some(0o770));
    }

    #[test]
    fn only_the_ids_that_are_set_must_match() {
        let root = Permissions { uid: 999, gid: 0, mode: 0o755 };
        assert!(wanted(r#"{"uid": 999}"#, None).unwrap().owns(&root));
        assert!(!wanted(r#"{"uid": 999, "gid": 999}"#, None).unwrap().owns(&root));
    }
}
