//! A `hook` block of the agent's config.

use std::collections::BTreeMap;
use std::path::Path;

use piton_spec::hook::{
    Access, GrantForm, GrantSyntax, Grants, HookSpec, SecretSource, Select, Source,
};
use piton_spec::id::HookName;
use serde_json::json;

use super::block::Block;
use super::checked::{path, period, resolve, size};
use super::convert::Strings;
use crate::error::{Result, quoted, refuse};

pub fn read(
    name: HookName,
    block: &mut Block,
    base_dir: &Path,
    syntax: &[GrantSyntax],
) -> Result<HookSpec> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if !name.starts_with(plain) || !name.chars().all(|c| plain(c) || "_-".contains(c)) {
        let name = quoted(&name);
        refuse!(
            block.at,
            "{name} is not a valid hook name",
            "use a-z, 0-9, `_` and `-`, and start with a letter or a digit",
        );
    }
    let mut hook = HookSpec::named(name);
    block.set("enabled", &mut hook.enabled)?;
    hook.source = source(block, base_dir)?;
    hook.order = block.number("order", i32::MIN..=i32::MAX)?;
    hook.on_failure = block.get("on_failure")?;
    hook.timeout = period(block, "timeout")?;
    hook.cleanup_wait = block.get("cleanup_wait")?;
    hook.memory_bytes = size(block, "memory")?;
    hook.background = block.get("background")?;
    hook.select = block.one("select", select)?.unwrap_or_default();
    hook.grants = block.one("grant", |block| grants(block, base_dir, syntax))?;
    hook.added_grants =
        block.one("add_grant", |block| grants(block, base_dir, syntax))?.unwrap_or_default();
    hook.config = block.one("config", |block| Ok(block.rest()))?.unwrap_or(hook.config);
    hook.secrets
        .extend(block.labelled("secret", |name, block| Ok((name, secret(block, base_dir)?)))?);
    Ok(hook)
}

fn source(block: &mut Block, base_dir: &Path) -> Result<Option<Source>> {
    let Some(text) = block.get::<String>("source")? else { return Ok(None) };
    let at = block.place("source");
    Ok(Some(if let Some(name) = text.strip_prefix("builtin:") {
        Source::Builtin(name.into())
    } else if let Some(reference) = text.strip_prefix("oci://") {
        let digest = reference.split_once("@sha256:").map_or("", |(_, digest)| digest);
        if digest.len() != 64 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            refuse!(
                at,
                "a hook from a registry must be pinned by its digest",
                "end the source with `@sha256:` and the 64 digits that `piton hook push` prints",
            );
        }
        Source::Oci(reference.into())
    } else if text.contains("://") {
        refuse!(at, "this kind of source is not known", "use a path, `builtin:NAME` or `oci://…`");
    } else {
        Source::File(resolve(&text, base_dir, block, "source")?)
    }))
}

fn strings(block: &mut Block, name: &'static str) -> Result<Vec<String>> {
    block.or_default(name).map(|Strings(strings)| strings)
}

fn select(block: &mut Block) -> Result<Select> {
    Ok(Select {
        namespace: strings(block, "namespace")?,
        job: strings(block, "job")?,
        group: strings(block, "group")?,
        task: strings(block, "task")?,
        driver: strings(block, "driver")?,
        volume: strings(block, "volume")?,
        plugin: strings(block, "plugin")?,
        meta: block.map("meta")?,
    })
}

pub fn grants(block: &mut Block, base_dir: &Path, syntax: &[GrantSyntax]) -> Result<Grants> {
    let mut settings = BTreeMap::new();
    for &GrantSyntax { name, form } in syntax {
        let value = match form {
            GrantForm::Flag => json!(block.get::<bool>(name)?),
            GrantForm::Access => json!(block.get::<Access>(name)?),
            GrantForm::Paths => {
                let texts = strings(block, name)?;
                let paths = texts.iter().map(|text| resolve(text, base_dir, block, name));
                let paths = paths.map(|path| Ok(path?.to_string_lossy().into_owned()));
                json!(paths.collect::<Result<Vec<_>>>()?)
            }
            GrantForm::Commands => {
                let commands: BTreeMap<_, Vec<String>> = block.map(name)?;
                if !commands
                    .values()
                    .all(|it| it.first().is_some_and(|it| it.starts_with('/') && !it.contains('{')))
                {
                    refuse!(
                        block.place(name),
                        "a command of `{name}` does not start with a program's whole path",
                        "write it as in `check = [\"/sbin/e2fsck\", \"-n\", \"{{device}}\"]`",
                    );
                }
                json!(commands)
            }
            GrantForm::Names { check, .. } => {
                let names = strings(block, name)?;
                if let Err((what, fix)) = names.iter().try_for_each(|entry| check(entry)) {
                    refuse!(block.place(name), "an entry of `{name}` {what}", "{fix}");
                }
                json!(names)
            }
        };
        settings.insert(name.to_owned(), value);
    }
    Ok(settings.into())
}

fn secret(block: &mut Block, base_dir: &Path) -> Result<SecretSource> {
    let sources = (path(block, "file", base_dir)?, block.get("env")?);
    block.finish()?;
    match sources {
        (Some(file), None) => Ok(SecretSource::File(file)),
        (None, Some(variable)) => Ok(SecretSource::Env(variable)),
        _ => refuse!(block.at, "a secret needs either `file` or `env`", "set exactly one of them"),
    }
}
