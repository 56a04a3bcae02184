//! Reads the whole state file without changing it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableHandle,
};

use super::{FORMAT_TABLE, FORMAT_VERSION, Record, StoreError};

type Tables = BTreeMap<String, Vec<(String, Vec<u8>)>>;

/// Every record in the state file, not yet decoded.
pub struct Contents {
    path: PathBuf,
    tables: Tables,
}

impl Contents {
    /// Checks and reads a copy in memory, since redb repairs a file as it opens it, and a file
    /// that is refused must stay as it was. A missing file has no records.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let damaged = |cause: String| StoreError::Damaged { path: path.to_owned(), cause };
        let bytes = crate::os::if_found(std::fs::read(path))
            .map_err(|error| StoreError::from_redb(path, error.into()))?;
        let (found, tables) = match bytes {
            None => (FORMAT_VERSION, Tables::new()),
            Some(bytes) if bytes.is_empty() => return Err(damaged("it is empty".into())),
            Some(bytes) => std::panic::catch_unwind(|| read_tables(&bytes))
                .map_err(|_| damaged("its pages do not fit together".into()))?
                .map_err(|error| damaged(error.to_string()))?,
        };
        if found > FORMAT_VERSION {
            return Err(StoreError::Newer { path: path.to_owned(), found });
        }
        Ok(Self { path: path.to_owned(), tables })
    }

    /// Whether every record has been taken.
    pub fn is_empty(&self) -> bool {
        self.tables.values().all(Vec::is_empty)
    }

    /// Decodes one table.
    pub fn take<R: Record>(&mut self) -> Result<Vec<R>, StoreError> {
        let rows = self.tables.remove(R::TABLE).unwrap_or_default();
        let decode = |(key, value): (String, Vec<u8>)| {
            // serde's own message may quote the record, which may hold secrets.
            serde_json::from_slice(&value).map_err(|error| StoreError::Damaged {
                path: self.path.clone(),
                cause: format!("record {key:?} in {} fails at byte {}", R::TABLE, error.column()),
            })
        };
        rows.into_iter().map(decode).collect()
    }
}

/// The format version and, if it is one that this build reads, the records.
fn read_tables(bytes: &[u8]) -> Result<(u64, Tables), Box<dyn std::error::Error>> {
    let copy = InMemoryBackend::new();
    copy.set_len(bytes.len() as u64)?;
    copy.write(0, bytes)?;
    let database =
        Database::builder().set_check_integrity_on_open(true).create_with_backend(copy)?;
    let transaction = database.begin_read()?;
    let format = transaction.open_table(FORMAT_TABLE)?;
    let version = format.get("version")?.ok_or("it has no format version")?.value();
    let mut tables = Tables::new();
    for table in transaction.list_tables()? {
        if version > FORMAT_VERSION || table.name() == FORMAT_TABLE.name() {
            continue;
        }
        let rows = tables.entry(table.name().to_owned()).or_default();
        let table = transaction.open_table(TableDefinition::<&str, &[u8]>::new(table.name()))?;
        for row in table.iter()? {
            let (key, value) = row?;
            rows.push((key.value().to_owned(), value.value().to_vec()));
        }
    }
    Ok((version, tables))
}
