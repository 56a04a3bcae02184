//! The WIT world of a hook that uses an SDK: all that the agent offers, and the hook's points.

use piton_runtime::{Argument, Point};
use strum::VariantNames;

use super::folder::Folder;
use crate::project::write_wit;
use crate::{AuthorError, Result};

pub const WIT_DIR: &str = "generated/wit";

/// A point that the hook has a function for.
pub struct Export {
    pub point: Point,
    /// The SDKs' type for what it is called with.
    pub subject: &'static str,
    /// The interface that has that type.
    pub interface: &'static str,
}

impl Export {
    fn of(point: Point) -> Self {
        let (subject, interface) = match point.argument() {
            Argument::Job => ("Job", "spec"),
            Argument::Alloc => ("Allocation", "context"),
            Argument::Task => ("Task", "context"),
            Argument::VolumeCall => ("VolumeCall", "context"),
            Argument::StagedVolume => ("StagedVolume", "context"),
            Argument::Node => ("Node", "context"),
            Argument::Validation => ("Validation", "validations"),
            Argument::Debt => ("Debt", "debts"),
            Argument::Question => ("Question", "questions"),
        };
        Self { point, subject, interface }
    }
}

pub fn snake(point: Point) -> String {
    point.to_string().replace('-', "_")
}

pub fn pascal(point: Point) -> String {
    point.to_string().split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

pub fn camel(point: Point) -> String {
    point.to_string()[..1].to_owned() + &pascal(point)[1..]
}

/// Writes the world for the points among a hook's `functions`, whose names `spell` gives.
pub fn write(
    folder: &Folder,
    functions: &[String],
    spell: fn(Point) -> String,
) -> Result<Vec<Export>> {
    let points = Point::VARIANTS.iter().filter_map(|name| name.parse().ok());
    let letters = |name: &str| name.replace('_', "").to_lowercase();
    let mut exports = Vec::new();
    for (point, name) in points.map(|point| (point, spell(point))) {
        // Go keeps names in lower case to the package, and the others those with `_` in front.
        let is_meant = |it: &&String| letters(it) == letters(&name) && it.starts_with(&name[..1]);
        if functions.contains(&name) {
            exports.push(Export::of(point));
        } else if let Some(other) = functions.iter().find(is_meant) {
            return Err(AuthorError::Invalid(format!(
                "`{other}` would never be called; name it `{name}`"
            )));
        }
    }
    if exports.is_empty() {
        let example = spell(Point::Prestart);
        return Err(AuthorError::Invalid(format!(
            "the hook has no function for any point; give it one such as `{example}`, defined at the top \
             level of its main file, and exported"
        )));
    }
    let lines: String =
        exports.iter().map(|it| format!("    export piton:hook/{}@1.0.0;\n", it.point)).collect();
    let world = format!(
        "package local:hook;\n\nworld hook {{\n    include piton:hook/imports@1.0.0;\n{lines}}}\n"
    );
    folder.write(&format!("{WIT_DIR}/world.wit"), world)?;
    write_wit(&folder.dir.join(WIT_DIR).join("deps/piton-hook"))?;
    Ok(exports)
}
