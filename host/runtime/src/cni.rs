//! Finds the CNI plugins and networks that the agent's config points to.

use std::path::{Path, PathBuf};

use piton_parser::SourceFile;

const EXTENSIONS: [&str; 3] = ["conflist", "conf", "json"];

/// A file that describes a network.
pub struct NetworkFile {
    pub name: String,
    pub text: String,
}

pub fn find_program(
    name: &str,
    dirs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Option<PathBuf> {
    let mut paths = dirs.into_iter().map(|dir| dir.as_ref().join(name));
    paths.find(|path| !name.contains('/') && path.is_file())
}

/// In the order of their file names, in which other runtimes read them too. An error says what is
/// wrong with a file.
pub fn networks(dir: &Path) -> impl Iterator<Item = Result<NetworkFile, String>> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
    });
    paths.sort();
    paths.into_iter().map(|path| {
        let text = SourceFile::read(&path).map(|file| file.text).unwrap_or_default();
        let json: serde_json::Value = serde_json::from_str(&text)
            .map_err(|error| format!("{} is not JSON: {error}", path.display()))?;
        let name =
            json["name"].as_str().ok_or_else(|| format!("{} has no name", path.display()))?;
        Ok(NetworkFile { name: name.into(), text })
    })
}
