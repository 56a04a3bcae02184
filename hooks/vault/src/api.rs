//! Calls to Vault. An error holds Vault's own words for it, and never a response's data.

use piton_hook::http::Request;
use piton_hook::{Error, Result, call};
use serde_json::Value;

use crate::config::Config;

pub struct Client<'a> {
    config: &'a Config,
    token: String,
}

pub struct Answer {
    pub status: u16,
    pub body: Value,
}

impl<'a> Client<'a> {
    /// With the agent's own token, which is the hook's `secret "token"`.
    pub fn of_agent(config: &'a Config) -> Result<Self> {
        Ok(Self::with(config, call::secret("token")?.trim()))
    }

    pub fn with(config: &'a Config, token: &str) -> Self {
        call::mark_secret(token);
        Self { config, token: token.into() }
    }

    /// `path` is encoded already.
    pub fn get(&self, path: &str) -> Result<Answer> {
        self.send("GET", path, String::new())
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Answer> {
        self.send("POST", path, body.to_string())
    }

    fn send(&self, method: &str, path: &str, body: String) -> Result<Answer> {
        let url = format!("{}/v1/{path}", self.config.address.trim_end_matches('/'));
        let mut request =
            Request::new(method, &url).header("x-vault-token", &self.token).body(body);
        if let Some(namespace) = &self.config.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        let response = request
            .timeout(self.config.timeout.0)
            .send()
            .map_err(|it| Error::from(it).context("Vault"))?;
        Ok(Answer {
            status: response.status,
            body: serde_json::from_slice(&response.body).unwrap_or_default(),
        })
    }
}

impl Answer {
    pub fn words(&self) -> String {
        let errors = self.body["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Vec::from_iter(errors.flat_map(str::split_whitespace)).join(" ")
    }

    /// Whether Vault has judged the request, and said no.
    pub fn is_refusal(&self) -> bool {
        // 412 is a replica that lags, and 429 a rate limit or a standby.
        (400..500).contains(&self.status) && ![412, 429].contains(&self.status)
    }

    pub fn accepted(self) -> Result<Value> {
        let said = format!("Vault answered {}: {}", self.status, self.words());
        match self.status {
            200..300 => Ok(self.body),
            300..400 => Err(Error::recoverable(
                "Vault redirects; configure the address of its active server",
            )),
            _ if self.is_refusal() => Err(said.into()),
            _ => Err(Error::recoverable(said)),
        }
    }
}
