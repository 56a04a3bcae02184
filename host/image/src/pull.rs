//! Brings an image's missing layers into the cache, and then records the image.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use piton_os::sync::blocking;
use tokio::sync::{OwnedMutexGuard, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use crate::blob::Blob;
use crate::cache::{Cache, Pin, Slot};
use crate::digest::Digest;
use crate::locks::Locks;
use crate::manifest::{Descriptor, ImageFile};
use crate::origin::Origin;
use crate::progress::Progress;
use crate::registry::Registry;
use crate::unpack::{Limits, MAX_ENTRIES, Packed};
use crate::{Image, ImageError, decoding};

const PARALLEL_DOWNLOADS: usize = 3;

/// An image's config, and where each of its layers can be had.
pub struct Plan<'a> {
    pub config: Vec<u8>,
    pub layers: Vec<LayerSource<'a>>,
}

pub enum LayerSource<'a> {
    Remote(&'a Registry<'a>, Descriptor),
    /// With the digest that it has yet to be checked against, if the archive states one.
    Local(Blob, Option<Digest>),
}

pub struct Pull<'a> {
    pub cache: Arc<Cache>,
    pub origin: Origin,
    pub locks: &'a Locks<()>,
    pub max_layer_bytes: u64,
    pub progress: &'a Progress<'a>,
}

impl Pull<'_> {
    pub async fn run(&self, name: Digest, plan: Plan<'_>) -> Result<Image, ImageError> {
        let Plan { config, layers } = plan;
        let (id, file) = (Digest::of(&config), ImageFile::parse(&config)?);
        if file.rootfs.diff_ids.len() != layers.len() {
            let message = "the image's manifest and config disagree on the number of layers";
            return Err(ImageError::Invalid(message.into()));
        }
        let pin = self.cache.pin(id, &file);
        self.add_layers(&pin, layers).await?;
        let cache = self.cache.clone();
        blocking(move || {
            let layers = cache.stack(&pin.slots).ok_or(ImageError::Interrupted)?;
            cache.write(&cache.images, id, &config)?;
            cache.write(&cache.names, name, id.to_string().as_bytes())?;
            Ok(Image::new(pin, layers, file))
        })
        .await
    }

    /// Downloads run ahead, side by side. Unpacking goes in order, as a layer may need lower ones.
    async fn add_layers(
        &self,
        pin: &Arc<Pin>,
        sources: Vec<LayerSource<'_>>,
    ) -> Result<(), ImageError> {
        let is_missing = |slot: &Slot| !self.origin.has(&self.cache, slot);
        let missing = pin.slots.iter().filter(|slot| is_missing(slot));
        let mut locks = BTreeMap::new();
        // In a fixed order, so that two images which share layers cannot deadlock.
        for diff_id in missing.map(|slot| slot.diff_id).collect::<BTreeSet<_>>() {
            locks.insert(diff_id, Arc::new(self.locks.lock(diff_id).await));
        }

        let turns = &Semaphore::new(PARALLEL_DOWNLOADS);
        let (mut downloads, mut arrivals) = (Vec::new(), Vec::new());
        for (index, (slot, source)) in pin.slots.iter().zip(sources).enumerate() {
            let Some(lock) = locks.get(&slot.diff_id).filter(|_| is_missing(slot)) else {
                continue;
            };
            let (sender, receiver) = oneshot::channel();
            arrivals.push((index, receiver, lock.clone()));
            if let LayerSource::Remote(_, blob) = &source {
                self.progress.expect(blob.size);
            }
            let diff_id = slot.diff_id;
            downloads.push(async move {
                let _turn = turns.acquire().await;
                sender.send(self.fetch(source, diff_id).await?).or(Err(ImageError::Interrupted))
            });
        }
        drop(locks);

        let unpacking = async {
            for (index, arrival, lock) in arrivals {
                let packed = arrival.await.or(Err(ImageError::Interrupted))?;
                let line = format!("Unpacking layer {} of {}", index + 1, pin.slots.len());
                self.progress.during(line, self.store(packed, pin.clone(), index, lock)).await?;
            }
            Ok(())
        };
        try_join(try_join_all(downloads), unpacking).await.map(drop)
    }

    async fn fetch(&self, source: LayerSource<'_>, diff_id: Digest) -> Result<Packed, ImageError> {
        let (blob, unchecked_digest) = match source {
            LayerSource::Local(blob, digest) => (blob, digest),
            LayerSource::Remote(_, blob) if blob.size > self.max_layer_bytes => {
                return Err(ImageError::TooLarge(self.max_layer_bytes));
            }
            LayerSource::Remote(registry, blob) => {
                (registry.download(&blob, &self.cache.tmp).await?, None)
            }
        };
        Ok(Packed { blob, unchecked_digest, diff_id })
    }

    /// The thread owns the pin and the lock, since it outlives a cancelled caller for a moment.
    async fn store(
        &self,
        packed: Packed,
        pin: Arc<Pin>,
        index: usize,
        lock: Arc<OwnedMutexGuard<()>>,
    ) -> Result<(), ImageError> {
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let limits = Limits { bytes: self.max_layer_bytes, entries: MAX_ENTRIES, cancelled };
        let (cache, origin) = (self.cache.clone(), self.origin.clone());
        decoding(move || {
            let _lock = lock;
            let (below, slot) = (&pin.slots[..index], &pin.slots[index]);
            if origin.has(&cache, slot) {
                return Ok(());
            }
            let lower = cache.stack(below).ok_or(ImageError::Interrupted)?;
            let scratch = cache.scratch()?;
            let root = scratch.0.join("layer");
            let stacked = packed.unpack(&root, &lower, cache.overlay, &limits)?;
            if let Some(stored) = slot.find() {
                return origin.note(&cache, stored);
            }
            let layer = if stacked { &slot.stacked } else { &slot.shared };
            origin.note(&cache, layer)?;
            cache.publish_layer(&root, layer)
        })
        .await
    }
}
