//! Tells the kinds of file apart, for commands that are given a whole folder.

use crate::SourceFile;
use crate::lang::{self, Content, loose};

/// What a file appears to be. It may still hold errors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Job,
    Volume,
    Config,
    /// Values for a job file's variables.
    Vars,
    /// What `piton var put` stores.
    Variable,
    Unknown,
}

const CONFIG_SETTINGS: [&str; 3] = ["data_dir", "log_format", "metrics_address"];
const CONFIG_BLOCKS: [&str; 9] =
    ["node", "tasks", "host_volume", "host_network", "cni", "csi", "gc", "images", "hook"];

/// Judges by the names at the top level. A broken file is judged by how its lines start, so that
/// its own parser gets to report the error.
pub fn sniff(file: &SourceFile) -> FileKind {
    file.guarded(|file| Ok(kind(file))).unwrap_or(FileKind::Unknown)
}

/// The names of a job file's variables. A broken file has none.
pub fn declared_variables(file: &SourceFile) -> Vec<String> {
    let names = |body: hcl_edit::structure::Body| {
        let labels = body.get_blocks("variable").flat_map(|block| &block.labels);
        let keys = body.get_blocks("variables").flat_map(|block| block.body.attributes());
        let names = labels.map(|label| label.as_str()).chain(keys.map(|line| line.key.as_str()));
        names.map(String::from).collect()
    };
    let found = file
        .guarded(|file| Ok(lang::parse(&lang::in_parts(file).text).map(names).unwrap_or_default()));
    found.unwrap_or_default()
}

fn kind(file: &SourceFile) -> FileKind {
    let file_name = file.name.rsplit('/').next().unwrap_or_default();
    if file_name.split('.').skip(1).any(|extension| extension == "vars") {
        return FileKind::Vars;
    }
    let is_json = lang::is_json(&file.text);
    let (names, parsed) = match top_level(&file.text) {
        Some(names) => (names, true),
        None => (file.text.lines().filter_map(line_start).collect(), false),
    };
    let has = |wanted: &str| names.iter().any(|(name, _)| name == wanted);
    let has_block = |wanted: &str| names.iter().any(|(name, is_block)| name == wanted && *is_block);
    if has_block("job") || has_block("Job") || (is_json && has("TaskGroups")) {
        FileKind::Job
    } else if (has("path") && has_block("items"))
        || has_block("Items")
        || file_name.contains(".nv.")
    {
        FileKind::Variable
    } else if has_block("capability") || (has("type") && has("plugin_id")) {
        FileKind::Volume
    } else if is_json {
        FileKind::Unknown
    } else if CONFIG_BLOCKS.into_iter().any(has_block) || CONFIG_SETTINGS.into_iter().any(has) {
        FileKind::Config
    } else if parsed && !names.is_empty() && names.iter().all(|(_, is_block)| !is_block) {
        FileKind::Vars
    } else {
        FileKind::Unknown
    }
}

/// Each name, and whether it starts a block.
fn top_level(text: &str) -> Option<Vec<(String, bool)>> {
    if let Ok(body) = lang::parse(text) {
        let attributes = body.attributes().map(|line| (line.key.as_str().into(), false));
        let blocks = body.blocks().map(|block| (block.ident.as_str().into(), true));
        return Some(attributes.chain(blocks).collect());
    }
    let items = loose::parse(text).ok()?.into_iter();
    Some(items.map(|item| (item.name, matches!(item.content, Content::Body(_)))).collect())
}

fn line_start(line: &str) -> Option<(String, bool)> {
    let line = line.trim_start().trim_start_matches('"');
    let (name, rest) = line.split_at(line.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    Some((name.into(), rest.contains('{') && !rest.contains('=')))
}
