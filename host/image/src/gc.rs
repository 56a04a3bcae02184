//! Removes images that have gone unused, and then the layers that no image needs.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::{Duration, SystemTime};

use crate::cache::{Cache, Slot, sync_dir};
use crate::digest::Digest;
use crate::{ImageError, origin};

/// Returns how many layers went.
pub fn collect(
    cache: &Cache,
    in_use: &BTreeSet<String>,
    unused_for: Duration,
) -> Result<usize, ImageError> {
    let is_stale = |used: SystemTime| used.elapsed().unwrap_or_default() >= unused_for;
    // Declared before the lock, so that the slow deletion happens after the lock is released.
    let mut trash = Vec::new();
    let pins = cache.pins();
    let pinned: Vec<_> = pins.iter().filter_map(Weak::upgrade).collect();
    let mut needed: Vec<Slot> = pinned.iter().flat_map(|pin| pin.slots.clone()).collect();

    let mut kept = BTreeSet::new();
    for (path, metadata) in list(&cache.images)? {
        let name = path.file_name().unwrap_or_default().display();
        let Ok(id) = format!("sha256:{name}").parse::<Digest>() else { continue };
        let is_used = in_use.contains(&id.to_string()) || pinned.iter().any(|pin| pin.id == id);
        if is_used {
            cache.touch(id).map_err(ImageError::file("touch", &path))?;
        } else if metadata.modified().is_ok_and(is_stale) {
            fs::remove_file(&path).map_err(ImageError::file("remove", &path))?;
            continue;
        }
        kept.insert(id);
        match cache.read_image(id) {
            Some(file) => needed.extend(cache.slots(&file)),
            None if is_used => {
                return Err(ImageError::Invalid(format!(
                    "no layer was collected, because {} is damaged and a task uses that image; \
                     restart the task",
                    path.display()
                )));
            }
            None => {}
        }
    }
    // A pull in progress records its image at any moment, and its name right after.
    kept.extend(pinned.iter().map(|pin| pin.id));
    for (path, _) in list(&cache.names)? {
        if !cache.read_name(&path).is_some_and(|id| kept.contains(&id)) {
            fs::remove_file(&path).map_err(ImageError::file("remove", &path))?;
        }
    }

    let needed: BTreeSet<_> = needed.iter().flat_map(|it| [&it.shared, &it.stacked]).collect();
    for (path, metadata) in list(&cache.layers)? {
        // The layers of a failed pull stay for a while too, since the task is likely to try again.
        if !needed.contains(&path) && is_stale(stored_at(&metadata)) {
            trash.push(cache.discard(&path)?);
        }
    }
    drop(pins);
    if !trash.is_empty() {
        // Otherwise a crash could bring back the name of a half-deleted layer.
        sync_dir(&cache.layers)?;
    }
    origin::collect(cache).map_err(ImageError::file("tidy", &cache.private))?;
    Ok(trash.len())
}

/// The change time, which the rename into place set.
fn stored_at(metadata: &Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

pub fn list(dir: &Path) -> Result<Vec<(PathBuf, Metadata)>, ImageError> {
    let describe = |entry: fs::DirEntry| Ok((entry.path(), entry.metadata()?));
    fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| entry.and_then(describe)).collect())
        .map_err(ImageError::file("list", dir))
}
