//! Hides the text in a job that a variable marks as sensitive, or whose name looks like a secret's.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::secret::{REDACTED, Secret, redact};

/// All that stands under these is hidden.
const CLOSED: [&str; 5] = ["headers", "header", "mount_flags", "password", "payload"];

const PARTS: [&str; 7] =
    ["password", "passwd", "passphrase", "secret", "token", "apikey", "credential"];
const WORDS: [&str; 7] = ["pass", "pwd", "key", "pw", "auth", "authorization", "salt"];

static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(://[^/\s:@]*:)[^\s@]+(@)|(://)[^/\s:@]+(@)|(\w:)[^\s@]+(@(?:tcp|unix)\()")
});
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(--[\w.-]+|\b(?i:password|passwd|requirepass))[ \t]+[=:]?[ \t]*|([\w.-]+)["']?[ \t]*[=:>][ \t]*"#,
    )
});
static PRIVATE_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)(PRIVATE KEY-----\s).*?(\s*-----END|$)"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

fn is_secrets_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    PARTS.iter().any(|part| name.contains(part))
        || WORDS[..3].iter().any(|word| name.ends_with(word))
        || name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| WORDS.contains(&word))
}

/// The value of one of a job's settings, as it may be shown.
pub fn masked_in(sensitive: &[Secret], path: &[&str], value: &Value) -> Value {
    masked(path, &without(sensitive, value))
}

/// With these secrets hidden in its texts and numbers.
pub fn without(secrets: &[Secret], value: &Value) -> Value {
    match value {
        Value::String(text) => redact(text, secrets).into(),
        Value::Number(it) if secrets.contains(&Secret::new(it.to_string())) => REDACTED.into(),
        Value::Array(items) => items.iter().map(|item| without(secrets, item)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| (name.clone(), without(secrets, it))).collect()
        }
        other => other.clone(),
    }
}

/// The value of the setting at this path, as far as names tell what to hide.
pub fn masked(path: &[&str], value: &Value) -> Value {
    let is_closed = path.iter().any(|name| CLOSED.contains(name));
    match value {
        Value::String(_) if is_closed || path.last().is_some_and(|it| is_secrets_name(it)) => {
            REDACTED.into()
        }
        // A signed URL's query is a credential.
        Value::String(url)
            if path.contains(&"artifact")
                && let Some((start, _)) = url.split_once('?') =>
        {
            format!("{}?{REDACTED}", masked_text(start)).into()
        }
        Value::String(text) => masked_text(text).into(),
        Value::Array(items) => {
            let is_flag =
                |it: &str| it.starts_with('-') && !it.contains('=') && is_secrets_name(it);
            let follows_flag = |at: usize| at > 0 && items[at - 1].as_str().is_some_and(is_flag);
            let shown =
                |(at, item)| if follows_flag(at) { REDACTED.into() } else { masked(path, item) };
            items.iter().enumerate().map(shown).collect()
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(name, it)| (name.clone(), masked(&[path, &[name]].concat(), it)))
            .collect(),
        other => other.clone(),
    }
}

fn masked_text(text: &str) -> String {
    let text = PRIVATE_KEY.replace_all(text, format!("${{1}}{REDACTED}${{2}}"));
    let text = LOGIN.replace_all(&text, format!("${{1}}${{3}}${{5}}{REDACTED}${{2}}${{4}}${{6}}"));
    let line = |line: &str| {
        let is_secret =
            |found: &Captures| is_secrets_name(&found[if found.get(1).is_some() { 1 } else { 2 }]);
        let end = SETTING.captures_iter(line).find(is_secret).map(|found| found.get_match().end());
        match end.map(|end| line.split_at(end)) {
            // A template's action only says where a secret comes from.
            Some((start, rest))
                if !rest.is_empty() && !rest.trim_start_matches(['"', '\'']).starts_with("{{") =>
            {
                format!("{start}{REDACTED}")
            }
            _ => line.to_owned(),
        }
    };
    Vec::from_iter(text.split('\n').map(line)).join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_named_like_a_secret_is_hidden_and_the_rest_is_shown() {
        let job = json!({
            "env": { "DB_PASS": "hunter2", "PGPASSWORD": "hunter2", "URL": "pg://me:hunter2@db/x", "KEYBOARD": "de", "accessKey": "hunter2" },
            "args": ["--api-key", "hunter2", "--token=hunter2", "--port", "80", "login --password hunter2", "https://hunter2@h/1", "u:hunter2@tcp(db)/x", "pg://u:a/hunter2@db", "requirepass hunter2", "<password>hunter2</password>"],
            "data": "a: 1\n\"secret\": \"hunter2\"\ntoken = \"{{ .t }}\"\n-----BEGIN PRIVATE KEY-----\nhunter2\n-----END",
            "artifact": [{ "source": "https://h/f?sig=hunter2", "headers": [{ "X": "hunter2" }] }],
        });
        let shown = masked(&[], &job).to_string();
        assert!(!shown.contains("hunter2"), "{shown}");
        for kept in ["\"de\"", "\"80\"", "a: 1", "{{ .t }}", "pg://me:", "https://h/f?"] {
            assert!(shown.contains(kept), "{kept} in {shown}");
        }
    }
}
