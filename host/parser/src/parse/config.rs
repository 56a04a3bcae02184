//! The agent's config file.

use std::ops::RangeInclusive;
use std::path::Path;

use piton_spec::config::{CniConfig, Config, HostVolume, ImageConfig, NodeConfig, TaskPolicy};
use piton_spec::hook::GrantSyntax;
use piton_spec::id::VolumeId;
use piton_spec::interfaces::HostNetwork;

use super::block::{Block, read_file};
use super::checked::{path, period, resolve, size};
use super::convert::Strings;
use super::{cluster, hook};
use crate::error::{FileError, Result, refuse};
use crate::{Parsed, SourceFile, lang};

const MAX_ATTACH_CONCURRENCY: usize = 1024;
const MAX_FINISHED: usize = 1_000_000;
const MAX_EVENTS: usize = 1_000_000;

/// Reads and checks a config file. Relative paths in it start from its directory.
pub fn read_config(path: &Path, grants: &[GrantSyntax]) -> Result<Parsed<Config>, FileError> {
    let file = SourceFile::read(path)?;
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut parsed = parse_config(&file, path.parent().unwrap_or(&path), grants)?;
    parsed.value.file = Some(path);
    Ok(parsed)
}

/// Checks the agent's config, whose hooks may have `grants`. Relative paths start from `base_dir`.
pub fn parse_config(
    file: &SourceFile,
    base_dir: &Path,
    grants: &[GrantSyntax],
) -> Result<Parsed<Config>, FileError> {
    file.guarded(|file| {
        let items = lang::constants(&file.text).map_err(|problem| file.error(problem))?;
        read_file(file, items, |block| config(block, base_dir, grants))
    })
}

fn config(block: &mut Block, base_dir: &Path, grants: &[GrantSyntax]) -> Result<Config> {
    let mut config = Config {
        data_dir: path(block, "data_dir", base_dir)?,
        log_level: block.get("log_level")?,
        log_format: block.get("log_format")?,
        metrics_address: block.get("metrics_address")?,
        hooks: block.labelled("hook", |name, block| hook::read(name, block, base_dir, grants))?,
        cluster: block.one("cluster", |block| cluster::read(block, base_dir))?,
        ..Config::default()
    };
    // In a cluster, whoever may submit a job is not thereby this machine's operator.
    config.tasks.allow_raw_exec = config.cluster.is_none();
    let Config { node: node_config, tasks, csi, gc, images: image_config, .. } = &mut config;
    block.one("node", |block| node(block, node_config))?;
    block.one("tasks", |block| task_policy(block, tasks))?;
    block.one("csi", |block| {
        csi.call_timeout = period(block, "call_timeout")?.unwrap_or(csi.call_timeout);
        let concurrency = block.number("attach_concurrency", 1..=MAX_ATTACH_CONCURRENCY)?;
        csi.attach_concurrency = concurrency.unwrap_or(csi.attach_concurrency);
        Ok(())
    })?;
    block.one("gc", |block| {
        gc.interval = period(block, "interval")?.unwrap_or(gc.interval);
        gc.max_finished =
            block.number("max_finished", 0..=MAX_FINISHED)?.unwrap_or(gc.max_finished);
        gc.max_events = block.number("max_events", 1..=MAX_EVENTS)?.unwrap_or(gc.max_events);
        block.set("keep_for", &mut gc.keep_for)
    })?;
    block.one("images", |block| images(block, image_config, base_dir))?;
    block.one("cni", |block| cni(block, &mut config.cni, base_dir))?;
    config
        .host_networks
        .extend(block.labelled("host_network", |name, block| Ok((name, host_network(block)?)))?);
    config.host_volumes.extend(block.labelled("host_volume", |name: VolumeId, block| {
        let path = path(block, "path", base_dir)?;
        let path = path.ok_or_else(|| block.missing("path", "add `path = \"/…\"`"))?;
        Ok((name.to_string(), HostVolume { path, read_only: block.or_default("read_only")? }))
    })?);
    Ok(config)
}

fn node(block: &mut Block, node: &mut NodeConfig) -> Result<()> {
    node.name = block.get("name")?;
    node.datacenter = block.get("datacenter")?;
    block.set("region", &mut node.region)?;
    block.set("class", &mut node.class)?;
    block.set("pool", &mut node.pool)?;
    node.meta = block.map("meta")?;
    node.address = block.get("address")?;
    if let Some(text) = block.get::<String>("dynamic_ports")? {
        let Some(ports) = port_range(&text) else {
            let at = block.place("dynamic_ports");
            refuse!(
                at,
                "`dynamic_ports` is not a range of ports",
                "write it as in \"20000-32000\""
            );
        };
        node.dynamic_ports = ports;
    }
    Ok(())
}

fn cni(block: &mut Block, cni: &mut CniConfig, base_dir: &Path) -> Result<()> {
    if let Some(Strings(texts)) = block.get("path")? {
        let dirs = texts.iter().flat_map(|text| text.split(':'));
        cni.path = dirs.map(|dir| resolve(dir, base_dir, block, "path")).collect::<Result<_>>()?;
    }
    if let Some(dir) = path(block, "config_dir", base_dir)? {
        cni.config_dir = dir;
    }
    Ok(())
}

fn host_network(block: &mut Block) -> Result<HostNetwork> {
    let network = HostNetwork { interface: block.get("interface")?, cidr: block.get("cidr")? };
    block.finish()?;
    if network.interface.is_none() && network.cidr.is_none() {
        return Err(block.missing("cidr", "add `cidr = \"10.0.0.0/8\"`, or `interface = \"NAME\"`"));
    }
    Ok(network)
}

fn task_policy(block: &mut Block, tasks: &mut TaskPolicy) -> Result<()> {
    block.set("allow_raw_exec", &mut tasks.allow_raw_exec)?;
    block.set("allow_privileged", &mut tasks.allow_privileged)?;
    block.set("allow_host_binds", &mut tasks.allow_host_binds)?;
    tasks.max_kill_timeout = block.get("max_kill_timeout")?;
    Strings(tasks.pass_env) = block.or_default("pass_env")?;
    let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '*', ',', ' ', '\0']);
    if !tasks.pass_env.iter().all(is_name) {
        refuse!(
            block.place("pass_env"),
            "an entry of `pass_env` is not one variable's name",
            "list whole names, as in [\"PATH\", \"HTTPS_PROXY\"]",
        );
    }
    Ok(())
}

fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-')?;
    let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (!range.is_empty() && !range.contains(&0)).then_some(range)
}

fn images(block: &mut Block, images: &mut ImageConfig, base_dir: &Path) -> Result<()> {
    Strings(images.insecure_registries) = block.or_default("insecure_registries")?;
    if images.insecure_registries.iter().any(|registry| registry.contains('/')) {
        let at = block.place("insecure_registries");
        refuse!(at, "a registry here has a scheme or a path", "write \"HOST\" or \"HOST:PORT\"");
    }
    images.docker_config = path(block, "docker_config", base_dir)?;
    images.max_layer_bytes = size(block, "max_layer_bytes")?.unwrap_or(images.max_layer_bytes);
    Ok(())
}
