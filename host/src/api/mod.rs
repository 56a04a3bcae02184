//! The ways into an agent: the library's handle, gRPC and metrics.

/// The API's socket, within the data directory.
pub const SOCKET_NAME: &str = "piton.sock";
