//! Images in a tar file: an OCI layout, or what `docker save` writes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use piton_spec::archive::Format;
use serde::Deserialize;

use crate::blob::{Blob, Compression, decompress};
use crate::digest::Digest;
use crate::error::printable;
use crate::manifest::{self, MAX_DOCUMENT_BYTES};
use crate::pull::{LayerSource, Plan};
use crate::{ImageError, decoding};

/// Bounds the memory that members' names take, which the tar reader does not.
const MAX_HEADER_BYTES: usize = 16 << 20;

pub struct ArchiveFile {
    format: Format,
    path: PathBuf,
    file: File,
    metadata: Metadata,
}

struct Members {
    path: PathBuf,
    files: HashMap<PathBuf, Blob>,
}

impl ArchiveFile {
    pub fn open(format: Format, path: PathBuf) -> Result<Self, ImageError> {
        if !path.is_absolute() {
            let message = "an archive's path must be absolute, as in oci-archive:/srv/app.tar";
            return Err(ImageError::Invalid(message.into()));
        }
        // Without the flag, opening a FIFO would wait for a writer.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
        let file = opened.map_err(ImageError::file("open", &path))?;
        let metadata = file.metadata().map_err(ImageError::file("open", &path))?;
        if !metadata.is_file() {
            return Err(ImageError::Invalid("the archive must be a tar file".into()));
        }
        Ok(Self { format, path, file, metadata })
    }

    /// Changes whenever the file is replaced or written to.
    pub fn name(&self) -> Digest {
        let it = &self.metadata;
        let identity = (self.format, it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec());
        Digest::of(format!("archive {identity:?}"))
    }

    /// A compressed archive is first expanded, up to `max_bytes`, to a nameless file in `scratch`.
    pub async fn plan<'a>(self, scratch: PathBuf, max_bytes: u64) -> Result<Plan<'a>, ImageError> {
        let format = self.format;
        let members = decoding(move || {
            let file = expand(self.file, &scratch, max_bytes)
                .map_err(ImageError::file("read", &self.path))?;
            let files = list(&file).map_err(|error| {
                let cause = printable(&error.to_string());
                ImageError::Invalid(format!("not a valid tar file: {cause}"))
            })?;
            Ok(Members { path: self.path, files })
        })
        .await?;
        match format {
            Format::Oci => members.oci_plan().await,
            Format::Docker => members.docker_plan().await,
        }
    }
}

impl Members {
    async fn oci_plan<'a>(&self) -> Result<Plan<'a>, ImageError> {
        let name = |digest: Digest| format!("blobs/sha256/{}", digest.hex());
        let verified = |digest: Digest| async move {
            let bytes = self.read(&name(digest)).await?;
            digest.verify(Digest::of(&bytes)).map(|()| bytes)
        };
        let manifest = manifest::resolve(self.read("index.json").await?, verified).await?;
        let config = verified(manifest.config.digest).await?;
        let layers = manifest.layers.iter().map(|layer| {
            Ok(LayerSource::Local(self.find(&name(layer.digest))?, Some(layer.digest)))
        });
        Ok(Plan { config, layers: layers.collect::<Result<_, ImageError>>()? })
    }

    async fn docker_plan<'a>(&self) -> Result<Plan<'a>, ImageError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: String,
            layers: Vec<String>,
        }
        let saved: Vec<Saved> = manifest::parse("manifest", &self.read("manifest.json").await?)?;
        let [image] = saved.as_slice() else { return Err(manifest::several_images()) };
        let config = self.read(&image.config).await?;
        let layers = image.layers.iter().map(|name| Ok(LayerSource::Local(self.find(name)?, None)));
        Ok(Plan { config, layers: layers.collect::<Result<_, ImageError>>()? })
    }

    fn find(&self, name: &str) -> Result<Blob, ImageError> {
        self.files.get(&normalize(Path::new(name))).cloned().ok_or_else(|| {
            ImageError::Invalid(format!(
                "the archive has no {}; `oci-archive:` takes an OCI layout, and \
                 `docker-archive:` the output of `docker save`",
                printable(name)
            ))
        })
    }

    async fn read(&self, name: &str) -> Result<Vec<u8>, ImageError> {
        let (blob, path, name) = (self.find(name)?, self.path.clone(), printable(name));
        decoding(move || {
            let mut bytes = Vec::new();
            let mut limited = blob.take(MAX_DOCUMENT_BYTES + 1);
            limited.read_to_end(&mut bytes).map_err(ImageError::file("read", &path))?;
            if limited.limit() == 0 {
                let message = format!("{name} is larger than {MAX_DOCUMENT_BYTES} bytes");
                return Err(ImageError::Invalid(message));
            }
            Ok(bytes)
        })
        .await
    }
}

fn expand(file: File, scratch: &Path, max_bytes: u64) -> io::Result<Arc<File>> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    if Compression::of(&start) == Compression::None {
        return Ok(Arc::new(file));
    }
    let mut plain = tempfile::tempfile_in(scratch)?;
    let mut limited = decompress(file)?.take(max_bytes.saturating_add(1));
    if io::copy(&mut limited, &mut plain)? > max_bytes {
        let message = format!("it expands to more than {max_bytes} bytes; decompress it first");
        return Err(io::Error::other(message));
    }
    plain.rewind()?;
    Ok(Arc::new(plain))
}

fn list(file: &Arc<File>) -> io::Result<HashMap<PathBuf, Blob>> {
    let (mut files, mut links) = (HashMap::new(), Vec::new());
    for entry in tar::Archive::new(Headers { file, read_bytes: 0 }).entries_with_seek()? {
        let entry = entry?;
        let (name, kind) = (normalize(&entry.path()?), entry.header().entry_type());
        if kind.is_file() {
            files.insert(name, Blob::new(file.clone(), entry.raw_file_position(), entry.size()));
        } else if let Some(target) = entry.link_name()? {
            // A layer that an image repeats is saved as a link.
            let from = name.parent().filter(|_| kind.is_symlink()).unwrap_or(Path::new(""));
            links.push((normalize(&from.join(target)), name));
        }
    }
    for (target, name) in links {
        if let Some(blob) = files.get(&target).cloned() {
            files.insert(name, blob);
        }
    }
    Ok(files)
}

/// Counts what is read. Members' contents are skipped by seeking, so that is only their headers.
struct Headers<'a> {
    file: &'a File,
    read_bytes: usize,
}

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other(format!("its headers exceed {MAX_HEADER_BYTES} bytes")));
        }
        self.file.read(buffer).inspect(|count| self.read_bytes += count)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// The result is only ever a key, never a path on the host.
fn normalize(name: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => normal.push(part),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}
