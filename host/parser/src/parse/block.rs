//! Reads a block setting by setting, and refuses whatever nobody asked for.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use piton_spec::blocks::BlockKind;
use serde_json::Value;

use super::convert::{FromValue, Invalid};
use crate::error::{FileError, Problem, Result, quoted, refuse, suggest, typo_distance};
use crate::lang::{Content, Item, loose};
use crate::{Parsed, SourceFile};

/// A `dynamic` block could otherwise bury the reader in them.
pub const MAX_WARNINGS: usize = 100;

/// The items of one block that have not been read yet.
pub struct Block<'w> {
    pub at: usize,
    /// How messages name the block, such as `task "web"`.
    pub what: String,
    labels: Vec<String>,
    items: Vec<Item>,
    /// Each name that was asked for, and where it was found.
    asked: Vec<(Cow<'static, str>, Option<usize>)>,
    pub tally: &'w Tally,
}

/// Which blocks are kept for hooks. Any other unknown block is an error.
#[derive(Debug, Clone, PartialEq)]
pub enum Owned {
    Only(Vec<BlockKind>),
    /// For a first look at a job, before its hooks are known.
    All,
}

impl Owned {
    fn levels_of(&self, name: &str) -> Vec<String> {
        let Self::Only(kinds) = self else { return Vec::new() };
        let levels = kinds.iter().filter(|kind| kind.name == name).map(|kind| kind.level);
        BTreeSet::from_iter(levels).iter().map(ToString::to_string).collect()
    }
}

impl Default for Owned {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

/// What the blocks of one file add up to.
#[derive(Default)]
pub struct Tally {
    warnings: RefCell<Vec<Problem>>,
    pub patterns: Cell<usize>,
    owned: Owned,
    /// The owned blocks that were found.
    pub written: RefCell<Vec<Item>>,
}

impl Tally {
    pub fn keeping(owned: Owned) -> Self {
        Self { owned, ..Self::default() }
    }

    pub fn owned(&self) -> &Owned {
        &self.owned
    }
}

/// Reads the top level of a file.
pub fn read_file<T>(
    file: &SourceFile,
    items: Vec<Item>,
    read: impl FnOnce(&mut Block) -> Result<T>,
) -> Result<Parsed<T>, FileError> {
    read_items(file, items, &Tally::default(), read).map_err(|problem| file.error(problem))
}

pub fn read_items<T>(
    file: &SourceFile,
    items: Vec<Item>,
    tally: &Tally,
    read: impl FnOnce(&mut Block) -> Result<T>,
) -> Result<Parsed<T>> {
    let (what, labels, asked) = ("the file".into(), Vec::new(), Vec::new());
    let top = Block { at: 0, what, labels, items, asked, tally };
    let value = top.read(read)?;
    let mut warnings = tally.warnings.take();
    warnings.sort_by_key(|warning| warning.at);
    let warnings = warnings.into_iter().map(|warning| file.locate(warning).to_string()).collect();
    Ok(Parsed { value, warnings })
}

impl Block<'_> {
    fn read<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(&mut self)?;
        self.finish()?;
        Ok(value)
    }

    pub fn take(&mut self, name: impl Into<Cow<'static, str>>) -> Vec<Item> {
        let name = name.into();
        let mut taken: Vec<_> = self.items.extract_if(.., |item| item.name == name).collect();
        taken.retain(|item| item.content != Content::Value(Value::Null));
        self.asked.push((name, taken.first().map(|item| item.at)));
        taken
    }

    pub fn take_blocks(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<Item> {
        let is_block = |item: &Item| matches!(item.content, Content::Body(_));
        self.items.extract_if(.., |item| is_block(item) && is_wanted(&item.name)).collect()
    }

    pub fn take_one(&mut self, name: &'static str) -> Result<Option<Item>> {
        only_one(name, self.take(name), |item| item.at)
    }

    fn found_at(&self, name: &str) -> Option<usize> {
        self.asked.iter().find(|(asked, _)| *asked == name)?.1
    }

    /// Whether a setting that has been read was there.
    pub fn had(&self, name: &str) -> bool {
        self.found_at(name).is_some()
    }

    /// Where a setting that has been read was written, or else where the block starts.
    pub fn place(&self, name: &str) -> usize {
        self.found_at(name).unwrap_or(self.at)
    }

    pub fn label<T: FromValue>(&mut self) -> Result<T> {
        let what = self.what.clone();
        let [label] = &std::mem::take(&mut self.labels)[..] else {
            refuse!(self.at, "a {what} block needs one name", "write `{what} \"NAME\" {{ … }}`");
        };
        self.what = format!("{what} {}", quoted(label));
        T::from_value(&label.as_str().into()).map_err(|invalid| invalid.at(self.at, &what))
    }

    pub fn get<T: FromValue>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.take_one(name)?.map(convert).transpose()
    }

    pub fn or_default<T: FromValue + Default>(&mut self, name: &'static str) -> Result<T> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    /// Overwrites a default, if the setting is there.
    pub fn set<T: FromValue>(&mut self, name: &'static str, field: &mut T) -> Result<()> {
        if let Some(value) = self.get(name)? {
            *field = value;
        }
        Ok(())
    }

    pub fn require<T: FromValue>(&mut self, name: &'static str) -> Result<T> {
        self.get(name)?
            .ok_or_else(|| self.missing(name, format!("add `{name} = {}`", T::example())))
    }

    /// A whole number within a range.
    pub fn number<T>(&mut self, name: &'static str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let Some(number) = self.get::<i64>(name)? else { return Ok(None) };
        let (min, max) = (range.start(), range.end());
        match T::try_from(number) {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => refuse!(self.place(name), "`{name}` is out of range", "use {min} to {max}"),
        }
    }

    /// The error for something required. A misspelling of it is the likelier mistake.
    pub fn missing(&self, name: &str, fix: impl Into<String>) -> Problem {
        match self.items.iter().find(|item| typo_distance(&item.name, name).is_some()) {
            Some(item) => self.unknown(item, format!("did you mean {name:?}?")),
            None => Problem::new(self.at, format!("{} has no `{name}`", self.what), fix),
        }
    }

    /// Reads each block of this name. A map, or a list of maps, serves as well.
    pub fn each<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.children(name)?.into_iter().map(|block| block.read(&mut read)).collect()
    }

    pub fn one<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let block = only_one(name, self.children(name)?, |block| block.at)?;
        block.map(|block| block.read(read)).transpose()
    }

    /// Reads each labelled block of this name, in order. No two may share a label.
    pub fn labelled<L: FromValue + Ord + Clone, T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(L, &mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut seen = BTreeSet::new();
        self.each(name, |block| {
            let label: L = block.label()?;
            if !seen.insert(label.clone()) {
                let what = &block.what;
                refuse!(block.at, "{what} is defined twice", "rename or remove one of them");
            }
            read(label, block)
        })
    }

    fn children(&mut self, name: &'static str) -> Result<Vec<Self>> {
        let mut children = Vec::new();
        for Item { labels, at, content, .. } in self.take(name) {
            let as_items = |value| match value {
                Value::Object(map) => Ok(map
                    .into_iter()
                    .map(|(key, value)| Item::attribute(key, at, value))
                    .collect()),
                _ => refuse!(at, "`{name}` must be a block", "write `{name} {{ … }}`"),
            };
            let bodies = match content {
                Content::Body(items) => vec![items],
                Content::Value(Value::Array(list)) => {
                    list.into_iter().map(as_items).collect::<Result<_>>()?
                }
                Content::Value(value) => vec![as_items(value)?],
            };
            children.extend(bodies.into_iter().map(|items| Self {
                at,
                what: name.into(),
                labels: labels.clone(),
                items,
                asked: Vec::new(),
                tally: self.tally,
            }));
        }
        Ok(children)
    }

    /// Free-form keys, from any number of blocks or maps of this name.
    pub fn map<T: FromValue>(&mut self, name: &'static str) -> Result<BTreeMap<String, T>> {
        let mut map = BTreeMap::new();
        self.each(name, |block| {
            for item in std::mem::take(&mut block.items) {
                let (key, at) = (item.name.clone(), item.at);
                if item.content != Content::Value(Value::Null)
                    && map.insert(key.clone(), convert(item)?).is_some()
                {
                    let key = quoted(&key);
                    refuse!(at, "`{name}` sets {key} twice", "remove one of them");
                }
            }
            Ok(())
        })?;
        Ok(map)
    }

    /// The rest of the block as a JSON object.
    pub fn rest(&mut self) -> Value {
        loose::to_value(Content::Body(std::mem::take(&mut self.items)))
    }

    pub fn warn(&self, at: usize, cause: impl Into<String>, why: impl Into<String>) {
        let (warning, mut warnings) =
            (Problem::new(at, cause, why), self.tally.warnings.borrow_mut());
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Warns about each of these, which are valid in Nomad and safe to do without.
    pub fn ignore(&mut self, names: &[&'static str], why: &str) {
        for name in names {
            for item in self.take(*name) {
                self.warn(item.at, format!("`{name}` is ignored"), why);
            }
        }
    }

    /// Refuses each of these, which are valid in Nomad and would change what the task gets.
    pub fn unsupported(&mut self, names: &[&'static str], fix: &str) -> Result<()> {
        for name in names {
            let is_off = |item: &Item| item.content == Content::Value(false.into());
            if let Some(item) = self.take(*name).iter().find(|item| !is_off(item)) {
                return Err(Problem::unsupported(item.at, format!("`{name}`"), fix));
            }
        }
        Ok(())
    }

    /// Refuses a setting unless it has one of the values that describe what Piton does anyway.
    pub fn only_as(&mut self, name: &'static str, allowed: &[&str], fix: &str) -> Result<()> {
        match self.get::<String>(name)? {
            Some(value) if !value.is_empty() && !allowed.contains(&value.as_str()) => {
                let what = format!("`{name} = {}`", quoted(&value));
                Err(Problem::unsupported(self.place(name), what, fix))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what is left. It runs by itself at the end; call it sooner, before checks across
    /// settings, so that a misspelling is reported in place of its consequence.
    pub fn finish(&self) -> Result<()> {
        self.check_all_but(None)
    }

    /// Like [`finish`](Self::finish), when the blocks of one name are still to be read.
    pub fn check_all_but(&self, last: Option<&str>) -> Result<()> {
        if !self.labels.is_empty() {
            let what = &self.what;
            refuse!(self.at, "a {what} block takes no name", "write `{what} {{ … }}`");
        }
        self.items.iter().find(|item| Some(&*item.name) != last).map_or(Ok(()), |item| {
            let known = self.asked.iter().map(|(name, _)| &**name).chain(last);
            let levels = self.tally.owned().levels_of(&item.name);
            let fix = match levels.is_empty() {
                true => {
                    suggest(&item.name, known, "remove it, or move it to the block it belongs in")
                }
                false => format!("move it into a {} block", levels.join(" or ")),
            };
            Err(self.unknown(item, fix))
        })
    }

    fn unknown(&self, item: &Item, fix: String) -> Problem {
        let kind = if matches!(item.content, Content::Body(_)) { "block" } else { "setting" };
        Problem::new(
            item.at,
            format!("unknown {kind} {} in {}", quoted(&item.name), self.what),
            fix,
        )
    }
}

fn only_one<T>(name: &str, all: Vec<T>, at: impl Fn(&T) -> usize) -> Result<Option<T>> {
    let mut all = all.into_iter();
    match (all.next(), all.next()) {
        (_, Some(second)) => refuse!(at(&second), "`{name}` is given twice", "merge them into one"),
        (first, None) => Ok(first),
    }
}

fn convert<T: FromValue>(item: Item) -> Result<T> {
    match &item.content {
        Content::Value(value) => T::from_value(value),
        Content::Body(_) => Err(Invalid::new("it is a block", "give it a value with `=`")),
    }
    .map_err(|invalid| invalid.at(item.at, &item.name))
}
