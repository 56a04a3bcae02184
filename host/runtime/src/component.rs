//! What a component says of itself, read from its bytes without compiling it.

use std::collections::BTreeMap;

use piton_parser::{SourceFile, parse_manifest};
use piton_spec::hook::GrantSyntax;
use piton_spec::manifest::{self, Manifest};
use wasmparser::{Chunk, Parser, Payload};

use crate::point::Point;

const PACKAGE: &str = "piton:hook/";

pub struct Description {
    /// Each with the name of its export. There is at least one.
    pub points: BTreeMap<Point, String>,
    pub manifest: Manifest,
}

impl Description {
    pub fn of(component: &[u8], grants: &[GrantSyntax]) -> Result<Self, String> {
        check_header(component)?;
        let (exports, text) = read_top_level(component)
            .map_err(|cause| format!("it is truncated or invalid: {cause}"))?;
        let manifest = text.map(|text| {
            parse_manifest(&SourceFile::read_from("its manifest".into(), Ok(text))?, grants)
        });
        let manifest = manifest.transpose().map_err(|error| error.to_string())?.unwrap_or_default();
        let points = points(exports)?;
        if !manifest.blocks.is_empty() && !points.contains_key(&Point::Validate) {
            return Err("it owns a block, and has no validate point to check it; export one".into());
        }
        Ok(Self { points, manifest })
    }
}

type TopLevel<'a> = (Vec<&'a str>, Option<&'a [u8]>);

/// The exports' names and the manifest. What is nested in the component is skipped.
fn read_top_level(mut rest: &[u8]) -> Result<TopLevel<'_>, Box<dyn std::error::Error>> {
    let (mut parser, mut exports, mut text) = (Parser::new(0), Vec::new(), None);
    loop {
        let Chunk::Parsed { mut consumed, payload } = parser.parse(rest, true)? else {
            return Err("it ends early".into());
        };
        match payload {
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. } => {
                consumed += unchecked_range.len()
            }
            Payload::ComponentExportSection(section) => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            Payload::CustomSection(it) if it.name() == manifest::SECTION => text = Some(it.data()),
            Payload::End(_) => return Ok((exports, text)),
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
