//! The driver, with real processes and mounts.
