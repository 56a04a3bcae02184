//! Actions on hook resources.

use piton_hook::Result;
use piton_hook::hook_resources::{self, Change, Expectation};

use crate::action::Action;

pub fn full_key(key: &str) -> String {
    if key.contains('/') { key.to_owned() } else { hook_resources::own_key(key) }
}

fn keys_of(action: &Action) -> Vec<String> {
    let keys =
        if action.keys.is_empty() { std::slice::from_ref(&action.key) } else { &action.keys };
    keys.iter().map(|key| full_key(key)).collect()
}

pub fn get(key: &str) -> Result<Option<Vec<u8>>> {
    Ok(hook_resources::read()?.get(&full_key(key))?.map(|entry| entry.value))
}

pub fn put(action: &Action) -> Result {
    let change = |key: String| Change { key: full_key(&key), value: Some(action.repeated_value()) };
    hook_resources::commit(&action.with_copies(&action.key).map(change).collect::<Vec<_>>())
}

pub fn increment(action: &Action) -> Result {
    let keys = keys_of(action);
    (0..action.count.unwrap_or(1)).try_for_each(|_| add_one(&keys))
}

/// Changes all the keys in one compare-and-swap, and tries until it wins.
fn add_one(keys: &[String]) -> Result {
    loop {
        let snapshot = hook_resources::read()?;
        let (mut expected, mut changes) = (Vec::new(), Vec::new());
        for key in keys {
            let version = snapshot.get(key)?.map(|entry| entry.version);
            let count: u64 = snapshot.get_json(key)?.unwrap_or_default();
            expected.push(Expectation { key: key.clone(), version });
            changes.push(Change::json(key, &(count + 1))?);
        }
        if hook_resources::compare_and_swap(&expected, &changes)? {
            return Ok(());
        }
    }
}

/// `writer` tells this call's values from those of a call that runs beside it.
pub fn commit(action: &Action, writer: &str) -> Result {
    let keys = keys_of(action);
    (0..action.count.unwrap_or(1)).try_for_each(|round| {
        let changes = keys.iter().map(|key| Change::json(key, &format!("{writer} {round}")));
        hook_resources::commit(&changes.collect::<Result<Vec<_>>>()?)
    })
}

pub fn check_equal(action: &Action) -> Result {
    let keys = keys_of(action);
    for _ in 0..action.count.unwrap_or(1) {
        let snapshot = hook_resources::read()?;
        let values = keys.iter().map(|key| Ok(snapshot.get(key)?.map(|entry| entry.value)));
        let values = values.collect::<Result<Vec<_>>>()?;
        if values.iter().any(|value| Some(value) != values.first()) {
            return Err("a snapshot shows half a commit".into());
        }
    }
    Ok(())
}
