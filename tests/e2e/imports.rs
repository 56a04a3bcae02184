//! Within a folder, imports run one way. Between crates, the compiler sees to that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::in_checkout;

fn entries(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_stem().unwrap() != "tests").collect()
}

/// A module's code with that of the modules inside it, without comments and tests.
fn code(path: &Path) -> String {
    let own = fs::read_to_string(path).unwrap_or_default();
    let own = own.split("mod tests {").next().unwrap().lines();
    let own = own.filter(|line| !line.trim_start().starts_with("//"));
    own.map(String::from).chain(entries(path).iter().map(|inner| code(inner))).collect()
}

/// Each module of a folder, with the siblings that it names, or whose re-exported items it names.
fn imports(dir: &Path, prefix: &str) -> BTreeMap<String, BTreeSet<String>> {
    let words = |text: &str| -> Vec<String> {
        let paths = text.split([',', '{', '}']);
        let words = paths.map(|path| path.split("::").next().unwrap().trim());
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    };
    let mut modules: BTreeMap<String, PathBuf> = entries(dir)
        .into_iter()
        .map(|it| (it.file_stem().unwrap().display().to_string(), it))
        .collect();
    let root = modules.remove("lib").or(modules.remove("mod")).map(|it| code(&it));
    let mut owners: BTreeMap<_, _> = modules.keys().map(|it| (it.clone(), it.clone())).collect();
    for found in
        Regex::new(r"use (\w+)::([^;]*);").unwrap().captures_iter(&root.unwrap_or_default())
    {
        owners.extend(words(&found[2]).into_iter().map(|item| (item, found[1].into())));
    }
    let used = |(name, path): (&String, &PathBuf)| {
        let start = if path.is_dir() { prefix.into() } else { format!("(?:{prefix}|super::)") };
        let (import, code) = (Regex::new(&format!(r"{start}(\w+|\{{[^;]*)")).unwrap(), code(path));
        let named = import.captures_iter(&code).flat_map(|found| words(&found[1]));
        let siblings = named.filter_map(|word| owners.get(&word).cloned());
        (name.clone(), siblings.filter(|it| it != name && modules.contains_key(it)).collect())
    };
    modules.iter().map(used).collect()
}

/// Returns how many imports it has seen.
fn assert_no_circle(dir: &Path, prefix: &str) -> usize {
    let mut left = imports(dir, prefix);
    let count: usize = left.values().map(BTreeSet::len).sum();
    while let Some(leaf) = left.iter().find(|(_, uses)| uses.is_empty()).map(|it| it.0.clone()) {
        left.remove(&leaf);
        left.values_mut().for_each(|uses| _ = uses.remove(&leaf));
    }
    assert!(left.is_empty(), "some of these import each other, in {dir:?}: {left:?}");
    let inner = |dir: PathBuf| {
        assert_no_circle(&dir, &format!("{prefix}{}::", dir.file_name().unwrap().display()))
    };
    count + entries(dir).into_iter().filter(|it| it.is_dir()).map(inner).sum::<usize>()
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    let crates = entries(&in_checkout("host")).into_iter();
    let seen: usize = crates.map(|dir| assert_no_circle(&dir.join("src"), "crate::")).sum();
    assert!(seen > 500, "only {seen} imports were found");
}
