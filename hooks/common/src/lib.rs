//! What several of the shipped hooks share. It uses nothing but the SDK.

pub mod file;
pub mod settings;
pub mod text;
pub mod vault;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct ExampleOfTheReadme;
