//! Links the unoptimised `piton` at a fixed address.
//!
//! It has 440,000 relocations, which are most of what a command costs, and the tests run very many.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |name, value| var(name).is_ok_and(|it| it == value);
    if is("OPT_LEVEL", "0") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
