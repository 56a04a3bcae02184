//! Compiles files of `proto/` for a build script, with protox, so that no `protoc` is needed.
//!
//! Each package becomes `$OUT_DIR/<package>.rs`, for `tonic::include_proto!`.

use std::io::Write;
use std::path::PathBuf;

use prost::Message;
pub use protox::prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
pub use tonic_prost_build::Builder;

pub type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const PROTO_DIR: &str = "../../proto";

/// A message with a field of one of these names prints as `Name { .. }`.
const SENSITIVE_FIELDS: &[&str] = &["secrets", "mount_flags"];

/// `files` are relative to `proto/`. Their descriptors go to `$OUT_DIR/descriptors.bin`.
pub fn compile(files: &[&str], configure: fn(Builder, &DescriptorPool) -> Builder) -> Result {
    files.iter().for_each(|file| println!("cargo::rerun-if-changed={PROTO_DIR}/{file}"));
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    let files = protox::compile(files, [PROTO_DIR])?;
    std::fs::write(out_dir.join("descriptors.bin"), files.encode_to_vec())?;
    let pool = DescriptorPool::decode(files.encode_to_vec().as_slice())?;
    let sensitive: Vec<_> = pool
        .all_messages()
        .filter(|message| message.fields().any(|field| SENSITIVE_FIELDS.contains(&field.name())))
        .collect();

    configure(tonic_prost_build::configure(), &pool)
        .btree_map(".")
        .skip_debug(sensitive.iter().map(|message| format!(".{}", message.full_name())))
        .compile_fds(files)?;

    for message in sensitive {
        let path = out_dir.join(format!("{}.rs", message.package_name()));
        let mut file = std::fs::File::options().append(true).open(path)?;
        writeln!(
            file,
            "impl ::core::fmt::Debug for {}{name} {{
    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {{
        f.debug_struct({name:?}).finish_non_exhaustive()
    }}
}}",
            module_of(&message),
            name = message.name(),
        )?;
    }
    Ok(())
}

/// The module that prost puts a nested message in, such as `volume_capability::`.
fn module_of(message: &MessageDescriptor) -> String {
    let Some(parent) = message.parent_message() else { return String::new() };
    let mut module = module_of(&parent);
    for (index, letter) in parent.name().char_indices() {
        if index > 0 && letter.is_ascii_uppercase() {
            module.push('_');
        }
        module.push(letter.to_ascii_lowercase());
    }
    module + "::"
}
