//! The blocks of a job file that hooks own.

use std::collections::BTreeSet;

use piton_spec::blocks::{LABELS_KEY, Level, OwnedBlock, is_parsers};
use serde_json::Value;

use super::block::Block;
use super::tally::Owned;
use crate::error::{Result, refuse};
use crate::lang::{Content, Item, loose};

/// A stored job must be read again within the JSON decoder's own limit.
const MAX_DEPTH: usize = 32;

/// Whether the parser reads this name itself.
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
        Level::Resources => "cores cpu memory memory_max network secrets",
    };
    name == "dynamic" || names.split(' ').any(|reserved| reserved == name)
}

/// Takes the owned blocks out of `parent`.
pub fn take(parent: &mut Block, level: Level) -> Result<Vec<OwnedBlock>> {
    let tally = parent.tally;
    let items = match &tally.owned {
        Owned::Only(kinds) => {
            let names = kinds
                .iter()
                .filter(|kind| kind.level == level && !is_parsers(level, &kind.name))
                .map(|kind| &kind.name);
            names.flat_map(|name| parent.take(name.clone())).collect()
        }
        Owned::All => parent.take_blocks(|name| !is_reserved(level, name)),
    };
    let mut items: Vec<_> = items.into_iter().flat_map(Item::spread).collect();
    // A job must not differ by the order in which hooks were loaded.
    items.sort_by(|one, other| one.name.cmp(&other.name));
    items.retain(|item| !item.holds_any(&tally.unevaluated));
    Ok(items.into_iter().filter_map(|item| parent.or_report(read(item))).collect())
}

fn read(Item { name, mut labels, at, content }: Item) -> Result<OwnedBlock> {
    if let Content::Body(items) = &content {
        check_repeats(items)?;
    }
    let Value::Object(mut body) = loose::to_value(content) else {
        refuse!(at, "`{name}` must be a block", "write `{name} {{ … }}`");
    };
    body.retain(|_, value| !value.is_null());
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
