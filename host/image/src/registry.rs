//! Manifests and blobs of one repository: fetched with retries and verified, or pushed.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RANGE};
use http::{Method, StatusCode};
use piton_os::sync::blocking;
use reqwest::{RequestBuilder, Response};
use sha2::{Digest as _, Sha256};

use crate::ImageError;
use crate::blob::Blob;
use crate::digest::Digest;
use crate::manifest::{self, ACCEPTED_TYPES, Descriptor, MAX_DOCUMENT_BYTES, Manifest};
use crate::progress::Progress;
use crate::reference::Version;
use crate::session::{Session, oversized};

/// A download that gets this much further earns new attempts, so a bad link can carry a big layer.
const HEADWAY_BYTES: u64 = 1 << 20;

/// How long a failing or silent registry is put up with.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub attempts: u32,
    /// Doubles after each attempt.
    pub first_delay: Duration,
    pub stall_timeout: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            attempts: 5,
            first_delay: Duration::from_millis(250),
            stall_timeout: Duration::from_secs(30),
        }
    }
}

impl Timeouts {
    /// For a question whose answer a start can do without.
    pub fn brief(self) -> Self {
        let stall_timeout = self.stall_timeout.min(Duration::from_secs(5));
        Self { attempts: 1, stall_timeout, ..self }
    }
}

pub struct Registry<'a> {
    pub session: Session,
    pub timeouts: Timeouts,
    pub progress: &'a Progress<'a>,
}

/// What has arrived of a blob. It outlives a connection, so that the next one can resume.
struct Download {
    file: Arc<File>,
    hasher: Sha256,
    received_bytes: u64,
}

impl Registry<'_> {
    /// The manifest for this machine.
    pub async fn manifest(&self, version: &Version) -> Result<Manifest, ImageError> {
        let top = self.document(version.clone()).await?;
        manifest::resolve(top, |digest| self.document(Version::Digest(digest))).await
    }

    pub async fn document(&self, version: Version) -> Result<Vec<u8>, ImageError> {
        let (what, digest) = match version {
            Version::Tag(_) => (format!("tag {version}"), None),
            Version::Digest(digest) => (format!("manifest {digest}"), Some(digest)),
        };
        self.read(&format!("manifests/{version}"), &what, digest, MAX_DOCUMENT_BYTES).await
    }

    /// Reads a blob into memory.
    pub async fn small_blob(&self, digest: Digest, max_bytes: u64) -> Result<Vec<u8>, ImageError> {
        let what = format!("blob {digest}");
        self.read(&format!("blobs/{digest}"), &what, Some(digest), max_bytes).await
    }

    async fn read(
        &self,
        path: &str,
        what: &str,
        digest: Option<Digest>,
        max_bytes: u64,
    ) -> Result<Vec<u8>, ImageError> {
        self.retrying(|| async {
            let accept = |request: RequestBuilder| request.header(ACCEPT, ACCEPTED_TYPES);
            let response = self.get(path, what, accept).await?;
            let claimed = header(&response, "docker-content-digest").and_then(|it| it.parse().ok());
            let body = self.session.body(response, max_bytes).await?;
            if let Some(expected) = digest.or(claimed) {
                expected.verify(Digest::of(&body))?;
            }
            Ok(body)
        })
        .await
    }

    /// Streams a blob to a nameless file in `dir`, which not even a kill leaves behind.
    pub async fn download(&self, blob: &Descriptor, dir: &Path) -> Result<Blob, ImageError> {
        let file = Arc::new(tempfile::tempfile_in(dir).map_err(ImageError::file("write in", dir))?);
        let mut download = Download { file, hasher: Sha256::new(), received_bytes: 0 };
        let (mut failures, mut furthest_bytes) = (0, 0);
        while let Err(error) = self.resume(blob, &mut download, dir).await {
            if download.received_bytes >= furthest_bytes + HEADWAY_BYTES {
                (failures, furthest_bytes) = (0, download.received_bytes);
            }
            self.back_off(error, &mut failures).await?;
        }
        Ok(Blob::new(download.file, 0, download.received_bytes))
    }

    async fn resume(
        &self,
        blob: &Descriptor,
        download: &mut Download,
        dir: &Path,
    ) -> Result<(), ImageError> {
        let from = Some(download.received_bytes).filter(|from| (1..blob.size).contains(from));
        let range = |request: RequestBuilder| match from {
            Some(from) => request.header(RANGE, format!("bytes={from}-")),
            None => request,
        };
        let digest = blob.digest;
        let mut response =
            self.get(&format!("blobs/{digest}"), &format!("layer {digest}"), range).await?;
        if from.is_none() || response.status() != StatusCode::PARTIAL_CONTENT {
            self.start_over(download);
        }
        while let Some(chunk) = response.chunk().await.map_err(|it| self.session.failed(it))? {
            let (offset, length) = (download.received_bytes, chunk.len() as u64);
            if length > blob.size - offset {
                return Err(oversized(blob.size));
            }
            let (file, dir, data) = (download.file.clone(), dir.to_owned(), chunk.clone());
            let write = move || {
                file.write_all_at(&data, offset).map_err(ImageError::file("write in", &dir))
            };
            blocking(write).await?;
            download.hasher.update(&chunk);
            download.received_bytes += length;
            self.progress.advance(length);
        }
        digest.verify(download.hasher.clone().into()).inspect_err(|_| self.start_over(download))
    }

    fn start_over(&self, download: &mut Download) {
        self.progress.retreat(std::mem::take(&mut download.received_bytes));
        download.hasher = Sha256::new();
    }

    pub async fn push_blob(&self, blob: &Bytes) -> Result<(), ImageError> {
        self.retrying(|| async {
            let uploads = self.session.url("blobs/uploads/")?;
            let empty = |request: RequestBuilder| request.header(CONTENT_LENGTH, 0);
            let opened = self.session.send(Method::POST, uploads, "such repository", empty).await?;
            let location = header(&opened, LOCATION.as_str()).ok_or_else(|| {
                ImageError::Invalid("the registry gave no address to upload to".into())
            })?;
            let mut url = self.session.url(location)?;
            url.query_pairs_mut().append_pair("digest", &Digest::of(blob).to_string());
            self.put(url, "application/octet-stream", blob).await
        })
        .await
    }

    pub async fn push_manifest(&self, version: &Version, json: &Bytes) -> Result<(), ImageError> {
        let url = self.session.url(&format!("manifests/{version}"))?;
        self.retrying(|| self.put(url.clone(), manifest::OCI_MANIFEST, json)).await
    }

    async fn get(
        &self,
        path: &str,
        what: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, ImageError> {
        self.session.send(Method::GET, self.session.url(path)?, what, finish).await
    }

    async fn put(&self, url: reqwest::Url, kind: &str, body: &Bytes) -> Result<(), ImageError> {
        let fill = |request: RequestBuilder| request.header(CONTENT_TYPE, kind).body(body.clone());
        self.session.send(Method::PUT, url, "such upload", fill).await.map(drop)
    }

    async fn retrying<T, F: Future<Output = Result<T, ImageError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, ImageError> {
        let mut failures = 0;
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.back_off(error, &mut failures).await?,
            }
        }
    }

    /// Waits until the next attempt, or gives the error back if there is to be none.
    async fn back_off(&self, error: ImageError, failures: &mut u32) -> Result<(), ImageError> {
        let mut delay = self.timeouts.first_delay * (1 << *failures);
        if let ImageError::Status { retry_after: Some(asked), .. } = &error {
            delay = delay.max(MAX_RETRY_AFTER.min(*asked));
        }
        *failures += 1;
        if !error.is_recoverable() || *failures >= self.timeouts.attempts {
            return Err(error);
        }
        let line = format!("Retrying in {delay:?}: {error}");
        match delay > self.timeouts.first_delay * (1 << *failures) {
            true => self.progress.announce(line),
            false => self.progress.update(|| line),
        }
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

/// The longest that a registry can make one attempt wait.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
