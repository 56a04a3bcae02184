//! Reads the whole state file without changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableHandle,
};
use serde::de::DeserializeOwned;

use super::{FORMAT_TABLE, FORMAT_VERSION, Record, StoreError, migrate};

/// By table, and then by key.
pub type Tables = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// What must be written to bring a file to the current format.
pub struct Migration {
    pub(super) from: u64,
    /// Each table and key with its new value, or `None` to delete it.
    pub(super) changes: Vec<(String, String, Option<Vec<u8>>)>,
}

/// Every record in the state file, in the current format and not yet decoded.
pub struct Contents {
    path: PathBuf,
    tables: Tables,
    /// Set if the file itself has an earlier format.
    pub migration: Option<Migration>,
}

impl Contents {
    /// Records of the current format.
    pub fn new(path: &Path, tables: Tables) -> Self {
        Self { path: path.to_owned(), tables, migration: None }
    }

    pub fn damaged(&self, cause: String) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), cause }
    }

    /// Checks and reads a copy in memory, since redb repairs a file as it opens it, and a file
    /// that is refused must stay as it was. A missing file has no records.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let damaged = |cause: String| StoreError::Damaged { path: path.to_owned(), cause };
        let bytes = piton_os::if_found(std::fs::read(path))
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
        let mut contents = Self::new(path, tables);
        if found < FORMAT_VERSION {
            contents.migrate(found)?;
        }
        Ok(contents)
    }

    fn migrate(&mut self, from: u64) -> Result<(), StoreError> {
        let mut before = migrate::Records::new();
        for (table, rows) in &self.tables {
            let decode = |(key, value): (&String, &Vec<u8>)| {
                Ok((key.clone(), self.decode(table, key, value)?))
            };
            before.insert(table.clone(), rows.iter().map(decode).collect::<Result<_, _>>()?);
        }
        let mut after = before.clone();
        migrate::run(from, &mut after);

        let keys = before.iter().chain(&after);
        let keys: BTreeSet<_> =
            keys.flat_map(|(table, rows)| rows.keys().map(move |key| (table, key))).collect();
        let mut changes = Vec::new();
        for (table, key) in keys {
            let [old, new] = [&before, &after].map(|records| records.get(table)?.get(key));
            if old != new {
                let value = new.map(|value| value.to_string().into_bytes());
                let rows = self.tables.entry(table.clone()).or_default();
                match &value {
                    Some(value) => rows.insert(key.clone(), value.clone()),
                    None => rows.remove(key),
                };
                changes.push((table.clone(), key.clone(), value));
            }
        }
        self.migration = Some(Migration { from, changes });
        Ok(())
    }

    /// Whether every record has been taken.
    pub fn is_empty(&self) -> bool {
        self.tables.values().all(BTreeMap::is_empty)
    }

    /// Decodes one table.
    pub fn take<R: Record>(&mut self) -> Result<Vec<R>, StoreError> {
        let rows = self.tables.remove(R::TABLE).unwrap_or_default();
        rows.into_iter().map(|(key, value)| self.decode(R::TABLE, &key, &value)).collect()
    }

    fn decode<T: DeserializeOwned>(
        &self,
        table: &str,
        key: &str,
        value: &[u8],
    ) -> Result<T, StoreError> {
        // serde's own message may quote the record, which may hold secrets.
        serde_json::from_slice(value).map_err(|error| {
            self.damaged(format!("record {key:?} in {table} fails at byte {}", error.column()))
        })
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
            rows.insert(key.value().to_owned(), value.value().to_vec());
        }
    }
    Ok((version, tables))
}
