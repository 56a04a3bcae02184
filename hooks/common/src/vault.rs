//! Reading secrets through Vault's KV version 2 API. No error holds a value or a response's body.

use std::collections::BTreeMap;

use piton_hook::http::Request;
use piton_hook::{Error, Result, call};
use serde::Deserialize;
use serde_json::Value;

use crate::settings::Timeout;
use crate::text;

/// A secret's keys and values.
pub type Fields = BTreeMap<String, String>;

/// The `vault` setting. The token is the hook's `secret "token"`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    address: String,
    #[serde(default = "default_mount")]
    mount: String,
    namespace: Option<String>,
    #[serde(default)]
    timeout: Timeout,
}

fn default_mount() -> String {
    "secret".to_owned()
}

impl Vault {
    /// Reads the newest version of the secret at `path`, and marks its values as secret.
    pub fn read(&self, path: &str) -> Result<Fields> {
        let fields =
            self.fetch(path).map_err(|e| e.context(format_args!("Vault secret {path:?}")))?;
        fields.values().for_each(|value| call::mark_secret(value));
        Ok(fields)
    }

    fn fetch(&self, path: &str) -> Result<Fields> {
        let token = call::secret("token")?;
        let mut request = Request::get(&self.url(path)?).header("x-vault-token", token.trim());
        if let Some(namespace) = &self.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        let response = request.timeout(self.timeout.0).send()?;
        fields_of(response.status, &response.body)
    }

    fn url(&self, path: &str) -> Result<String> {
        let mut url = format!("{}/v1", self.address.trim_end_matches('/'));
        for segment in format!("{}/data/{path}", self.mount.trim_matches('/')).split('/') {
            if matches!(segment, "" | "." | "..") {
                return Err("no part of a path may be empty, `.` or `..`".into());
            }
            url.push('/');
            url.push_str(&text::percent_encode(segment));
        }
        Ok(url)
    }
}

/// Fills in the `{name}` placeholders of a configured path.
pub fn path(pattern: &str, values: &[(&str, String)]) -> Result<String> {
    text::fill(pattern, "{", |name| match values.iter().find(|(known, _)| *known == name) {
        // Vault decodes `%2F`, so escaping would not keep job `a/b` out of the secrets of job `a`.
        Some((_, value)) if value.contains('/') => {
            Err(format!("the {name} {value:?} holds a `/`, so it cannot name a secret").into())
        }
        Some((_, value)) => Ok(value.clone()),
        None => {
            let known: Vec<_> = values.iter().map(|(known, _)| format!("{{{known}}}")).collect();
            Err(format!("there is no {{{name}}}; use {}", known.join(", ")).into())
        }
    })
    .map_err(|error| error.context(format_args!("the path {pattern:?}")))
}

/// One key's value.
pub fn field<'a>(fields: &'a Fields, path: &str, key: &str) -> Result<&'a String> {
    fields.get(key).ok_or_else(|| format!("Vault secret {path:?} has no key {key:?}").into())
}

fn fields_of(status: u16, body: &[u8]) -> Result<Fields> {
    let answer = |advice: &str| format!("Vault answered {status}; {advice}");
    match status {
        200 => {}
        401 | 403 => {
            return Err(answer("check the token, and that its policy allows this path").into());
        }
        404 => return Err(answer("create the secret, or check the path and the mount").into()),
        300..=399 => {
            return Err(answer("redirects are not followed, so use the active address").into());
        }
        // 412 is a replica that lags, and 429 a rate limit or a standby.
        412 | 429 | 500.. => {
            return Err(Error::recoverable(answer("it may be sealed or overloaded")));
        }
        _ => return Err(answer("check the address and the mount").into()),
    }
    let mut document: Value = serde_json::from_slice(body).unwrap_or_default();
    let Some(Value::Object(data)) = document.pointer_mut("/data/data").map(Value::take) else {
        return Err(
            "the answer is not a KV version 2 secret; check the address and the mount".into()
        );
    };
    let as_text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(data.into_iter().map(|(key, value)| (key, as_text(value))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_for(job: &str) -> Result<String> {
        let vault: Vault = piton_hook::parse_config(r#"{"address": "http://localhost/"}"#).unwrap();
        vault.url(&path("apps/{job}/db", &[("job", job.to_owned())])?)
    }

    #[test]
    fn a_job_name_stays_text_in_a_path() {
        let url = url_for("a b?c#%2F{job}").unwrap();
        assert_eq!(url, "http://localhost/v1/secret/data/apps/a%20b%3Fc%23%252F%7Bjob%7D/db");
        for job in ["", ".", "..", "a/b", "../other"] {
            assert!(url_for(job).is_err(), "{job}");
        }
    }

    #[test]
    fn an_unknown_placeholder_lists_the_known_ones() {
        let error = path("{jbo}", &[("job", String::new())]).unwrap_err();
        assert_eq!(error.to_string(), r#"the path "{jbo}": there is no {jbo}; use {job}"#);
    }

    #[test]
    fn only_trouble_at_the_server_is_recoverable() {
        let recoverable = |status| matches!(fields_of(status, b""), Err(Error::Recoverable(_)));
        assert_eq!([500, 503, 429].map(recoverable), [true; 3]);
        assert_eq!([200, 307, 400, 403, 404].map(recoverable), [false; 5]);
    }

    #[test]
    fn values_are_text_and_never_reach_an_error() {
        let fields = fields_of(200, br#"{"data": {"data": {"a": "x", "b": [1]}}}"#).unwrap();
        assert_eq!(fields, Fields::from([("a".into(), "x".into()), ("b".into(), "[1]".into())]));
        for status in [200, 403, 500] {
            let error = fields_of(status, br#"{"data": {"data": "hush"}}"#).unwrap_err();
            assert!(!error.to_string().contains("hush"));
        }
    }
}
