//! The Consul agent that the config names.
//!
//! Consul runs the checks of a group's own ports itself, so that they go on while Piton's agent is down.

use std::time::Duration;

use piton_hook::http::{Request, Response};
use piton_hook::{Error, Result, call, connections};
use piton_hook_common::clock::millis;
use piton_hook_common::discovery::{CheckResult, Reading};
use piton_hook_common::settings::Timeout;
use piton_hook_common::text::{percent_encode, url_path};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::block::Probe;
use crate::owner::{Instance, Owner, authority};

/// How long a reported result holds, beyond its interval and its timeout.
const REPORT_SLACK: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// What another hook may read.
const READABLE: [&str; 6] = [
    "kv/",
    "health/service/",
    "catalog/services",
    "catalog/nodes",
    "catalog/node/",
    "catalog/datacenters",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consul {
    address: String,
    /// The name of the hook's `secret` block that holds an ACL token.
    token_secret: Option<String>,
    #[serde(default)]
    timeout: Timeout,
    /// How often templates look again, and registrations are checked.
    #[serde(default)]
    refresh: Timeout,
}

/// What another hook asks.
#[derive(Deserialize)]
pub struct Query {
    /// Without one, it only asks whether there is a Consul.
    path: Option<String>,
    #[serde(default)]
    parameters: Vec<(String, String)>,
}

impl Consul {
    pub fn check(&self) -> Result {
        if !["http://", "https://"].iter().any(|scheme| self.address.starts_with(scheme)) {
            return Err(
                "config.consul.address: write a URL, as in \"http://127.0.0.1:8500\"".into()
            );
        }
        Ok(())
    }

    pub fn port(&self) -> u16 {
        let (scheme, rest) = self.address.split_once("://").unwrap_or_default();
        let written = rest.split('/').next().and_then(|it| it.rsplit_once(':')?.1.parse().ok());
        written.unwrap_or(if scheme == "https" { 443 } else { 80 })
    }

    pub fn refresh_ms(&self) -> u64 {
        millis(self.refresh.0)
    }

    /// Registers a service, unless Consul has it and `is_known` says that it is this one.
    pub fn register(&self, owner: &Owner, instance: &Instance, is_known: bool) -> Result {
        let Instance { service, registration: it, .. } = instance;
        if is_known && self.send("GET", &format!("agent/service/{}", it.id), None)?.is_success() {
            return Ok(());
        }
        let mut checks = Vec::new();
        for (index, (check, result)) in service.checks.iter().zip(&it.checks).enumerate() {
            let target =
                || owner.locate(&check.endpoint, check.task.as_deref()).map(|it| authority(&it));
            let time = |time: Duration| format!("{}ms", millis(time));
            let mut body = match &check.probe {
                Probe::Tcp if owner.is_for_consul(check) => json!({ "TCP": target()? }),
                Probe::Http(http) if owner.is_for_consul(check) => json!({
                    "HTTP": format!("{}://{}{}", http.scheme, target()?, http.path),
                    "Method": http.method,
                    "Header": http.headers,
                    "Body": http.body,
                    "TLSSkipVerify": http.skips_verification,
                }),
                _ => json!({ "TTL": time(check.interval + check.timeout + REPORT_SLACK) }),
            };
            if owner.is_for_consul(check) {
                body["Interval"] = time(check.interval).into();
                body["Timeout"] = time(check.timeout).into();
                body["SuccessBeforePassing"] = check.success_before_passing.into();
                body["FailuresBeforeCritical"] = check.failures_before_critical.into();
            }
            body["CheckID"] = format!("{}-{index}", it.id).into();
            body["Name"] = json!(check.name);
            body["Notes"] = json!(check.notes);
            body["Status"] = json!(result.status);
            checks.push(body);
        }
        let tagged = service.tagged_addresses.iter().map(|(tag, address)| {
            let with_port = address
                .rsplit_once(':')
                .filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
            let with_port = with_port
                .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
            let (host, port) = with_port.unwrap_or((address, it.port));
            (tag.clone(), json!({ "Address": host, "Port": port }))
        });
        let body = json!({
            "ID": it.id, "Name": it.name, "Address": it.address, "Port": it.port, "Tags": it.tags, "Meta": it.meta,
            "TaggedAddresses": Value::from_iter(tagged),
            "EnableTagOverride": service.enable_tag_override,
            "Weights": service.weights.map(|[passing, warning]| json!({ "Passing": passing, "Warning": warning })),
            "Checks": checks,
        });
        accepted(self.send("PUT", "agent/service/register", Some(body))?).map(drop)
    }

    pub fn report(&self, id: &str, index: usize, result: &CheckResult) -> Result {
        let body = json!({ "Status": result.status, "Output": result.output });
        accepted(self.send("PUT", &format!("agent/check/update/{id}-{index}"), Some(body))?)
            .map(drop)
    }

    /// One that Consul lacks is no error, however its version says so.
    pub fn deregister(&self, id: &str) -> Result {
        let response = self.send("PUT", &format!("agent/service/deregister/{id}"), None)?;
        match response.status == 404
            || String::from_utf8_lossy(&response.body).contains("Unknown service")
        {
            true => Ok(()),
            false => accepted(response).map(drop),
        }
    }

    pub fn read(&self, Query { path, parameters }: Query) -> Result<Reading> {
        let mut reading = Reading { body: Value::Null, refresh_ms: self.refresh_ms() };
        let Some(mut path) = path else { return Ok(reading) };
        if path == "catalog/node/" {
            let own: Value =
                serde_json::from_slice(&accepted(self.send("GET", "agent/self", None)?)?)?;
            path += own["Config"]["NodeName"].as_str().unwrap_or_default();
        }
        if !READABLE.iter().any(|start| path.starts_with(start)) {
            return Err("only keys and the catalog can be read from Consul".into());
        }
        let parameters = parameters
            .iter()
            .map(|(key, value)| format!("{}={}", percent_encode(key), percent_encode(value)));
        let response = self.send(
            "GET",
            &format!("{}?{}", url_path(&path)?, Vec::from_iter(parameters).join("&")),
            None,
        )?;
        if response.status != 404 {
            reading.body = serde_json::from_slice(&accepted(response)?)
                .map_err(|_| Error::recoverable("Consul's answer is not JSON"))?;
        }
        Ok(reading)
    }

    fn send(&self, method: &str, path: &str, body: Option<Value>) -> Result<Response> {
        // A check may have set these.
        connections::skip_verification(false)?;
        connections::set_host_header(None);
        let mut request =
            Request::new(method, &format!("{}/v1/{path}", self.address.trim_end_matches('/')));
        if let Some(name) = &self.token_secret {
            request = request.header("x-consul-token", call::secret(name)?.trim());
        }
        let request = request.body(body.map(|it| it.to_string()).unwrap_or_default());
        request
            .timeout(self.timeout.0)
            .max_response_bytes(MAX_ANSWER_BYTES)
            .send()
            .map_err(|error| Error::from(error).context("Consul"))
    }
}

fn accepted(response: Response) -> Result<Vec<u8>> {
    if response.is_success() {
        return Ok(response.body);
    }
    let words: String = String::from_utf8_lossy(&response.body).chars().take(200).collect();
    Err(Error::recoverable(format!("Consul answered {}: {}", response.status, words.trim())))
}
