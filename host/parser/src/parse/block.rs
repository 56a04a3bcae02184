//! Reads a block setting by setting, and refuses whatever nobody asked for.
//!
//! Reading goes on after a problem, so that one run reports them all: a bad value counts as unset,
//! and an inner block that cannot be read is left out.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::convert::{FromValue, Invalid};
use super::tally::Tally;
use crate::error::{
    FileError, MAX_PROBLEMS, Problem, Result, quoted, refuse, suggest, typo_distance,
};
use crate::lang::{Content, Item, loose};
use crate::{Parsed, SourceFile};

/// The items of one block that have not been read yet.
pub struct Block<'w> {
    pub at: usize,
    /// How messages name the block, such as `task "web"`.
    pub what: String,
    labels: Vec<String>,
    items: Vec<Item>,
    /// Each name that was asked for, and where it was found.
    asked: Vec<(Cow<'static, str>, Option<usize>)>,
    /// Set once something in it could not be read. What seems wrong after that may only follow.
    is_damaged: Cell<bool>,
    pub tally: &'w Tally,
}

/// Reads the top level of a file.
pub fn read_file<T>(
    file: &SourceFile,
    items: Vec<Item>,
    read: impl FnOnce(&mut Block) -> Result<T>,
) -> Result<Parsed<T>, FileError> {
    let tally = Tally::default();
    let value = read_items(items, &tally, read);
    let (problems, warnings) = tally.into_remarks(file);
    FileError::check(problems)?;
    Ok(Parsed { value: value.ok_or_else(|| unreadable(file))?, warnings })
}

/// The problems are left in `tally`. There is at least one if this gives nothing.
pub fn read_items<T>(
    items: Vec<Item>,
    tally: &Tally,
    read: impl FnOnce(&mut Block) -> Result<T>,
) -> Option<T> {
    Block::new("the file", 0, Vec::new(), items, tally).read(read)
}

pub fn unreadable(file: &SourceFile) -> FileError {
    FileError::whole(&file.name, "the file could not be read", "please report this as a bug")
}

impl<'w> Block<'w> {
    fn new(what: &str, at: usize, labels: Vec<String>, items: Vec<Item>, tally: &'w Tally) -> Self {
        let is_damaged = items.iter().any(|item| tally.unevaluated.contains(&item.at)).into();
        let (what, asked) = (what.into(), Vec::new());
        Self { at, what, labels, items, asked, is_damaged, tally }
    }

    fn read<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let outcome = read(&mut self).and_then(|value| self.finish().map(|()| value));
        if outcome.is_err() {
            self.tally.leave_out(&self.what);
        }
        outcome.map_err(|problem| self.object(problem)).ok()
    }

    /// Reports what a check across settings has found, unless an earlier problem may be its cause.
    pub fn object(&self, problem: Problem) {
        if !self.is_damaged.get() {
            self.tally.report(problem);
        }
    }

    /// Reports why something could not be read, and goes on without it.
    pub fn or_report<T>(&self, outcome: Result<T>) -> Option<T> {
        self.is_damaged.set(self.is_damaged.get() || outcome.is_err());
        outcome.map_err(|problem| self.tally.report(problem)).ok()
    }

    fn read_inner<T>(&self, inner: Self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let value = inner.read(read);
        self.is_damaged.set(self.is_damaged.get() || value.is_none());
        value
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

    pub fn is_list_of_texts(&self, name: &str) -> bool {
        let mut named = self.items.iter().filter(|item| item.name == name);
        named.any(|item| matches!(&item.content, Content::Value(Value::Array(list)) if list.iter().any(Value::is_string)))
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
        let value = self.take_one(name).and_then(|item| item.map(convert).transpose());
        Ok(self.or_report(value).flatten())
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
        let within = T::try_from(number).ok().filter(|number| range.contains(number));
        let out_of_range = || {
            Problem::new(
                self.place(name),
                format!("`{name}` is out of range"),
                format!("use {min} to {max}"),
            )
        };
        Ok(self.or_report(within.ok_or_else(out_of_range)))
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
        let blocks = self.children(name);
        let blocks = self.or_report(blocks).unwrap_or_default();
        Ok(blocks.into_iter().filter_map(|block| self.read_inner(block, &mut read)).collect())
    }

    pub fn one<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let block = self.children(name).and_then(|all| only_one(name, all, |block| block.at));
        Ok(self.or_report(block).flatten().and_then(|block| self.read_inner(block, read)))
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
            let block = |items| Self::new(name, at, labels.clone(), items, self.tally);
            children.extend(bodies.into_iter().map(block));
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
                    && let Some(value) = block.or_report(convert(item))
                    && map.insert(key.clone(), value).is_some()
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
        self.tally.warn(Problem::new(at, cause, why));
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
                self.tally.report(Problem::unsupported(item.at, format!("`{name}`"), fix));
            }
        }
        Ok(())
    }

    /// Refuses a setting unless it has one of the values that describe what Piton does anyway.
    pub fn only_as(&mut self, name: &'static str, allowed: &[&str], fix: &str) -> Result<()> {
        if let Some(value) = self.get::<String>(name)?
            && !value.is_empty()
            && !allowed.contains(&value.as_str())
        {
            let what = format!("`{name} = {}`", quoted(&value));
            self.tally.report(Problem::unsupported(self.place(name), what, fix));
        }
        Ok(())
    }

    /// Refuses what is left. It runs by itself at the end; call it sooner, before checks across
    /// settings, so that a misspelling is reported in place of its consequence.
    pub fn finish(&mut self) -> Result<()> {
        self.check_all_but(None)
    }

    /// Like [`finish`](Self::finish), when the blocks of one name are still to be read.
    pub fn check_all_but(&mut self, last: Option<&str>) -> Result<()> {
        if !self.labels.is_empty() {
            let what = &self.what;
            refuse!(self.at, "a {what} block takes no name", "write `{what} {{ … }}`");
        }
        let unknown: Vec<_> = self.items.extract_if(.., |item| Some(&*item.name) != last).collect();
        for item in unknown.iter().take(MAX_PROBLEMS) {
            let known = self.asked.iter().map(|(name, _)| &**name).chain(last);
            let levels = self.tally.owned.levels_of(&item.name);
            let fix = match levels.is_empty() {
                true => {
                    suggest(&item.name, known, "remove it, or move it to the block it belongs in")
                }
                false => format!("move it into a {} block", levels.join(" or ")),
            };
            self.or_report::<()>(Err(self.unknown(item, fix)));
            if let Some((meant, _)) =
                self.asked.iter().find(|(name, _)| typo_distance(&item.name, name).is_some())
            {
                self.tally.leave_out(meant);
            }
        }
        Ok(())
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
