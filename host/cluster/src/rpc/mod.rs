//! Nomad's RPC: MessagePack over streams that share one connection.

pub mod codec;
mod servers;
mod session;

pub use servers::{RpcError, Servers};
pub use session::Stream;

/// The first byte of a stream that carries calls.
pub const CALLS: u8 = 0x01;
/// The first byte of a stream that carries one call with many frames.
pub const STREAMING: u8 = 0x05;
