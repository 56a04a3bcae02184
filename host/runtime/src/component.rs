//! What a component says of itself, read from its bytes without compiling it.

use std::collections::BTreeMap;

use piton_parser::{SourceFile, parse_manifest};
use piton_spec::hook::GrantSyntax;
use piton_spec::manifest::{self, Manifest};
use sha2::{Digest, Sha256};
use wasmparser::{Chunk, Parser, Payload};

use crate::point::Point;

const PACKAGE: &str = "piton:hook/";
pub const SCRIPT_SECTION: &str = "piton-script";

pub struct Description {
    /// Each with the name of its export. There is at least one.
    pub points: BTreeMap<Point, String>,
    pub manifest: Manifest,
    pub script: Option<Script>,
}

/// The source that an interpreter runs. All that comes before it is a component in itself, and only
/// that is compiled.
pub struct Script {
    pub text: String,
    /// The offset of its section.
    pub start: usize,
    pub interpreter_digest: String,
}

impl Description {
    pub fn of(component: &[u8], grants: &[GrantSyntax]) -> Result<Self, String> {
        check_header(component)?;
        let TopLevel { exports, manifest: text, script } = read_top_level(component)
            .map_err(|cause| format!("it is truncated or invalid: {cause}"))?;
        let manifest = text.map(|text| {
            parse_manifest(&SourceFile::read_from("its manifest".into(), Ok(text))?, grants)
        });
        let manifest = manifest.transpose().map_err(|error| error.to_string())?.unwrap_or_default();
        let points = points(exports)?;
        if !manifest.blocks.is_empty() && !points.contains_key(&Point::Validate) {
            return Err("it owns a block, and has no validate point to check it; export one".into());
        }
        let script = script.map(|(start, text)| Script {
            text: text.into(),
            start,
            interpreter_digest: hex::encode(Sha256::digest(&component[..start])),
        });
        Ok(Self { points, manifest, script })
    }
}

#[derive(Default)]
struct TopLevel<'a> {
    exports: Vec<&'a str>,
    manifest: Option<&'a [u8]>,
    /// With the offset of its section.
    script: Option<(usize, &'a str)>,
}

/// What is nested in the component is skipped.
fn read_top_level(component: &[u8]) -> Result<TopLevel<'_>, Box<dyn std::error::Error>> {
    let (mut parser, mut found, mut rest) = (Parser::new(0), TopLevel::default(), component);
    loop {
        let Chunk::Parsed { mut consumed, payload } = parser.parse(rest, true)? else {
            return Err("it ends early".into());
        };
        match payload {
            Payload::CustomSection(it) if it.name() == manifest::SECTION => {
                found.manifest = Some(it.data())
            }
            Payload::CustomSection(it) if it.name() == SCRIPT_SECTION => {
                found.script = Some((component.len() - rest.len(), str::from_utf8(it.data())?))
            }
            Payload::CustomSection(_) => {}
            Payload::End(_) => return Ok(found),
            _ if found.script.is_some() => {
                return Err("only custom sections may follow its script".into());
            }
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. } => {
                consumed += unchecked_range.len()
            }
            Payload::ComponentExportSection(section) => {
                for export in section {
                    found.exports.push(export?.name.name);
                }
            }
            _ => {}
        }
        rest = rest.get(consumed..).ok_or("unexpected end-of-file")?;
    }
}

fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            Err("it is a core module, not a component; build it with `piton hook build`")
        }
        _ => Err("it is not a WebAssembly component; build one with `piton hook build`"),
    }
}

fn points(exports: Vec<&str>) -> Result<BTreeMap<Point, String>, String> {
    let mut points = BTreeMap::new();
    for export in exports {
        let Some(name) = export.strip_prefix(PACKAGE) else { continue };
        let point = name.split_once("@1.").and_then(|(name, _)| name.parse::<Point>().ok());
        let point = point.ok_or_else(|| {
            format!("it exports {export}, which this Piton does not know; upgrade Piton")
        })?;
        points.insert(point, export.to_owned());
    }
    if points.is_empty() {
        return Err(
            "it is a component for another world: it exports no point of piton:hook@1.0.0".into()
        );
    }
    Ok(points)
}

pub fn unversioned(name: &str) -> &str {
    name.split_once('@').map_or(name, |(name, _)| name)
}

/// Whether an import is an embedder's interface, and so takes the `interfaces` grant.
pub fn is_foreign(import: &str) -> bool {
    import.contains(':') && !import.starts_with("wasi:") && !import.starts_with(PACKAGE)
}
