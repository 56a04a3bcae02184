//! Functions over lists, sets and maps.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Args, Function, Outcome, texts};
use crate::lang::budget::{fits, size};
use crate::lang::value::{self, Object, set};

pub(super) const ALL: &[Function] = &[
    ("length(collection)", |a| match a.get(0) {
        Value::Object(map) => Ok(map.len().into()),
        Value::String(text) => Ok(text.chars().count().into()),
        _ => Ok(a.list(0)?.len().into()),
    }),
    ("concat(lists...)", |a| Ok(a.lists(0)?.concat().into())),
    ("contains(list, value)", |a| Ok(a.list(0)?.contains(a.get(1)).into())),
    ("index(list, value)", |a| {
        let found = a.list(0)?.iter().position(|item| item == a.get(1));
        Ok(found.ok_or("the list does not hold the value")?.into())
    }),
    ("element(list, index)", |a| {
        let list = a.list(0)?;
        let item = a.count(1)?.checked_rem(list.len()).and_then(|index| list.get(index));
        Ok(item.ok_or("the list is empty")?.clone())
    }),
    ("slice(list, start, end)", |a| {
        Ok(a.list(0)?.get(a.count(1)?..a.count(2)?).ok_or("the range is outside the list")?.into())
    }),
    ("chunklist(list, size)", |a| match a.count(1)? {
        0 => Ok(vec![a.list(0)?].into()),
        size => Ok(a.list(0)?.chunks(size).collect()),
    }),
    ("coalesce(values...)", |a| {
        Ok(a.0.iter().find(|value| !value.is_null()).ok_or("every value is null")?.clone())
    }),
    ("coalescelist(lists...)", |a| {
        Ok(a.lists(0)?.into_iter().find(|l| !l.is_empty()).ok_or("every list is empty")?.into())
    }),
    ("compact(list)", |a| {
        Ok(a.list(0)?.iter().filter(|item| !item.is_null() && *item != "").cloned().collect())
    }),
    ("distinct(list)", |a| {
        let mut seen = BTreeSet::new();
        Ok(a.list(0)?.iter().filter(|item| seen.insert(item.to_string())).cloned().collect())
    }),
    ("flatten(list)", |a| Ok(flatten(a.list(0)?).into())),
    ("reverse(list)", |a| match a.get(0) {
        // In Nomad it reverses text, and in Terraform a list.
        Value::String(text) => Ok(text.chars().rev().collect::<String>().into()),
        _ => Ok(a.list(0)?.iter().rev().cloned().collect()),
    }),
    ("sort(list)", |a| {
        let mut items = texts(a.list(0)?)?;
        items.sort();
        Ok(items.into())
    }),
    ("keys(map)", |a| Ok(a.object(0)?.keys().cloned().collect())),
    ("values(map)", |a| Ok(a.object(0)?.values().cloned().collect())),
    ("lookup(map, key, default?)", |a| {
        let found = a.object(0)?.get(&a.text(1)?).or(a.from(2).first());
        Ok(found.ok_or("the map does not have the key")?.clone())
    }),
    ("merge(maps...)", |a| {
        let mut merged = Object::new();
        for map in a.0.iter().filter(|map| !map.is_null()) {
            merged.extend(value::object(map)?.clone());
        }
        Ok(merged.into())
    }),
    ("zipmap(keys, values)", |a| match (texts(a.list(0)?)?, a.list(1)?) {
        (keys, values) if keys.len() != values.len() => Err("the lists differ in length".into()),
        (keys, values) => Ok(keys.into_iter().zip(values.iter().cloned()).collect()),
    }),
    ("tolist(list)", |a| Ok(a.list(0)?.into())),
    ("tomap(map)", |a| Ok(a.object(0)?.clone().into())),
    ("toset(list)", |a| Ok(set(a.list(0)?.to_vec()))),
    ("setunion(sets...)", |a| Ok(set(a.lists(0)?.concat()))),
    ("setintersection(set, sets...)", |a| {
        let mut common = a.list(0)?.to_vec();
        for other in a.lists(1)? {
            let other: BTreeSet<_> = other.iter().map(Value::to_string).collect();
            common.retain(|item| other.contains(&item.to_string()));
        }
        Ok(set(common))
    }),
    ("setproduct(set, set, sets...)", product),
];

fn flatten(items: &[Value]) -> Vec<Value> {
    let leaves = |item: &Value| item.as_array().map_or_else(|| vec![item.clone()], |l| flatten(l));
    items.iter().flat_map(leaves).collect()
}

fn product(args: &Args) -> Outcome {
    let lists = args.lists(0)?;
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.len()));
    fits(count, lists.iter().filter_map(|list| list.iter().map(size).max()).sum())?;
    // Each row's number, written in the bases that the lists' lengths give, picks its items.
    let row = |mut number: usize| {
        let mut row = Vec::new();
        for list in lists.iter().rev() {
            row.extend(list.get(number % list.len()).cloned());
            number /= list.len();
        }
        row.reverse();
        row
    };
    Ok((0..count).map(row).collect())
}
