//! Where the network namespaces that hooks make for an allocation are kept.

use std::path::PathBuf;
use std::{fs, io};

use piton_os::{if_found, network};
use piton_spec::id::HookName;
use sha2::{Digest, Sha256};

use super::{CLOSED, create_dir};

pub struct Namespaces(pub(super) PathBuf);

impl Namespaces {
    /// `None` unless it exists. A reboot leaves only the file.
    pub fn find(&self, hook: &HookName, name: &str) -> Option<PathBuf> {
        Some(self.path(hook, name)).filter(|path| network::is_namespace(path))
    }

    pub fn create(&self, hook: &HookName, name: &str) -> io::Result<()> {
        create_dir(&self.0, CLOSED)?;
        match self.find(hook, name) {
            Some(_) => Ok(()),
            None => network::create_namespace(&self.path(hook, name)),
        }
    }

    pub fn delete(&self, hook: &HookName, name: &str) -> io::Result<()> {
        network::remove_namespace(&self.path(hook, name))
    }

    /// Whichever hook made them.
    pub fn all(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// Also those that their hooks have left.
    pub fn remove(&self) -> io::Result<()> {
        self.all().iter().try_for_each(|path| network::remove_namespace(path))?;
        if_found(fs::remove_dir(&self.0)).map(drop)
    }

    /// What CNI plugins know it by.
    pub fn digest(hook: &HookName, name: &str) -> String {
        hex::encode(&Sha256::digest(format!("{hook}/{name}"))[..6])
    }

    fn path(&self, hook: &HookName, name: &str) -> PathBuf {
        self.0.join(Self::digest(hook, name))
    }
}
