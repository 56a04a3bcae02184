//! Downloads a task's `artifact` blocks before its first start.
//!
//! Nothing is unpacked until the whole download has passed its checksum.

mod block;
mod checksum;
mod download;
mod format;
mod unpack;

use std::fs::{self, File};
use std::io::Seek;
use std::time::Duration;

use bytesize::ByteSize;
use piton_hook::hook_resources::{self, Scope};
use piton_hook::{Error, Result, Task, Validation, call, documents, task_env};
use piton_hook_common::block::{expanded, read};
use serde::Deserialize;
use serde_json::Value;

use block::Artifact;
use unpack::Unpacker;

piton_hook::export!(validate = validate, prestart = prestart);

const DOWNLOAD: &str = "/task/.piton-download";
/// With all their redirects, these fit in the requests that one call may make.
const DOWNLOADS_PER_CALL: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    /// Of one download, and of all that it unpacks to.
    #[serde(rename = "max_size", deserialize_with = "size")]
    max_bytes: u64,
    max_files: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_bytes: 10 << 30, max_files: 100_000 }
    }
}

fn size<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let size = String::deserialize(deserializer)?.parse::<ByteSize>();
    size.map(|it| it.0).map_err(|_| serde::de::Error::custom("write a size, such as \"2GiB\""))
}

fn too_large(max_bytes: u64) -> Error {
    format!("it is larger than {}; raise `max_size` in the hook's config", ByteSize(max_bytes))
        .into()
}

fn validate(validation: &Validation) -> Result {
    let Some(block) = validation.block() else { return piton_hook::config::<Config>().map(drop) };
    read(serde_json::from_str(&block.body)?, |it| block::read(it, &str::to_owned))
        .report(validation);
    validation.require_grant("http").and(validation.require_grant("files"))
}

fn prestart(task: &Task) -> Result {
    let config = piton_hook::config()?;
    let mut secrets = task_env::read()?;
    secrets.retain(|variable| variable.secret);
    let expand = |text: &str| {
        let known =
            secrets.iter().filter_map(|it| Some((format!("${{{}}}", it.name), it.value.as_ref()?)));
        known.fold(task.expand(text), |text, (reference, value)| text.replace(&reference, value))
    };
    let mut downloads = 0;
    for (index, mut block) in documents::blocks::<Value>("artifact")?.into_iter().enumerate() {
        let destination = block.body["destination"].take();
        let mut body = expanded(block.body, &expand);
        body["destination"] = destination;
        let number = format!("artifact {}", index + 1);
        let artifact = read(body, |it| block::read(it, &expand))
            .or_fail()
            .map_err(|it| it.context(&number))?;
        let mark = Mark {
            name: format!("{}/fetched{index}", task.name()),
            is_in_memory: artifact.destination.starts_with("/secrets"),
        };
        if mark.is_set()? {
            continue;
        } else if downloads == DOWNLOADS_PER_CALL {
            return Err(Error::retry(format!("{number} is next"), Duration::ZERO));
        }
        downloads += 1;
        fetch(&artifact, &config)
            .map_err(|error| error.context(format_args!("{number} ({})", artifact.name)))?;
        mark.set()?;
        call::event(&format!("fetched {}", artifact.name));
    }
    Ok(())
}

fn fetch(artifact: &Artifact, config: &Config) -> Result {
    if artifact.url.is_empty() || artifact.url.contains("$%7B") {
        return Err("its source names an unknown variable; correct the name".into());
    }
    _ = fs::remove_file(DOWNLOAD);
    let mut file = File::options().read(true).write(true).create_new(true).open(DOWNLOAD)?;
    // It stays open, and no crash or other task finds it.
    fs::remove_file(DOWNLOAD)?;
    download::to_file(artifact, &mut file, config.max_bytes)?;
    file.rewind()?;
    Unpacker::new(artifact, config)?.unpack(file)
}

/// Says that an artifact is in place, for as long as its files last.
struct Mark {
    name: String,
    is_in_memory: bool,
}

impl Mark {
    fn is_set(&self) -> Result<bool> {
        Ok(match self.is_in_memory {
            true => call::memo(&self.name)?.is_some(),
            false => hook_resources::read_at(Scope::Task)?
                .get(&hook_resources::own_key(&self.name))?
                .is_some(),
        })
    }

    fn set(&self) -> Result {
        match self.is_in_memory {
            true => call::set_memo(&self.name, Some(&[])),
            false => hook_resources::commit_at(
                Scope::Task,
                &[],
                &[hook_resources::Change {
                    key: hook_resources::own_key(&self.name),
                    value: Some(Vec::new()),
                }],
            )
            .map(drop),
        }
    }
}
