//! What several of the shipped hooks share. It uses nothing but the SDK.

pub mod block;
pub mod clock;
pub mod discovery;
pub mod file;
pub mod memo;
pub mod paths;
pub mod settings;
pub mod text;
pub mod vault;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct ExampleOfTheReadme;
