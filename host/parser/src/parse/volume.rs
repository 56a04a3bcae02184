//! A volume file.

use piton_spec::id::{ExternalId, Namespace};
use piton_spec::secret::Secret;
use piton_spec::volume::{AttachmentMode, Capability, Content, MountOptions, Topology, VolumeSpec};

use super::block::{Block, read_file};
use super::convert::{Bytes, FromValue, Strings};
use crate::error::{FileError, Problem, Result, quoted, refuse};
use crate::lang::{self, loose};
use crate::{Parsed, SourceFile};

/// Reads and checks a volume file in HCL1, JSON or HCL2. `namespace` is for one that names none.
pub fn parse_volume(
    file: &SourceFile,
    namespace: &Namespace,
) -> Result<Parsed<VolumeSpec>, FileError> {
    file.guarded(|file| {
        // Nomad reads these files as HCL1, so that meaning comes first.
        let items = loose::parse(&file.text).or_else(|problem| match lang::parse(&file.text) {
            Ok(_) => lang::constants(&file.text),
            Err(_) => Err(problem),
        });
        let items = items.map_err(|problem| file.error(problem))?;
        if items.iter().any(|item| item.name == "job") {
            return Err(FileError::whole(&file.name, "this is a job file", "use `piton job run`"));
        }
        read_file(file, items, |block| volume(block, namespace))
    })
}

fn volume(block: &mut Block, namespace: &Namespace) -> Result<VolumeSpec> {
    let kind = block.get::<String>("type")?;
    let kind = kind.ok_or_else(|| block.missing("type", "add `type = \"csi\"`"))?;
    if kind != "csi" {
        let fix = "use \"csi\", or add a `host_volume` block to the agent's config";
        let what = format!("a volume of type {}", quoted(&kind));
        return Err(Problem::unsupported(block.place("type"), what, fix));
    }
    block.ignore(&["access_mode", "attachment_mode"], "it counts only in a `capability` block");
    let topologies = block.one("topology_request", |block| {
        Ok((topologies(block, "required")?, topologies(block, "preferred")?))
    })?;
    let (required_topologies, preferred_topologies) = topologies.unwrap_or_default();
    let mut spec = VolumeSpec {
        id: block.require("id")?,
        namespace: optional(block, "namespace")?.unwrap_or_else(|| namespace.clone()),
        name: optional(block, "name")?,
        plugin_id: block.require("plugin_id")?,
        external_id: optional(block, "external_id")?,
        capabilities: block.each("capability", capability)?,
        capacity_min_bytes: optional::<Bytes>(block, "capacity_min")?.unwrap_or_default().0,
        capacity_max_bytes: optional::<Bytes>(block, "capacity_max")?.unwrap_or_default().0,
        content: content(block)?,
        mount_options: mount_options(block)?,
        secrets: block.map("secrets")?,
        parameters: block.map("parameters")?,
        context: block.map("context")?,
        required_topologies,
        preferred_topologies,
    };
    block.finish()?;
    if spec.capabilities.is_empty() {
        let fix = "add `capability { … }` with an access_mode and an attachment_mode";
        return Err(block.missing("capability", fix));
    }
    if spec.capacity_max_bytes != 0 && spec.capacity_max_bytes < spec.capacity_min_bytes {
        refuse!(
            block.place("capacity_max"),
            "`capacity_max` is below `capacity_min`",
            "raise it, and mind that 1GB is less than 1GiB",
        );
    }
    let mounted = spec.capabilities.iter().any(|c| c.attachment_mode == AttachmentMode::FileSystem);
    if !mounted && spec.mount_options != MountOptions::default() {
        let at = block.place("mount_options");
        block.warn(at, "`mount_options` is ignored", "a block device is not mounted");
        spec.mount_options = MountOptions::default();
    }
    Ok(spec)
}

/// Tools that generate volume files write an empty string for what is unset.
fn optional<T: FromValue>(block: &mut Block, name: &'static str) -> Result<Option<T>> {
    let text = block.get::<String>(name)?.filter(|text| !text.is_empty());
    text.map(|text| T::from_value(&text.into()).map_err(|e| e.at(block.place(name), name)))
        .transpose()
}

fn content(block: &mut Block) -> Result<Option<Content>> {
    match (optional(block, "snapshot_id")?, optional::<ExternalId>(block, "clone_id")?) {
        (Some(_), Some(_)) => {
            refuse!(
                block.place("clone_id"),
                "both `snapshot_id` and `clone_id` are set",
                "keep one"
            )
        }
        (snapshot, clone) => Ok(snapshot.map(Content::Snapshot).or(clone.map(Content::Clone))),
    }
}

fn topologies(request: &mut Block, name: &'static str) -> Result<Vec<Topology>> {
    let lists =
        request.each(name, |block| block.each("topology", |block| block.map("segments")))?;
    Ok(lists.concat())
}

pub(super) fn capability(block: &mut Block) -> Result<Capability> {
    Ok(Capability {
        access_mode: block.require("access_mode")?,
        attachment_mode: block.require("attachment_mode")?,
    })
}

pub(super) fn mount_options(parent: &mut Block) -> Result<MountOptions> {
    let options = parent.one("mount_options", |block| {
        let Strings(flags) = block.or_default("mount_flags")?;
        let mount_flags = flags.into_iter().map(Secret::new).collect();
        Ok(MountOptions { fs_type: optional(block, "fs_type")?, mount_flags })
    })?;
    Ok(options.unwrap_or_default())
}
