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
        ["local" | "secrets" | "alloc", ..] => Ok(format!("/{}", parts.join("/"))),
        ["..", "alloc", ..] => Ok(format!("/{}", parts[1..].join("/"))),
        ["..", ..] => Err(format!(
            "the path {written:?} is not supported; name one in the task's directory, or under alloc/"
        )),
        _ => Ok([&["/task"], &parts[..]].concat().join("/")),
    }
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn a_path_stays_in_the_tasks_directory_or_the_shared_one() {
        let resolved = |written| resolve(written, |text| text.replace("${UP}", "../..")).ok();
        for (written, seen) in [
            ("local/a", "/local/a"),
            ("/local//./b/../a", "/local/a"),
            ("${NOMAD_TASK_DIR}/a", "/local/a"),
            ("${NOMAD_SECRETS_DIR}/a", "/secrets/a"),
            ("${NOMAD_ALLOC_DIR}/data/a", "/alloc/data/a"),
            ("../alloc/a", "/alloc/a"),
            ("local/", "/local"),
            ("etc/a.conf", "/task/etc/a.conf"),
            ("/a", "/task/a"),
            (".", "/task"),
        ] {
            assert_eq!(resolved(written).as_deref(), Some(seen), "{written}");
        }
        for written in
            ["..", "../other/local/a", "local/../../a", "local/${UP}/a", "${NOMAD_ALLOC_DIR}/../a"]
        {
            assert_eq!(resolved(written), None, "{written}");
        }
    }
}
