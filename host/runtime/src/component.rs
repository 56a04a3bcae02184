//! What makes a component a hook, judged from its first bytes and its names alone.

use crate::point::Point;

const PACKAGE: &str = "piton:hook/";

pub fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            Err("it is a core module, not a component; build it with `piton hook build`")
        }
        _ => Err("it is not a WebAssembly component; build one with `piton hook build`"),
    }
}

/// The points among a component's exports, each with the export's name. There is at least one.
pub fn points<'a>(exports: impl Iterator<Item = &'a str>) -> Result<Vec<(Point, &'a str)>, String> {
    let mut points = Vec::new();
    for export in exports {
        let Some(name) = export.strip_prefix(PACKAGE) else { continue };
        match name.split_once("@1.").and_then(|(name, _)| name.parse::<Point>().ok()) {
            Some(point) => points.push((point, export)),
            None => {
                return Err(format!(
                    "it exports {export}, which this Piton does not know; upgrade Piton"
                ));
            }
        }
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
