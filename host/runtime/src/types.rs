//! The WIT's `types`, which every interface shares.

wasmtime::component::bindgen!({ path: "../../wit", interfaces: "import piton:hook/types@1.0.0;" });

pub use piton::hook::types::{self as wit, Error, Pairs, Retry};
