//! Each bad file in `testdata/invalid` sits beside the exact error that it gives.
//!
//! Run with `UPDATE_ERRORS=1` to write the errors anew, then read the diff.

use std::path::Path;

use super::GRANTS;
use crate::{JobInputs, SourceFile, parse_config, parse_job, parse_volume};

#[test]
fn each_bad_file_gives_its_recorded_error() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/testdata/invalid");
    let paths = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().unwrap() != "error").collect();
    assert!(!paths.is_empty());
    for path in paths {
        let name = path.file_name().unwrap().to_str().unwrap();
        let file = SourceFile::new(name, std::fs::read_to_string(&path).unwrap());
        let error = match name.split('-').next().unwrap() {
            "job" => parse_job(&file, &JobInputs::default()).err(),
            "volume" => parse_volume(&file, &Default::default()).err(),
            "config" => parse_config(&file, &dir, GRANTS).err(),
            other => panic!("no parser for {other} files"),
        };
        let error = error.unwrap_or_else(|| panic!("{name} was accepted"));
        assert!(!format!("{error:?}").contains("hunter2"), "{name} gives a secret away");
        let (recorded, error) = (path.with_extension("error"), format!("{error}\n"));
        if std::env::var_os("UPDATE_ERRORS").is_some() {
            std::fs::write(&recorded, &error).unwrap();
        }
        assert_eq!(error, std::fs::read_to_string(recorded).unwrap());
    }
}
