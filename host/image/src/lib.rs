//! OCI images: pulled, verified, unpacked once and shared.
//!
//! A pull reads the image's config and layer list from a `registry` or an `archive`. Each missing
//! layer is then downloaded to a nameless file, verified, unpacked in a scratch directory and
//! renamed into the `cache`. The image is recorded last, so a failure leaves only whole layers.

mod archive;
mod attributes;
mod blob;
mod cache;
mod component;
mod credentials;
mod digest;
mod error;
mod gc;
mod helper;
mod images;
mod locks;
mod manifest;
mod origin;
mod overlay;
mod pax;
mod process;
mod progress;
mod pull;
mod reference;
mod registry;
mod session;
mod sparse;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;

pub use cache::Image;
pub use credentials::usual_path as usual_docker_config;
pub use error::ImageError;
pub use images::Images;
pub use process::ImageProcess;

/// Whether a task's `image` names a file on the host.
pub fn is_archive(image: &str) -> bool {
    piton_spec::archive::Format::of(image).is_some()
}

/// Runs a decoder on what an image's author wrote. A panic there fails the pull, and no more.
async fn decoding<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ImageError> + Send + 'static,
) -> Result<T, ImageError> {
    let malformed = |_| ImageError::Invalid("it is malformed; build it again".into());
    piton_os::sync::blocking(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)))
        .await
        .map_err(malformed)?
}
