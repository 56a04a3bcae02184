//! Runs a language's toolchain, which turns a project into a component.

mod c;
mod core_module;
mod folder;
mod go;
mod interpreter;
mod javascript;
mod python;
mod rust;
mod world;

use std::fs;
use std::path::{Path, PathBuf};

use piton_parser::{SourceFile, parse_manifest};
use piton_runtime::capability::grant_syntax;
use piton_spec::manifest;

use self::folder::{DRAFT, Folder, GENERATED, section};
use crate::project::{
    COMPONENT_FILE, CORE_MODULE, Language, MANIFEST_FILE, SDK_DIR, WIT_DEPENDENCY, write, write_wit,
};
use crate::{Inspection, Result};

/// Builds the project in a folder. A failed build leaves the previous component as it was.
pub fn build(dir: &Path) -> Result<(PathBuf, Inspection)> {
    let (language, manifest) = (Language::of(dir)?, manifest_section(dir)?);
    let folder = Folder::prepare(dir)?;
    // With a world of its own, a hook uses its toolchain's bindings in place of an SDK.
    let has_world = dir.join("wit").is_dir()
        && !matches!(language, Language::Rust | Language::Ts | Language::Go);
    if !has_world {
        write(&dir.join(SDK_DIR), language.sdk())?;
    } else if !dir.join(WIT_DEPENDENCY).exists() {
        write_wit(&dir.join(WIT_DEPENDENCY))?;
    }
    match language {
        Language::Rust => rust::build(&folder),
        Language::Python if has_world => python::build_own_world(&folder),
        Language::Python => python::build(&folder),
        Language::Js if has_world => javascript::build_own_world(&folder),
        Language::Js => javascript::build(&folder, "hook.js"),
        Language::Ts => javascript::build(&folder, "hook.ts"),
        Language::Go => go::build(&folder),
        Language::C => c::build(&folder),
        Language::Other => core_module::adapt(&folder, CORE_MODULE, "wit"),
    }?;
    let bytes = [folder.read(DRAFT)?, manifest].concat();
    let inspection = Inspection::of(&bytes)?;
    folder.write(DRAFT, bytes)?;
    folder.rename(DRAFT, COMPONENT_FILE)?;
    Ok((dir.join(COMPONENT_FILE), inspection))
}

/// The project's manifest, checked and ready to follow a component. It is empty if there is none.
fn manifest_section(dir: &Path) -> Result<Vec<u8>> {
    let path = dir.join(MANIFEST_FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let file = SourceFile::read(&path)?;
    parse_manifest(&file, &grant_syntax())?;
    Ok(section(manifest::SECTION, &file.text))
}

/// A source file of the project that has changed since the last build.
pub fn newer_source(dir: &Path) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let built = modified(&dir.join(COMPONENT_FILE))?;
    let is_source = |path: &Path| {
        [MANIFEST_FILE, CORE_MODULE, "requirements.txt", "package.json"]
            .iter()
            .any(|it| path.ends_with(it))
            || path.extension().is_some_and(|it| {
                ["rs", "py", "js", "cjs", "mjs", "ts", "go", "c", "h", "wit"]
                    .iter()
                    .any(|known| it == *known)
            })
    };
    own_files(dir).into_iter().find(|path| is_source(path) && modified(path) > Some(built))
}

/// Leaves out what tools have put there.
fn own_files(dir: &Path) -> Vec<PathBuf> {
    let is_tools = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with('.')
            || [GENERATED, "node_modules", "target"].contains(&&*name)
            || entry.path().join("pyvenv.cfg").exists()
    };
    let entries =
        fs::read_dir(dir).into_iter().flatten().flatten().filter(|entry| !is_tools(entry));
    entries
        .flat_map(|it| {
            if it.file_type().is_ok_and(|kind| kind.is_dir()) {
                own_files(&it.path())
            } else {
                vec![it.path()]
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_a_source_that_is_newer_than_the_component_makes_it_stale() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, second| {
            let file = fs::File::create(dir.path().join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        };
        write("hook.c", 1);
        write(COMPONENT_FILE, 2);
        write("tests.hcl", 3);
        assert_eq!(newer_source(dir.path()), None);
        ["lib", "node_modules"].iter().for_each(|it| fs::create_dir(dir.path().join(it)).unwrap());
        write("node_modules/a.js", 3);
        assert_eq!(newer_source(dir.path()), None);
        write("lib/a.ts", 3);
        assert_eq!(newer_source(dir.path()), Some(dir.path().join("lib/a.ts")));
    }
}
