//! The bundled CSI plugin: volumes are directories, published by bind mount.
