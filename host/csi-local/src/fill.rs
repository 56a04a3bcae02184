//! Makes a volume's or a snapshot's data: empty, or as a copy of another's at one moment.

use std::fs::File;
use std::io;

use piton_os::{Context, fd_path};

use crate::Plugin;
use crate::copy::{CHANGED, copy_tree};
use crate::data::Data;
use crate::error::{Error, Result};
use crate::freeze::while_frozen;
use crate::id::Id;
use crate::request::set_mode;
use crate::store::Record;

/// Tasks run as any user, and each should be able to write to a new volume.
const DEFAULT_MODE: u32 = 0o777;

/// A task that starts during a copy is not frozen, and spoils it. The next attempt freezes it too.
const COPY_ATTEMPTS: usize = 3;

impl Plugin {
    /// The caller holds the locks of `id` and of `source`. When this returns, the data is on disk.
    pub fn add(&self, id: &Id, record: &Record, source: Option<&Id>) -> Result<()> {
        let attempt = || {
            self.store.insert(id, record, |dir| {
                let top = Data::create(dir, record.disk_bytes)?;
                match source {
                    Some(source) => self.copy(source, &top)?,
                    None => set_mode(&fd_path(&top), DEFAULT_MODE)?,
                }
                record.ownership.apply(&fd_path(&top))?;
                let is_one_directory = source.is_none() && record.disk_bytes.is_none();
                let synced = if is_one_directory {
                    top.sync_all()
                } else {
                    rustix::fs::syncfs(&top).map_err(io::Error::from)
                };
                Ok(synced.context(format_args!("sync {id}"))?)
            })
        };
        let is_spoilt =
            |outcome: &Result<()>| matches!(outcome, Err(Error::Io(it)) if it.kind() == CHANGED);
        let mut outcome = attempt();
        for _ in 1..COPY_ATTEMPTS {
            if is_spoilt(&outcome) {
                outcome = attempt();
            }
        }
        outcome.map_err(|error| match error {
            Error::Io(error) if error.kind() == CHANGED => Error::Precondition(format!(
                "{error}, so the volume has a writer that the plugin cannot see and freeze; stop it first"
            )),
            Error::Io(error) if error.kind() == io::ErrorKind::Unsupported => {
                Error::Precondition(error.to_string())
            }
            error => error,
        })
    }

    fn copy(&self, source: &Id, to: &File) -> Result<()> {
        let from = self.store.data(source).open()?;
        while_frozen(self.signature(source)?.as_ref(), || Ok(copy_tree(&from, to)?))
    }
}
