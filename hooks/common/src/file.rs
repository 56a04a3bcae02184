//! Writing a file that a task will read.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;

use piton_hook::{Result, ownership};

/// Who may use a new file. Without an id, the agent's own is kept.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    /// The permission bits.
    pub mode: u32,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
}

/// Puts a file in place in one step, with any missing directories above it.
///
/// No running task sees half of it, and a symlink that a task left there is replaced, not followed.
pub fn replace(path: &str, contents: &[u8], access: Access) -> Result {
    let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
    let draft = format!("{directory}/.piton-{:016x}", RandomState::new().hash_one(path));
    let write = || -> Result {
        fs::create_dir_all(directory)?;
        let mut file = File::create_new(&draft)?;
        if access.uid.is_some() || access.gid.is_some() {
            ownership::set_owner(&draft, access.uid, access.gid, false)?;
        }
        ownership::set_mode(&draft, access.mode)?;
        file.write_all(contents)?;
        // A restart may keep the file, so a power cut must not leave it empty.
        file.sync_all()?;
        // A file that is open for writing cannot be executed.
        drop(file);
        Ok(fs::rename(&draft, path)?)
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&draft);
        let root: String = path.split_inclusive('/').take(2).collect();
        // Without the grant the directory is simply not there, and WASI says no more than that.
        let hint = match fs::metadata(root) {
            Ok(_) => "",
            Err(_) => r#" without grant { files = "write" }"#,
        };
        error.context(format_args!("cannot write {path}{hint}"))
    })
}
