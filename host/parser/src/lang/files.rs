//! The files that a job reads with `file()` and its kin.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::source::read_bytes;

/// Where contents come from, and which were used.
#[derive(Default)]
pub struct Files<'a> {
    /// Contents that came with the job, by the path as it is written. `None` outside job files.
    pub given: Option<&'a BTreeMap<String, String>>,
    /// `None` keeps the job away from this machine's disk.
    pub base_dir: Option<&'a Path>,
    pub used: BTreeMap<String, String>,
}

impl Files<'_> {
    pub(super) fn read(&mut self, path: &str) -> Result<String, String> {
        let given = self.given.ok_or("only a job file can read other files")?;
        let text = match (self.used.get(path).or_else(|| given.get(path)), self.on_disk(path)) {
            (Some(text), _) => text.clone(),
            (None, None) => return Err("the file was not sent along with the job".into()),
            // A pipe would block for ever.
            (None, Some(path)) if !path.is_file() => {
                return Err(format!("there is no file at {}", path.display()));
            }
            (None, Some(path)) => {
                // Every byte is kept, a byte order mark too, since the job may pass the text on.
                let name = path.display().to_string();
                let bytes = read_bytes(&name, std::fs::File::open(&path));
                let bytes = bytes.map_err(|error| format!("{name}: {}", error.cause))?;
                String::from_utf8(bytes).map_err(|_| format!("{name}: this is not UTF-8 text"))?
            }
        };
        self.used.insert(path.into(), text.clone());
        Ok(text)
    }

    /// A file that exists is recorded, so that the answer is the same away from this disk.
    pub(super) fn exists(&mut self, path: &str) -> Result<bool, String> {
        let given = self.given.ok_or("only a job file can look for other files")?;
        let exists = given.contains_key(path) || self.on_disk(path).is_some_and(|p| p.is_file());
        if exists {
            self.read(path)?;
        }
        Ok(exists)
    }

    /// `abspath()` or `pathexpand()`. The answer is recorded like a file, since it depends on the
    /// machine that the job is submitted from.
    pub(super) fn whole_path(&mut self, function: &str, path: &str) -> Result<String, String> {
        let given = self.given.ok_or("only a job file can use this function")?;
        let call = format!("\0{function} {path}");
        let in_home =
            path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let whole = match (given.get(&call), function, in_home) {
            (Some(whole), ..) => return Ok(self.used.entry(call).or_insert(whole.clone()).clone()),
            (_, "pathexpand", None) => return Ok(path.into()),
            _ if self.base_dir.is_none() && !path.starts_with('/') => None,
            (_, "pathexpand", Some(rest)) => {
                std::env::home_dir().map(|home| home.join(rest.trim_start_matches('/')))
            }
            _ => std::path::absolute(self.on_disk(path).unwrap_or(path.into())).ok(),
        };
        let whole = whole.ok_or("the path was not sent along with the job")?;
        let whole = whole.components().collect::<PathBuf>().display().to_string();
        self.used.insert(call, whole.clone());
        Ok(whole)
    }

    fn on_disk(&self, path: &str) -> Option<PathBuf> {
        self.base_dir.map(|dir| dir.join(path))
    }
}
