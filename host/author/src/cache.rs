//! Where the commands that need no agent keep machine code between runs.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

/// Each build of a Python or JavaScript hook leaves tens of megabytes.
const MAX_KEPT: usize = 16;

/// `PITON_CACHE_DIR`, which is left as it is, or else the user's cache, which is pruned.
pub fn directory() -> Option<PathBuf> {
    let named = std::env::var_os("PITON_CACHE_DIR").filter(|dir| !dir.is_empty());
    named.map(PathBuf::from).or_else(|| {
        let dir = etcetera::base_strategy::Xdg::new().ok()?.cache_dir().join("piton/hooks");
        prune(&dir);
        Some(dir)
    })
}

/// Removes all but the newest. A run that has one of them open is not disturbed.
fn prune(dir: &Path) {
    let files = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = files.collect();
    files.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
    for file in files.iter().skip(MAX_KEPT) {
        _ = std::fs::remove_file(file);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_the_newest_files_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let file = |age: usize| dir.path().join(age.to_string());
        for age in 0..MAX_KEPT + 2 {
            let modified = SystemTime::now() - Duration::from_secs(60 * age as u64);
            std::fs::File::create(file(age)).unwrap().set_modified(modified).unwrap();
        }
        prune(dir.path());
        assert!((0..MAX_KEPT + 2).all(|age| file(age).exists() == (age < MAX_KEPT)));
    }
}
