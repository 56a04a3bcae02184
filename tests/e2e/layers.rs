//! Imports run one way, as the table in `docs/architecture.md` says.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::in_checkout;

/// The modules in the first column of the table, from top to bottom.
fn layers() -> Vec<String> {
    let page = fs::read_to_string(in_checkout("docs/architecture.md")).unwrap();
    let table = page.split_once("| Module | Job |\n").unwrap().1.split_once("\n\n").unwrap().0;
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.into())),
    }
}

#[test]
fn a_module_imports_only_those_that_come_after_it() {
    let (layers, root) = (layers(), in_checkout("host/src"));
    let rank = |name: &str| layers.iter().position(|layer| layer == name);
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    for file in sources(&root) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let own = match top.trim_end_matches(".rs") {
            "lib" | "main" => continue,
            module => rank(module).unwrap_or_else(|| panic!("the table lacks {module}")),
        };
        for found in import.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let paths = found[1].split([',', '{', '}']);
            for name in paths.filter_map(|path| path.split("::").next()).map(str::trim) {
                // Whatever else the crate's root has is the library's API.
                let used = rank(name).or(rank("api")).unwrap();
                assert!(name.is_empty() || used >= own, "{file:?} uses {name}, which is above it");
            }
        }
    }
}
