//! The file in which a supervisor notes how far its run has come.
//!
//! The agent locks the file before it asks for a supervisor, and the lock travels with the request.
//! So an unlocked record is final. Each of its parts is written once, into space reserved up front,
//! so that a full disk loses none of them.
//!
//! Later versions read this file, and take a part that they cannot parse for one that was never
//! written. So the parts stay where they are, and a new field needs `#[serde(default)]`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use piton_os::if_found;
use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::procfs::ProcessId;
use crate::{Exit, StartError};

const FILE_NAME: &str = "record";
const PART_BYTES: usize = 4096;
const PARTS: usize = 3;

/// A part of the record.
pub trait Part: Serialize + DeserializeOwned {
    const OFFSET: u64;
}

/// Written before the supervisor does anything else. From then on the task may have run.
#[derive(Serialize, Deserialize)]
pub struct Begun {
    /// PIDs mean nothing once this has changed.
    pub boot: String,
    pub supervisor: ProcessId,
    pub cgroup: Option<Cgroup>,
}

/// Written once the program executes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Started {
    pub task: ProcessId,
    pub init: Option<ProcessId>,
    pub at: SystemTime,
    /// The number of the [protocol](super::wire) that its supervisor speaks.
    #[serde(default = "first_protocol")]
    pub protocol: u32,
}

fn first_protocol() -> u32 {
    1
}

/// Written once every process of the run is gone.
pub type Outcome = Result<Exit, StartError>;

impl Part for Begun {
    const OFFSET: u64 = 0;
}

impl Part for Started {
    const OFFSET: u64 = PART_BYTES as u64;
}

impl Part for Outcome {
    const OFFSET: u64 = 2 * PART_BYTES as u64;
}

/// What a supervisor needs before it exists, so that it can be waited for from the first moment.
pub struct Prepared {
    pub record: Record,
    pub listener: OwnedFd,
}

pub struct Record(File);

impl Record {
    /// Opens the record for a new supervisor. `None` if one holds it, or if its task has run.
    pub fn claim(run_dir: &Path) -> io::Result<Option<Self>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let record = Self(options.open(run_dir.join(FILE_NAME))?);
        if !record.try_lock(FlockOperation::NonBlockingLockExclusive)? {
            return Ok(None);
        }
        if record.read::<Begun>()?.is_some() {
            if !matches!(record.read::<Outcome>()?, Some(Err(_))) {
                return Ok(None);
            }
            record.0.set_len(0)?;
        }
        match fallocate(&record, FallocateFlags::empty(), 0, (PARTS * PART_BYTES) as u64) {
            Err(Errno::OPNOTSUPP) => record.0.write_all_at(&vec![0; PARTS * PART_BYTES], 0)?,
            result => result?,
        }
        Ok(Some(record))
    }

    pub fn open(run_dir: &Path) -> io::Result<Option<Self>> {
        Ok(if_found(File::open(run_dir.join(FILE_NAME)))?.map(Self))
    }

    /// Whether no supervisor is left, and none is on its way.
    pub fn is_final(&self) -> io::Result<bool> {
        let free = self.try_lock(FlockOperation::NonBlockingLockShared)?;
        flock(self, FlockOperation::Unlock)?;
        Ok(free)
    }

    fn try_lock(&self, operation: FlockOperation) -> io::Result<bool> {
        match flock(self, operation) {
            Ok(()) => Ok(true),
            Err(Errno::WOULDBLOCK) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn write<P: Part>(&self, part: &P) -> io::Result<()> {
        let bytes = serde_json::to_vec(part)?;
        if bytes.len() > PART_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write_all_at(&bytes, P::OFFSET)
    }

    /// A part that a power cut has torn counts as not written.
    pub fn read<P: Part>(&self) -> io::Result<Option<P>> {
        let mut bytes = vec![0; PART_BYTES];
        self.0.read_at(&mut bytes, P::OFFSET)?;
        let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        Ok(serde_json::from_slice(text).ok())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

impl From<OwnedFd> for Record {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for Record {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
