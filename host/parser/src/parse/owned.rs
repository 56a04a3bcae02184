//! The blocks of a job file that hooks own.

use std::collections::BTreeSet;

use piton_spec::blocks::{LABELS_KEY, Level, OwnedBlock};
use serde_json::Value;

use super::block::{Block, Owned};
use crate::error::{Result, refuse};
use crate::lang::{Content, Item, loose};

/// A stored job must be read again within the JSON decoder's own limit.
const MAX_DEPTH: usize = 32;

/// Whether Piton itself acts on this name, so that no hook can own it.
pub fn is_reserved(level: Level, name: &str) -> bool {
    let names = match level {
        Level::Job => {
            "constraint datacenters group id meta name namespace priority reschedule task type"
        }
        Level::Group => {
            "constraint count ephemeral_disk meta network reschedule restart shutdown_delay task volume"
        }
        Level::Task => {
            "config constraint csi_plugin driver env kill_signal kill_timeout leader lifecycle logs \
             meta resources restart shutdown_delay template user volume_mount"
        }
        Level::Resources => "cores cpu memory memory_max secrets",
    };
    name == "dynamic" || names.split(' ').any(|reserved| reserved == name)
}

/// Takes the owned blocks out of `parent`. Calls come in the order of [`piton_spec::job::Job::blocks`].
pub fn take(parent: &mut Block, level: Level) -> Result<Vec<OwnedBlock>> {
    let tally = parent.tally;
    let items = match tally.owned() {
        Owned::Only(kinds) => {
            let names = kinds.iter().filter(|kind| kind.level == level).map(|kind| &kind.name);
            names.flat_map(|name| parent.take(name.clone())).collect()
        }
        Owned::All => parent.take_blocks(|name| !is_reserved(level, name)),
    };
    let mut items: Vec<_> = items.into_iter().flat_map(Item::spread).collect();
    // A job must not differ by the order in which hooks were loaded.
    items.sort_by(|one, other| one.name.cmp(&other.name));
    tally.written.borrow_mut().extend(items.clone());
    items.into_iter().map(read).collect()
}

fn read(Item { name, mut labels, at, content }: Item) -> Result<OwnedBlock> {
    if let Content::Body(items) = &content {
        check_repeats(items)?;
    }
    let Value::Object(mut body) = loose::to_value(content) else {
        refuse!(at, "`{name}` must be a block", "write `{name} {{ … }}`");
    };
    match body.remove(LABELS_KEY).map(serde_json::from_value::<Vec<String>>) {
        Some(Ok(more)) => labels.extend(more),
        Some(Err(_)) => refuse!(at, "`{LABELS_KEY}` is not a list of strings", "make it one"),
        None => {}
    }
    let body = Value::Object(body);
    if depth(&body) > MAX_DEPTH {
        refuse!(at, "`{name}` is nested more than {MAX_DEPTH} levels deep", "flatten it");
    }
    Ok(OwnedBlock { name, labels, body })
}

/// A setting and a block of one name would be merged into a list that nobody wrote.
fn check_repeats(items: &[Item]) -> Result<()> {
    let is_setting = |item: &&Item| matches!(item.content, Content::Value(_));
    let settings: BTreeSet<_> = items.iter().filter(is_setting).map(|it| &it.name).collect();
    for Item { name, at, content, .. } in items {
        let Content::Body(inner) = content else { continue };
        if settings.contains(name) {
            refuse!(*at, "`{name}` is both a setting and a block", "keep one of them");
        }
        check_repeats(inner)?;
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    let inner = match value {
        Value::Array(list) => list.iter().map(depth).max(),
        Value::Object(map) => map.values().map(depth).max(),
        _ => return 0,
    };
    1 + inner.unwrap_or(0)
}
