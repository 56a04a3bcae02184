//! Ids of volumes and snapshots, which are safe as file names. A volume's follows from its name.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::request::required;

/// How much of a name shows in its id, for people who look at the directory.
const MAX_LABEL_BYTES: usize = 48;
const HASH_DIGITS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Volume,
    Snapshot,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Volume, Self::Snapshot];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Volume => "volume",
            Self::Snapshot => "snapshot",
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Volume => "vol-",
            Self::Snapshot => "snap-",
        }
    }

    pub fn not_found(self, id: &str) -> Error {
        let listing = match self {
            Self::Volume => "the external id that `piton volume status` shows",
            Self::Snapshot => "the id that `piton volume snapshot list` shows",
        };
        Error::NotFound(format!("there is no {} {id:?}; give {listing}", self.noun()))
    }
}

/// Such as `vol-data-1f3a5c7e9b2d4f60`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    text: String,
    pub kind: Kind,
    pub hash: u64,
}

impl Id {
    pub fn for_name(kind: Kind, name: &str) -> Self {
        let digest = Sha256::new().chain_update(kind.prefix()).chain_update(name).finalize();
        let hash = digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        let label: String =
            name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(MAX_LABEL_BYTES).collect();
        Self { text: format!("{}{label}-{hash:0HASH_DIGITS$x}", kind.prefix()), kind, hash }
    }

    /// An id with the same label that nothing has had before.
    pub fn fresh(&self) -> Self {
        let hash = fastrand::u64(..);
        Self { text: format!("{}{hash:0HASH_DIGITS$x}", self.label()), kind: self.kind, hash }
    }

    /// All but the hash.
    pub fn label(&self) -> &str {
        &self.text[..self.text.len() - HASH_DIGITS]
    }

    /// `None` for text that no name leads to.
    pub fn parse(kind: Kind, text: &str) -> Option<Self> {
        let (label, hash) = text.strip_prefix(kind.prefix())?.rsplit_once('-')?;
        if label.len() > MAX_LABEL_BYTES || hash.len() != HASH_DIGITS || !text.chars().all(is_plain)
        {
            return None;
        }
        Some(Self { text: text.to_owned(), kind, hash: u64::from_str_radix(hash, 16).ok()? })
    }

    /// Reads a request's field, for calls to which an unknown id means "nothing to do".
    pub fn if_valid(kind: Kind, text: &str) -> Result<Option<Self>> {
        required(&format!("the {} id", kind.noun()), text)?;
        Ok(Self::parse(kind, text))
    }

    /// Reads a request's field.
    pub fn of(kind: Kind, text: &str) -> Result<Self> {
        Self::if_valid(kind, text)?.ok_or_else(|| kind.not_found(text))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_')
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
