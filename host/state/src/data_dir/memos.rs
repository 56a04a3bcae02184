//! What hooks remember of an allocation in memory alone. It outlives the agent, and not the machine.

use std::path::PathBuf;
use std::{fs, io};

use parking_lot::Mutex;
use piton_os::{if_found, remove_tree};
use piton_spec::id::HookName;
use sha2::{Digest, Sha256};

use super::alloc::{mount_memory, unmount_memory};
use super::{CLOSED, create_dir};

const MAX_MIB: u64 = 16;

/// Keeps two hooks from each mounting one.
static MOUNTING: Mutex<()> = Mutex::new(());

pub struct Memos(pub(super) PathBuf);

impl Memos {
    pub fn read(&self, hook: &HookName, name: &str) -> io::Result<Option<Vec<u8>>> {
        if_found(fs::read(self.file(hook, name)))
    }

    /// Without `mounts` they are plain files, for where there is no agent and no secret.
    pub fn write(
        &self,
        hook: &HookName,
        name: &str,
        value: Option<&[u8]>,
        mounts: bool,
    ) -> io::Result<()> {
        let file = self.file(hook, name);
        let Some(value) = value else { return if_found(fs::remove_file(file)).map(drop) };
        create_dir(&self.0, CLOSED)?;
        if mounts {
            let _mounting = MOUNTING.lock();
            mount_memory(&self.0, MAX_MIB, CLOSED)?;
        }
        let draft = tempfile::NamedTempFile::new_in(&self.0)?;
        fs::write(&draft, value)?;
        Ok(draft.persist(file).map(drop)?)
    }

    pub fn remove(&self) -> io::Result<()> {
        unmount_memory(&self.0)?;
        remove_tree(&self.0)
    }

    fn file(&self, hook: &HookName, name: &str) -> PathBuf {
        self.0.join(hex::encode(&Sha256::digest(format!("{hook}/{name}"))[..16]))
    }
}
