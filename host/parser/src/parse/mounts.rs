//! The blocks that bring volumes to tasks: `volume`, `volume_mount` and `csi_plugin`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use piton_spec::id::{InvalidId, PluginId, VolumeId};
use piton_spec::interpolate::has_reference;
use piton_spec::job::{
    CsiPlugin, CsiRequest, DriverKind, JobKind, Propagation, VolumeMount, VolumeRequest,
};
use piton_spec::keywords;
use piton_spec::volume::{AttachmentMode, Capability, MountOptions};

use super::block::Block;
use super::checked::destination;
use super::convert::Invalid;
use super::ignored::ONE_NODE;
use super::volume::{capability, mount_options};
use crate::error::{Problem, Result, quoted, refuse, suggest};

pub const NO_SELINUX: &str = "files are not relabelled";

keywords! {
    /// A `volume` block's `type`.
    VolumeKind { Csi = "csi", Host = "host" }
}

impl super::convert::Keyword for VolumeKind {}

pub fn requests(
    group: &mut Block,
    kind: JobKind,
    count: u32,
) -> Result<BTreeMap<String, VolumeRequest>> {
    let mut csi_sources = BTreeSet::new();
    let requests = group.labelled("volume", |label: VolumeId, block| {
        let request = request(block, count)?;
        if request.per_alloc && kind.is_system() {
            refuse!(block.place("per_alloc"), "a {kind} job cannot use `per_alloc`", "remove it");
        }
        if request.csi.is_some() && !csi_sources.insert(request.source.clone()) {
            let source = quoted(&request.source);
            refuse!(
                block.place("source"),
                "the group already has a volume with the source {source}",
                "keep one `volume` block, and give it several `volume_mount` blocks",
            );
        }
        Ok((label.to_string(), request))
    })?;
    Ok(requests.into_iter().collect())
}

fn request(block: &mut Block, count: u32) -> Result<VolumeRequest> {
    block.ignore(&["sticky"], ONE_NODE);
    let kind = block.get("type")?.unwrap_or(VolumeKind::Host);
    let mut request = VolumeRequest {
        source: id(block, "source", VolumeId::new)?,
        read_only: block.or_default("read_only")?,
        per_alloc: block.or_default("per_alloc")?,
        csi: None,
    };
    if request.per_alloc && !has_reference(&request.source) {
        VolumeId::new(format!("{}[{}]", request.source, count.saturating_sub(1)))
            .map_err(|e| Invalid::from(e).at(block.place("source"), "source"))?;
    }
    let mount_options = mount_options(block)?;
    let has_options = mount_options != MountOptions::default();
    let options_at = block.place("mount_options");
    if kind == VolumeKind::Host {
        block.ignore(&["access_mode", "attachment_mode"], "it applies only with `type = \"csi\"`");
        if has_options {
            refuse!(options_at, "a host volume takes no `mount_options`", "remove them");
        }
        return Ok(request);
    }

    let Capability { access_mode, attachment_mode } = capability(block)?;
    block.finish()?;
    let at = block.place("access_mode");
    if attachment_mode == AttachmentMode::BlockDevice && has_options {
        refuse!(options_at, "a block device takes no `mount_options`", "remove them");
    }
    if access_mode.is_reader_only() && !request.read_only {
        refuse!(at, "{access_mode} volumes cannot be written to", "add `read_only = true`");
    }
    let shared = count > 1 && !request.per_alloc && !has_reference(&request.source);
    if shared && !access_mode.is_shared(!request.read_only) {
        let what = format!("sharing a {access_mode} volume among {count} allocations");
        return Err(Problem::unsupported(
            at,
            what,
            "set `per_alloc = true`, lower `count`, or use a mode that admits them all",
        ));
    }
    request.csi = Some(CsiRequest { access_mode, attachment_mode, mount_options });
    Ok(request)
}

pub fn volume_mounts(
    task: &mut Block,
    driver: DriverKind,
    volumes: &BTreeMap<String, VolumeRequest>,
) -> Result<Vec<VolumeMount>> {
    let mut taken = BTreeSet::new();
    task.each("volume_mount", |block| {
        if !driver.is_isolated() {
            let what = format!("mounting a volume in a {driver} task");
            return Err(Problem::unsupported(block.at, what, "use the exec or docker driver"));
        }
        block.ignore(&["selinux_label"], NO_SELINUX);
        let volume: String = block.require("volume")?;
        if !volumes.contains_key(&volume) && !block.tally.may_hold("volume", &volume, &[]) {
            let known = volumes.keys().map(String::as_str);
            let fix = suggest(&volume, known, "add a `volume` block of that name to the group");
            let cause = format!("the group has no volume {}", quoted(&volume));
            return Err(Problem::new(block.place("volume"), cause, fix));
        }
        let destination = destination(block.require("destination")?, block, "destination")?;
        if !taken.insert(destination.clone()) {
            let (at, shown) = (block.place("destination"), quoted(&destination));
            refuse!(at, "two volumes are mounted at {shown}", "give each its own destination");
        }
        Ok(VolumeMount {
            volume,
            destination,
            read_only: block.or_default("read_only")?,
            propagation: block.get("propagation_mode")?.unwrap_or(Propagation::Private),
        })
    })
}

pub fn csi_plugin(block: &mut Block) -> Result<CsiPlugin> {
    let mut directory = |name, default: &str| {
        destination(block.get(name)?.unwrap_or_else(|| default.into()), block, name)
    };
    Ok(CsiPlugin {
        mount_dir: directory("mount_dir", "/csi")?,
        stage_publish_base_dir: directory("stage_publish_base_dir", "/local/csi")?,
        id: id(block, "id", PluginId::new)?,
        kind: block.require("type")?,
        health_timeout: (block.get("health_timeout")?)
            .filter(|timeout: &Duration| !timeout.is_zero())
            .unwrap_or(Duration::from_secs(30)),
    })
}

/// An id that may hold runtime references. If it does, it is checked once they are filled in.
fn id<T>(
    block: &mut Block,
    name: &'static str,
    check: fn(String) -> Result<T, InvalidId>,
) -> Result<String> {
    let text: String = block.require(name)?;
    if !has_reference(&text) {
        check(text.clone()).map_err(|e| Invalid::from(e).at(block.place(name), name))?;
    }
    Ok(text)
}
