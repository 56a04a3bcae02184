//! The image directory. Whatever has a name outside `tmp` is whole and durable.
//!
//! | Path | Holds |
//! |---|---|
//! | `layers/<diff id>` | an unpacked layer |
//! | `layers/<chain id>.stacked` | one that took something from the layers below it |
//! | `private/<layer's name>` | the repositories that it is private to, one on each line |
//! | `images/<id>` | an image's config, whose modification time is the image's last use |
//! | `names/<hash>` | the id that a reference last led to |
//! | `hooks/<digest>` | manifests and components of hooks |
//! | `tmp` | work in progress |
//!
//! Tasks keep their layers mounted across an upgrade, so these names and their meaning never
//! change. Anything new goes in a new folder, which collection does not look into.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard};
use piton_os::{Draft, remove_tree};
use piton_spec::job::TaskConfig;

use crate::digest::Digest;
use crate::manifest::ImageFile;
use crate::overlay::Overlay;
use crate::process::Defaults;
use crate::{ImageError, ImageProcess};

pub struct Cache {
    pub layers: PathBuf,
    pub private: PathBuf,
    pub images: PathBuf,
    pub names: PathBuf,
    pub hooks: PathBuf,
    pub tmp: PathBuf,
    pub overlay: Overlay,
    pins: Mutex<Vec<Weak<Pin>>>,
}

/// Keeps an image and its layers from collection, whether or not they have arrived yet.
#[derive(Debug)]
pub struct Pin {
    pub id: Digest,
    pub slots: Vec<Slot>,
}

/// The two places where a layer may be.
#[derive(Debug, Clone)]
pub struct Slot {
    pub diff_id: Digest,
    pub shared: PathBuf,
    pub stacked: PathBuf,
}

/// A directory in `tmp` that is removed when dropped.
pub struct Scratch(pub PathBuf);

impl Cache {
    /// Clears what a killed process left.
    pub fn open(dir: &Path) -> Result<Self, ImageError> {
        let dir = std::path::absolute(dir).map_err(ImageError::file("find", dir))?;
        let cache = Self {
            layers: dir.join("layers"),
            private: dir.join("private"),
            images: dir.join("images"),
            names: dir.join("names"),
            hooks: dir.join("hooks"),
            tmp: dir.join("tmp"),
            overlay: Overlay::detect(),
            pins: Mutex::default(),
        };
        remove_tree(&cache.tmp).map_err(ImageError::file("clear", &cache.tmp))?;
        for path in [&cache.layers, &cache.images, &cache.names, &cache.hooks, &cache.tmp] {
            // Private, because layers hold set-user-id programs.
            let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
            created.map_err(ImageError::file("create", path))?;
        }
        cache.make_private_dir().map_err(ImageError::file("create", &cache.private))?;
        sync_dir(&dir)?;
        Ok(cache)
    }

    /// Whose the layers of an earlier release are is not known, so each starts as nobody's.
    fn make_private_dir(&self) -> io::Result<()> {
        if self.private.try_exists()? {
            return Ok(());
        }
        let draft = self.tmp.join("private");
        DirBuilder::new().mode(0o700).create(&draft)?;
        for layer in names_in(&self.layers)? {
            File::create(draft.join(layer))?;
        }
        piton_os::sync_dir(&draft)?;
        fs::rename(draft, &self.private)
    }

    pub fn slots(&self, file: &ImageFile) -> Vec<Slot> {
        let mut chain = Digest::of("");
        let slot = |&diff_id: &Digest| {
            chain = Digest::of(format!("{chain} {diff_id}"));
            let stacked = self.layers.join(format!("{}.stacked", chain.hex()));
            Slot { diff_id, shared: self.layers.join(diff_id.hex()), stacked }
        };
        file.rootfs.diff_ids.iter().map(slot).collect()
    }

    /// Collection holds this lock while it takes things away. So what is found after pinning stays.
    pub fn pins(&self) -> MutexGuard<'_, Vec<Weak<Pin>>> {
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins
    }

    pub fn pin(&self, id: Digest, file: &ImageFile) -> Arc<Pin> {
        let pin = Arc::new(Pin { id, slots: self.slots(file) });
        self.pins().push(Arc::downgrade(&pin));
        pin
    }

    /// The image that `name` led to, if all of it is here. Anything less is mended by a pull.
    pub fn find(&self, name: Digest) -> Option<Image> {
        let id = self.read_name(&self.names.join(name.hex()))?;
        let file = self.read_image(id)?;
        let pin = self.pin(id, &file);
        self.touch(id).ok()?;
        let layers = self.stack(&pin.slots)?;
        Some(Image::new(pin, layers, file))
    }

    pub fn read_name(&self, path: &Path) -> Option<Digest> {
        fs::read_to_string(path).ok()?.parse().ok()
    }

    pub fn read_image(&self, id: Digest) -> Option<ImageFile> {
        ImageFile::parse(&read_verified(&self.images, id)?).ok()
    }

    pub fn touch(&self, id: Digest) -> io::Result<()> {
        File::open(self.images.join(id.hex()))?.set_modified(SystemTime::now())
    }

    /// The directories to mount, lowest first, or `None` if one is missing.
    pub fn stack(&self, slots: &[Slot]) -> Option<Vec<PathBuf>> {
        let mut stack: Vec<PathBuf> = Vec::new();
        for slot in slots {
            let layer = slot.find()?;
            // Overlayfs ignores the opaque mark on a layer's root, and refuses a repeated layer,
            // whose upper copy hides the lower one anyway.
            let hides_all = self.overlay.is_opaque(File::open(layer).ok()?);
            stack.retain(|lower| !hides_all && lower != layer);
            stack.push(layer.into());
        }
        Some(stack)
    }

    pub fn scratch(&self) -> Result<Scratch, ImageError> {
        let dir = tempfile::tempdir_in(&self.tmp).map_err(ImageError::file("write in", &self.tmp));
        Ok(Scratch(dir?.keep()))
    }

    /// Takes a layer's name away at once. It creates nothing, so it works on a full disk.
    pub fn discard(&self, layer: &Path) -> Result<Scratch, ImageError> {
        let to = self.tmp.join(uuid::Uuid::new_v4().to_string());
        fs::rename(layer, &to).map_err(ImageError::file("remove", layer))?;
        Ok(Scratch(to))
    }

    pub fn publish_layer(&self, unpacked: &Path, to: &Path) -> Result<(), ImageError> {
        // One call for the whole file system costs far less than one for each of a layer's files.
        File::open(unpacked)
            .and_then(|dir| Ok(rustix::fs::syncfs(dir)?))
            .and_then(|()| fs::rename(unpacked, to))
            .map_err(ImageError::file("store", to))?;
        sync_dir(&self.layers)
    }

    pub fn write(&self, dir: &Path, key: Digest, bytes: &[u8]) -> Result<(), ImageError> {
        let path = dir.join(key.hex());
        let write = || Draft::within(&self.tmp, &path)?.with(bytes)?.finish();
        write().map_err(ImageError::file("write", &path))
    }
}

/// An unpacked image. Its layers are not collected while it lives.
#[derive(Debug, Clone)]
pub struct Image {
    id: String,
    layers: Vec<PathBuf>,
    defaults: Defaults,
    /// Why the registry could not say whether its tag has moved on.
    pub unconfirmed: Option<ImageError>,
    _pin: Arc<Pin>,
}

impl Image {
    pub(super) fn new(pin: Arc<Pin>, layers: Vec<PathBuf>, file: ImageFile) -> Self {
        Self {
            id: pin.id.to_string(),
            layers,
            defaults: file.config.unwrap_or_default(),
            unconfirmed: None,
            _pin: pin,
        }
    }

    pub(super) fn unconfirmed_by(self, error: ImageError) -> Self {
        Self { unconfirmed: Some(error), ..self }
    }

    /// The digest of the image's config, which is also Docker's image id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Lowest first, at least one, and none twice.
    pub fn layers(&self) -> Vec<PathBuf> {
        self.layers.clone()
    }

    pub fn process(&self, task: &TaskConfig) -> Result<ImageProcess, ImageError> {
        self.defaults.process(task)
    }
}

impl Slot {
    pub fn find(&self) -> Option<&Path> {
        [&self.shared, &self.stacked].into_iter().map(PathBuf::as_path).find(|path| path.is_dir())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            tracing::warn!(path = %self.0.display(), %error, "cannot remove image scratch space");
        }
    }
}

/// A damaged file counts as missing.
pub fn read_verified(dir: &Path, digest: Digest) -> Option<Vec<u8>> {
    fs::read(dir.join(digest.hex())).ok().filter(|bytes| Digest::of(bytes) == digest)
}

pub fn names_in(dir: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
}

pub fn sync_dir(dir: &Path) -> Result<(), ImageError> {
    piton_os::sync_dir(dir).map_err(ImageError::file("sync", dir))
}
