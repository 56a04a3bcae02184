//! Compiles `proto/` with protox, so that no `protoc` is needed.
//!
//! Each package becomes `$OUT_DIR/<package>.rs`, for `tonic::include_proto!`.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;

use prost::Message;
use protox::prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
use tonic_prost_build::Builder;

/// The files to compile, relative to `proto/`.
const FILES: &[&str] = &[
    "csi.proto",
    "piton.proto",
    "nomad/base.proto",
    "nomad/controller.proto",
    "nomad/driver.proto",
];

/// The agent's API. Its messages are also `--json` output and the library's status types.
const API_PACKAGE: &str = "piton.v1";

/// A message with a field of one of these names prints as `Name { .. }`.
const SENSITIVE_FIELDS: &[&str] = &["secrets", "mount_flags"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    let files = protox::compile(FILES, ["proto"])?;
    let pool = DescriptorPool::decode(files.encode_to_vec().as_slice())?;
    let sensitive: Vec<_> = pool
        .all_messages()
        .filter(|message| message.fields().any(|field| SENSITIVE_FIELDS.contains(&field.name())))
        .collect();

    // What gRPC reflection serves.
    let mut api_files = files.clone();
    api_files.file.retain(|file| file.package() == API_PACKAGE);
    std::fs::write(out_dir.join("piton.v1.bin"), api_files.encode_to_vec())?;

    with_json(tonic_prost_build::configure(), &pool)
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

/// Makes the API's replies serializable, under the field names that Nomad uses.
fn with_json(mut builder: Builder, pool: &DescriptorPool) -> Builder {
    let is_reply = |message: &MessageDescriptor| {
        message.package_name() == API_PACKAGE
            && !message.is_map_entry()
            && !message.name().ends_with("Request")
            && !message.name().starts_with("Exec")
    };
    for message in pool.all_messages().filter(is_reply) {
        let path = format!(".{}", message.full_name());
        builder = builder.type_attribute(path, "#[derive(serde::Serialize)] #[non_exhaustive]");
        for field in message.fields() {
            let name: String = field.name().split('_').map(capitalize).collect();
            let encoding = match field.kind() {
                Kind::Bytes => r#", serialize_with = "super::as_base64""#,
                _ => "",
            };
            let attribute = format!("#[serde(rename = {name:?}{encoding})]");
            builder = builder.field_attribute(format!(".{}", field.full_name()), attribute);
        }
    }
    builder
}

fn capitalize(word: &str) -> String {
    let letters = if ["id", "pid", "oom"].contains(&word) { word.len() } else { 1 };
    word[..letters].to_uppercase() + &word[letters..]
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
