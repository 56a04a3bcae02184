//! C, by way of wit-bindgen and clang.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::folder::{DRAFT, Folder, GENERATED, Tool, WIT_BINDGEN};
use super::rust;
use crate::{AuthorError, Result};

const CLANG: Tool = Tool::new("clang", "apt install clang lld wasi-libc libclang-rt-dev-wasm32");
const LINKER: Tool = Tool::new("wasm-component-ld", "install Rust or wasi-sdk, which both ship it");

pub fn build(folder: &Folder) -> Result {
    folder.find(CLANG)?;
    let mut linker = OsString::from("-fuse-ld=");
    linker.push(folder.find(LINKER).or_else(|missing| {
        let beside = rust::libraries(folder, &[]).map(|dir| dir.with_file_name("bin"));
        beside.map(|dir| dir.join(LINKER.program)).ok().filter(|it| it.is_file()).ok_or(missing)
    })?);
    folder.run_quietly(
        WIT_BINDGEN,
        ["c", "wit", "--rename-world=hook", "--autodrop-borrows=yes", "--out-dir", GENERATED],
    )?;

    // With a plain -Os, clang runs any wasm-opt that it finds, which cannot read a component.
    let flags = "--target=wasm32-wasi -mexec-model=reactor -Xclang -Os -Wall -Wextra -Werror -Igenerated \
                 -Wl,--strip-debug generated/hook.c generated/hook_component_type.o -o";
    let mut args: Vec<_> = flags.split(' ').chain([DRAFT]).map(OsString::from).collect();
    args.push(linker);
    for entry in fs::read_dir(&folder.dir)? {
        let source = Path::new(".").join(entry?.file_name());
        args.extend((source.extension() == Some("c".as_ref())).then(|| source.into()));
    }
    folder.show(CLANG, args).map_err(|error| {
        // It prints the bare name of a file that it cannot find.
        match folder.run(CLANG, ["--target=wasm32-wasi", "-print-file-name=libc.a"]) {
            Ok(path) if path.starts_with('/') => error,
            _ => AuthorError::Missing { what: "WASI's C library", install: CLANG.install },
        }
    })
}
