//! Checks the fields that several requests share.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytesize::ByteSize;
use piton_csi::volume_capability::AccessType;
use piton_csi::volume_capability::access_mode::Mode;
use piton_csi::{CapacityRange, VolumeCapability};
use piton_os::Context;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::flags::Flags;

const MAX_MODE: u32 = 0o7777;

pub fn missing(field: &str) -> Error {
    Error::Invalid(format!("{field} is missing"))
}

pub fn required(field: &str, value: &str) -> Result<()> {
    if value.is_empty() { Err(missing(field)) } else { Ok(()) }
}

pub fn absolute_path<'a>(field: &str, value: &'a str) -> Result<&'a Path> {
    required(field, value)?;
    // With a slash at the end, the kernel would follow a symlink in the last place.
    let path = Path::new(value).components().as_path();
    if !path.is_absolute() || path.file_name().is_none() || value.contains('\0') {
        return Err(Error::Invalid(format!(
            "{field} {value:?} is not an absolute path to mount on"
        )));
    }
    Ok(path)
}

/// A capability that this plugin can serve.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Whether there may be several targets at once.
    pub shared: bool,
    pub flags: Flags,
}

impl Access {
    pub fn of(capability: Option<&VolumeCapability>) -> Result<Self> {
        let capability = capability.ok_or_else(|| missing("volume_capability"))?;
        let flags = match &capability.access_type {
            Some(AccessType::Mount(mount)) => Flags::parse(&mount.mount_flags)?,
            Some(AccessType::Block(_)) => {
                return Err(Error::Invalid(
                    "block volumes are not supported by this plugin; use attachment_mode = \
                     \"file-system\""
                        .into(),
                ));
            }
            None => return Err(missing("the capability's access type")),
        };
        let (shared, read_only) = match capability.access_mode.unwrap_or_default().mode() {
            Mode::Unknown => return Err(missing("the capability's access mode")),
            Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter => (false, false),
            Mode::SingleNodeReaderOnly => (false, true),
            Mode::MultiNodeReaderOnly => (true, true),
            Mode::MultiNodeSingleWriter
            | Mode::MultiNodeMultiWriter
            | Mode::SingleNodeMultiWriter => (true, false),
        };
        Ok(Self { shared, flags: flags.read_only_if(read_only) })
    }

    /// For a volume that is given a file system. A directory has the one that it is on.
    pub fn check_fs_types(capabilities: &[VolumeCapability]) -> Result<()> {
        for capability in capabilities {
            if let Some(AccessType::Mount(mount)) = &capability.access_type
                && !["", "ext4"].contains(&&*mount.fs_type)
            {
                let why = "a volume with a maximum is ext4; set fs_type to that, or remove it";
                return Err(Error::Invalid(why.into()));
            }
        }
        Ok(())
    }

    pub fn check_all(capabilities: &[VolumeCapability]) -> Result<()> {
        capabilities.iter().try_for_each(|capability| Self::of(Some(capability)).map(drop))
    }
}

/// The parameters of a volume, which all describe its top directory.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
}

impl Ownership {
    pub fn parse(parameters: &BTreeMap<String, String>) -> Result<Self> {
        let mut ownership = Self::default();
        for (key, value) in parameters {
            // To chown, the largest id means "leave it".
            let (field, radix, max, example) = match key.as_str() {
                "mode" => (&mut ownership.mode, 8, MAX_MODE, "an octal mode such as \"0750\""),
                "uid" => (&mut ownership.uid, 10, u32::MAX - 1, "a user's number"),
                "gid" => (&mut ownership.gid, 10, u32::MAX - 1, "a group's number"),
                _ => {
                    return Err(Error::Invalid(format!(
                        "parameter {key:?} is not supported; there are mode, uid and gid"
                    )));
                }
            };
            let number = u32::from_str_radix(value, radix).ok().filter(|number| *number <= max);
            *field = Some(number.ok_or_else(|| {
                Error::Invalid(format!("parameter {key} is {value:?}, but must be {example}"))
            })?);
        }
        Ok(ownership)
    }

    /// Sets what the parameters name, and leaves the rest.
    pub fn apply(&self, dir: &Path) -> Result<()> {
        match std::os::unix::fs::chown(dir, self.uid, self.gid) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                return Err(Error::Invalid(
                    "that uid or gid does not exist in the plugin's user namespace; leave the \
                     parameter out, or run Piton as root"
                        .into(),
                ));
            }
            result => result.context(format_args!("change the owner of {dir:?}"))?,
        }
        self.mode.map_or(Ok(()), |mode| set_mode(dir, mode))
    }
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    let result = std::fs::set_permissions(path, Permissions::from_mode(mode));
    Ok(result.context(format_args!("change the mode of {path:?}"))?)
}

/// The smallest size in `range` that is at least `floor_bytes`.
pub fn size_within(range: Option<CapacityRange>, floor_bytes: i64) -> Result<i64> {
    let CapacityRange { required_bytes, limit_bytes } = range.unwrap_or_default();
    if required_bytes < 0 || limit_bytes < 0 {
        return Err(Error::Invalid("capacity_range holds a negative size".into()));
    }
    let size_bytes = required_bytes.max(floor_bytes);
    if limit_bytes > 0 && size_bytes > limit_bytes {
        let [size, limit] = [size_bytes, limit_bytes].map(|it| ByteSize(it.unsigned_abs()));
        return Err(Error::Capacity(format!(
            "the volume needs {size}, but its limit is {limit}; raise capacity_max"
        )));
    }
    Ok(size_bytes)
}
