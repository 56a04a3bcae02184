//! The mount flags that a request may have.

use rustix::mount::MountAttrFlags as Attr;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const KNOWN_FLAGS: [(&str, Attr); 8] = [
    ("ro", Attr::MOUNT_ATTR_RDONLY),
    ("nosuid", Attr::MOUNT_ATTR_NOSUID),
    ("nodev", Attr::MOUNT_ATTR_NODEV),
    ("noexec", Attr::MOUNT_ATTR_NOEXEC),
    ("noatime", Attr::MOUNT_ATTR_NOATIME),
    ("nodiratime", Attr::MOUNT_ATTR_NODIRATIME),
    ("rw", Attr::empty()),
    ("defaults", Attr::empty()),
];

/// Restrictions that a mount gets on top of those of the file system that it comes from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Flags(pub u32);

impl Flags {
    pub fn parse(flags: &[String]) -> Result<Self> {
        let mut bits = 0;
        for (position, flag) in (1..).zip(flags.iter().flat_map(|flags| flags.split(','))) {
            let Some((_, known)) = KNOWN_FLAGS.iter().find(|(name, _)| *name == flag) else {
                // A flag can hold a password, so only its position is told.
                let known = KNOWN_FLAGS.map(|(name, _)| name).join(", ");
                return Err(Error::Invalid(format!(
                    "mount flag number {position} is not supported; there are {known}"
                )));
            };
            bits |= known.bits();
        }
        Ok(Self(bits))
    }

    pub fn is_read_only(self) -> bool {
        self.0 & Attr::MOUNT_ATTR_RDONLY.bits() != 0
    }

    pub fn read_only_if(self, read_only: bool) -> Self {
        if read_only { Self(self.0 | Attr::MOUNT_ATTR_RDONLY.bits()) } else { self }
    }
}
