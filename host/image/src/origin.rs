//! Which images may use a stored layer without supplying it.
//!
//! An image can name any digest. So a layer that came only with tasks' own logins is private to
//! the repositories that it came from, and any other image must first supply it too.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Weak;

use piton_os::{Draft, if_found};

use crate::ImageError;
use crate::cache::{Cache, Slot, names_in};

/// Where an image comes from. The default is an archive.
#[derive(Clone, Default)]
pub struct Origin {
    /// As `REGISTRY/NAME`.
    pub repository: Option<String>,
    /// Whether it takes a login that other jobs lack.
    pub is_private: bool,
}

impl Origin {
    /// Whether the layer is stored, and for this origin to use.
    pub fn has(&self, cache: &Cache, slot: &Slot) -> bool {
        slot.find().is_some_and(|layer| match fs::read_to_string(list_of(cache, layer)) {
            Ok(list) => list.lines().any(|line| Some(line) == self.repository.as_deref()),
            Err(error) => error.kind() == ErrorKind::NotFound,
        })
    }

    /// Records that it has supplied the layer. For a new one, that must come before its publication.
    pub fn note(&self, cache: &Cache, layer: &Path) -> Result<(), ImageError> {
        let path = list_of(cache, layer);
        let write = || match self.repository.as_ref().filter(|_| self.is_private) {
            Some(repository) => {
                let list = if_found(fs::read_to_string(&path))?.unwrap_or_default();
                let list = format!("{list}{repository}\n");
                Draft::within(&cache.tmp, &path)?.with(list.as_bytes())?.finish()
            }
            None => if_found(fs::remove_file(&path)).map(drop),
        };
        write().map_err(ImageError::file("write", &path))
    }
}

/// Removes the lists of layers that are gone.
pub fn collect(cache: &Cache) -> io::Result<()> {
    let is_gone = |layer: &Path| matches!(layer.try_exists(), Ok(false));
    let mut gone = Vec::from_iter(names_in(&cache.private)?.iter().map(|it| cache.layers.join(it)));
    gone.retain(|layer| is_gone(layer));
    if gone.is_empty() {
        return Ok(());
    }
    // Otherwise a crash could bring a layer back without its list.
    piton_os::sync_dir(&cache.layers)?;
    let pins = cache.pins();
    let pinned: Vec<_> = pins.iter().filter_map(Weak::upgrade).collect();
    // A pull writes a list before it publishes the layer.
    let is_awaited = |layer: &PathBuf| {
        pinned
            .iter()
            .flat_map(|pin| &pin.slots)
            .any(|it| [&it.shared, &it.stacked].contains(&layer))
    };
    for layer in gone.iter().filter(|layer| !is_awaited(layer) && is_gone(layer)) {
        if_found(fs::remove_file(list_of(cache, layer)))?;
    }
    Ok(())
}

fn list_of(cache: &Cache, layer: &Path) -> PathBuf {
    cache.private.join(layer.file_name().unwrap_or_default())
}
