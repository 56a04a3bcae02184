//! OCI images: pulled, verified, unpacked once and shared.
