//! Changes a job file's evaluated items, so that the result is read just as a file would be.

use piton_spec::patch::Operation;
use serde_json::{Map, Value};

use crate::lang::{Content, Item};

/// What kind of block some items stand in, as far as that tells which of them have labels.
#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    Job,
    Group,
    Network,
    Other,
}

impl Parent {
    fn is_labelled(self, name: &str) -> bool {
        matches!(
            (self, name),
            (Self::Job, "group" | "task")
                | (Self::Group, "task" | "volume")
                | (Self::Network, "port")
        )
    }

    fn inner(self, name: &str) -> Self {
        match (self, name) {
            (Self::Job, "group") => Self::Group,
            (Self::Group, "network") => Self::Network,
            _ => Self::Other,
        }
    }

    /// The items for a document's object, in which labels are keys.
    pub fn items(self, object: Map<String, Value>, at: usize) -> Vec<Item> {
        let mut items = Vec::new();
        for (name, value) in object {
            match value {
                Value::Object(by_label) if self.is_labelled(&name) => {
                    let each = by_label.into_iter();
                    items.extend(each.map(|(label, it)| self.item(&name, vec![label], it, at)));
                }
                value => items.push(self.item(&name, Vec::new(), value, at)),
            }
        }
        items
    }

    fn item(self, name: &str, labels: Vec<String>, value: Value, at: usize) -> Item {
        let content = match (self.inner(name), value) {
            (inner @ (Self::Group | Self::Network), Value::Object(object)) => {
                Content::Body(inner.items(object, at))
            }
            (_, value) => Content::Value(value),
        };
        Item { name: name.into(), labels, at, content }
    }
}

/// Gives each task that stands in the job itself the group that documents show it in.
pub fn group_lone_tasks(job: &mut Vec<Item>) {
    let tasks: Vec<_> = job.extract_if(.., |item| item.name == "task").collect();
    job.extend(tasks.into_iter().map(|task| {
        let (labels, at) = (task.labels.clone(), task.at);
        Item { name: "group".into(), labels, at, content: Content::Body(vec![task]) }
    }));
}

pub struct Patch {
    pub operation: Operation,
    pub value: Value,
    /// Where new items count as written.
    pub at: usize,
}

impl Patch {
    /// Says whether anything changed.
    pub fn apply(
        self,
        items: &mut Vec<Item>,
        parent: Parent,
        path: &[String],
    ) -> Result<bool, String> {
        let [name, rest @ ..] = path else { return Err("the path is empty".into()) };
        let (labels, mut rest) = match (parent.is_labelled(name), rest) {
            (true, [label, rest @ ..]) => (vec![label.clone()], rest),
            (true, []) => return Err(format!("the path must go on to the name of one {name}")),
            (false, rest) => (Vec::new(), rest),
        };
        let spread = |item: Item| if item.name == *name { item.spread() } else { vec![item] };
        *items = std::mem::take(items).into_iter().flat_map(spread).collect();
        items.retain(|item| item.name != *name || item.content != Content::Value(Value::Null));
        let is_meant = |item: &Item| item.name == *name && item.labels.starts_with(&labels);
        let mut found: Vec<_> = (0..items.len()).filter(|at| is_meant(&items[*at])).collect();

        // These are merged from all their blocks, and their keys may be numbers.
        let is_map = ["env", "meta"].contains(&name.as_str());
        if let [first, others @ ..] = rest
            && let Ok(index) = first.parse::<usize>()
            && !is_map
        {
            let block = found.get(index).filter(|at| is_block(&items[**at]));
            found = vec![*block.ok_or_else(|| format!("there is no {name} block number {index}"))?];
            rest = others;
        }
        let at = self.at;
        let new = |value| parent.item(name, labels.clone(), value, at);
        let [key, ..] = rest else { return self.change(items, &found, new) };
        if found.len() > 1 && !is_map {
            return Err(format!("there are several {name} blocks; put a number from 0 after it"));
        }
        if found.is_empty() {
            if self.operation == Operation::Remove {
                return Ok(false);
            }
            found.push(items.len());
            items.push(new(Map::new().into()));
        }
        let mut chosen = found[0];
        for index in found {
            if open(&mut items[index], parent)?.iter().any(|inner| inner.name == *key) {
                chosen = index;
            }
        }
        self.apply(open(&mut items[chosen], parent)?, parent.inner(name), rest)
    }

    /// `found` has the places of the items that the path ends at.
    fn change(
        self,
        items: &mut Vec<Item>,
        found: &[usize],
        new: impl Fn(Value) -> Item,
    ) -> Result<bool, String> {
        let first = found.first().copied();
        match (self.operation, self.value) {
            (Operation::Fill, _) if first.is_some() => Ok(false),
            (Operation::Remove, _) => {
                found.iter().rev().for_each(|at| drop(items.remove(*at)));
                Ok(first.is_some())
            }
            (Operation::Set | Operation::Fill, value) => {
                found.iter().rev().for_each(|at| drop(items.remove(*at)));
                items.insert(first.unwrap_or(items.len()), new(value));
                Ok(true)
            }
            (operation, Value::Array(more)) => {
                let (is_change, at_end) = (!more.is_empty(), operation == Operation::Append);
                match first.map(|at| (at, &mut items[at].content)) {
                    None => items.extend(is_change.then(|| new(more.into()))),
                    Some((_, Content::Value(Value::Array(list)))) => {
                        let at = if at_end { list.len() } else { 0 };
                        list.splice(at..at, more);
                    }
                    Some((at, _)) => {
                        let at = if at_end { items.len() } else { at };
                        items.splice(at..at, more.into_iter().map(new));
                    }
                }
                Ok(is_change)
            }
            (operation, _) => Err(format!("the value to {operation} must be a list")),
        }
    }
}

fn is_block(item: &Item) -> bool {
    matches!(item.content, Content::Body(_) | Content::Value(Value::Object(_)))
}

/// The items inside a block, or inside a map that stands for one.
fn open(item: &mut Item, parent: Parent) -> Result<&mut Vec<Item>, String> {
    if let Content::Value(Value::Object(object)) = &mut item.content {
        item.content =
            Content::Body(parent.inner(&item.name).items(std::mem::take(object), item.at));
    }
    match &mut item.content {
        Content::Body(items) => Ok(items),
        Content::Value(_) => Err(format!("`{}` is a value, so the path must end there", item.name)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{JobText, Owned};

    /// The arguments and the variable `A` of a lone task, after one patch to it.
    fn patched(operation: Operation, path: &str, value: Value) -> Result<Value, String> {
        let config = json!({ "command": "c", "args": ["x"] });
        let task = json!({ "driver": "exec", "config": config, "env": { "A": "file" } });
        let job = json!({ "group": { "g": { "task": { "t": task } } } });
        let mut text = JobText::from_json(job.as_object().unwrap().clone());
        let path: Vec<_> = format!("group.g.task{path}").split('.').map(String::from).collect();
        text.patch(operation, &path, value)?;
        let job = text.read(Owned::default()).map_err(|error| error.to_string())?.job;
        let task = &job.groups[0].tasks[0];
        Ok(json!([task.config.args, task.env.get("A")]))
    }

    #[test]
    fn each_operation_changes_its_place_and_no_other() {
        for (operation, path, value, expected) in [
            (Operation::Set, ".t.env.A", json!("new"), json!([["x"], "new"])),
            (Operation::Fill, ".t.env.A", json!("new"), json!([["x"], "file"])),
            (Operation::Remove, ".t.env.A", Value::Null, json!([["x"], null])),
            (Operation::Prepend, ".t.config.args", json!(["y"]), json!([["y", "x"], "file"])),
            (Operation::Append, ".t.config.args", json!(["y"]), json!([["x", "y"], "file"])),
        ] {
            assert_eq!(patched(operation, path, value), Ok(expected), "{operation} {path}");
        }
    }

    #[test]
    fn a_patch_that_cannot_apply_says_why() {
        for (operation, path, words) in [
            (Operation::Set, "", "the name of one task"),
            (Operation::Set, ".t.driver.x", "`driver` is a value"),
            (Operation::Set, ".t.template.0.data", "no template block number 0"),
            (Operation::Append, ".t.config.args", "must be a list"),
            (Operation::Set, ".t.drivr", "drivr"),
        ] {
            let error = patched(operation, path, json!("y")).unwrap_err();
            assert!(error.contains(words), "{path}: {error}");
        }
    }
}
