//! The names by which a task's `image` means a file on the host.

use std::path::PathBuf;

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Oci,
    Docker,
}

impl Format {
    /// Splits `oci-archive:PATH` or `docker-archive:PATH`.
    pub fn of(image: &str) -> Option<(Self, PathBuf)> {
        match image.split_once(':')? {
            ("oci-archive", path) => Some((Self::Oci, path.into())),
            ("docker-archive", path) => Some((Self::Docker, path.into())),
            _ => None,
        }
    }
}
