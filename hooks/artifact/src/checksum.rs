//! The `checksum` option.

use sha2::digest::DynDigest;

pub enum Expected {
    Sum(Vec<u8>),
    /// The URL of a list, as `sha256sum` writes one.
    InFile(String),
    /// It names a variable that is not known yet.
    Unresolved,
}

const KINDS: [(&str, usize); 4] = [("md5", 16), ("sha1", 20), ("sha256", 32), ("sha512", 64)];

impl Expected {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (kind, sum) = text.trim().split_once(':').unwrap_or(("", text.trim()));
        if kind == "file" {
            return Ok(Self::InFile(sum.into()));
        }
        let fits = |sum: &Vec<u8>| {
            KINDS.iter().any(|(name, bytes)| {
                sum.len() == *bytes && (kind.is_empty() || kind.eq_ignore_ascii_case(name))
            })
        };
        let sum = hex::decode(sum).ok().filter(fits);
        sum.map(Self::Sum).ok_or("this checksum is not supported; write md5:, sha1:, sha256: or sha512: and all its digits, or file:URL")
    }
}

/// A file's sum in a list, in GNU's form or BSD's. A list of one bare sum is for any file.
pub fn in_list(list: &str, name: &str) -> Option<Vec<u8>> {
    let of_line = |line: &str| {
        let (sum, file) =
            match line.trim().split_once(" (").and_then(|(_, rest)| rest.split_once(") = ")) {
                Some((file, sum)) => (sum, file),
                None => line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), name)),
            };
        let is_it = file.trim_start().trim_start_matches('*').rsplit('/').next() == Some(name);
        hex::decode(sum)
            .ok()
            .filter(|sum| is_it && KINDS.iter().any(|(_, bytes)| sum.len() == *bytes))
    };
    list.trim_start_matches('\u{feff}').lines().find_map(of_line)
}

/// A sum's length tells its kind.
pub fn hasher(sum: &[u8]) -> Box<dyn DynDigest> {
    match sum.len() {
        16 => Box::new(md5::Md5::default()),
        20 => Box::new(sha1::Sha1::default()),
        32 => Box::new(sha2::Sha256::default()),
        _ => Box::new(sha2::Sha512::default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_in_each_usual_form() {
        let (sum, other) = ("ab".repeat(16), "cd".repeat(16));
        for list in [
            format!("{other}  b\r\n{sum} *dist/a\r\n"),
            format!("MD5 (a) = {sum}"),
            format!("\u{feff}{sum}\n"),
        ] {
            assert_eq!(in_list(&list, "a"), Some(vec![0xab; 16]), "{list}");
        }
        assert_eq!(in_list(&format!("{other}  ba\n"), "a"), None);
    }
}
