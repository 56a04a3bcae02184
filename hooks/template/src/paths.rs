//! From a path as a job writes it to the path at which this hook sees the file.

/// For `raw_exec` these expand to host paths, which a hook cannot open.
const DIRECTORY_VARIABLES: [(&str, &str); 3] = [
    ("${NOMAD_TASK_DIR}", "local"),
    ("${NOMAD_SECRETS_DIR}", "secrets"),
    ("${NOMAD_ALLOC_DIR}", "../alloc"),
];

/// Paths start from the task's directory, which holds `local` and `secrets` and lies beside `alloc`.
pub fn resolve(written: &str, expand: impl Fn(&str) -> String) -> Result<String, String> {
    let relative = DIRECTORY_VARIABLES
        .iter()
        .find_map(|(name, directory)| Some(format!("{directory}{}", written.strip_prefix(name)?)));
    let expanded = expand(relative.as_deref().unwrap_or(written));

    let mut parts = Vec::new();
    for part in expanded.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    match parts.as_slice() {
        ["local" | "secrets" | "alloc", _, ..] => Ok(format!("/{}", parts.join("/"))),
        ["..", "alloc", file @ ..] if !file.is_empty() => Ok(format!("/alloc/{}", file.join("/"))),
        _ => Err(format!(
            "the path {written:?} is not supported; name a file under local/, secrets/ or alloc/"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(written: &str) -> Result<String, String> {
        resolve(written, |text| {
            text.replace("${NOMAD_TASK_DIR}", "/host/web/local").replace("${UP}", "../..")
        })
    }

    #[test]
    fn every_spelling_of_the_three_directories_works() {
        for (written, path) in [
            ("local/a/b", "/local/a/b"),
            ("./local//a", "/local/a"),
            ("/secrets/a", "/secrets/a"),
            ("alloc/a", "/alloc/a"),
            ("../alloc/data/a", "/alloc/data/a"),
            ("${NOMAD_TASK_DIR}/a", "/local/a"),
            ("${NOMAD_TASK_DIR}/../secrets/a", "/secrets/a"),
            ("${NOMAD_SECRETS_DIR}/a", "/secrets/a"),
            ("${NOMAD_ALLOC_DIR}/a", "/alloc/a"),
        ] {
            assert_eq!(resolved(written).as_deref(), Ok(path));
        }
    }

    #[test]
    fn any_other_place_is_not_supported() {
        for written in [
            "",
            "a.conf",
            "local",
            "../alloc",
            "/etc/a",
            "../local/a",
            "../../alloc/a",
            "local/${UP}/a",
            "${NOMAD_TASK_DIR}x/a",
        ] {
            assert!(resolved(written).unwrap_err().contains("not supported"), "{written}");
        }
    }
}
