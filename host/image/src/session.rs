//! HTTP with one registry: TLS, basic and token authentication, and failures as errors.
//!
//! This sits on `reqwest` because `oci-client` needs a process-wide TLS provider, reads manifests
//! of any size into memory, and panics on a token that is not a valid header.

use std::error::Error;
use std::time::{Duration, SystemTime};

use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use piton_spec::secret::{Secret, redact};
use reqwest::{Client, RequestBuilder, Response, Url, redirect};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::ImageError;
use crate::credentials::Credentials;
use crate::error::printable;
use crate::reference::{Reference, allows_plain_http, is_loopback};

const MAX_REDIRECTS: usize = 10;
/// For tokens and error messages.
const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub struct Session {
    client: Client,
    registry: String,
    /// `…/v2/<repository>/`
    base: Url,
    scope: String,
    credentials: Credentials,
    insecure_registries: Vec<String>,
    /// The scheme and value of the `Authorization` header that last answered a challenge.
    authorization: Mutex<Option<(&'static str, Secret)>>,
}

impl Session {
    /// Blocks while it reads the system's certificates.
    pub fn new(
        reference: &Reference,
        actions: &str,
        credentials: Credentials,
        insecure_registries: Vec<String>,
        stall_timeout: Duration,
    ) -> Result<Self, ImageError> {
        let Reference { registry, repository, .. } = reference;
        let plain = allows_plain_http(registry, &insecure_registries);
        let scheme = if plain { "http" } else { "https" };
        let base = Url::parse(&format!("{scheme}://{}/v2/{repository}/", reference.api_host()))
            .map_err(|error| ImageError::Reference(error.to_string()))?;
        let failed = |error: &dyn Error| connection_error(registry, error);
        let listed = insecure_registries.clone();
        let mut client = Client::builder()
            .tls_backend_preconfigured(
                piton_tls::client_config(plain).map_err(|error| failed(&error))?,
            )
            .user_agent(concat!("piton/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(stall_timeout)
            .read_timeout(stall_timeout)
            .referer(false)
            .redirect(redirect::Policy::custom(move |attempt| {
                match check_scheme(attempt.url(), &listed) {
                    Ok(()) => redirect::Policy::limited(MAX_REDIRECTS).redirect(attempt),
                    Err(error) => attempt.error(error),
                }
            }));
        if is_loopback(registry) {
            client = client.no_proxy();
        }
        Ok(Self {
            client: client.build().map_err(|error| failed(&error))?,
            registry: registry.clone(),
            base,
            scope: format!("repository:{repository}:{actions}"),
            credentials,
            insecure_registries,
            authorization: Mutex::default(),
        })
    }

    /// Resolves a path under the repository, or a location that the registry gave.
    pub fn url(&self, location: &str) -> Result<Url, ImageError> {
        let url = self.base.join(location).map_err(|error| {
            ImageError::Invalid(format!("the registry gave an invalid address: {error}"))
        })?;
        check_scheme(&url, &self.insecure_registries)?;
        Ok(url)
    }

    /// Sends a request, answering a challenge once. `what` names the object in errors.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        what: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, ImageError> {
        // Blobs and uploads may live on other hosts, which get no credentials.
        let is_registry = |url: &Url| url.origin() == self.base.origin();
        let attempt = async || {
            let mut request = finish(self.client.request(method.clone(), url.clone()));
            if let Some((scheme, value)) = &*self.authorization.lock().await
                && is_registry(&url)
            {
                request = request.header(AUTHORIZATION, format!("{scheme} {}", value.expose()));
            }
            request.send().await.map_err(|error| self.failed(error))
        };
        let mut response = attempt().await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && is_registry(response.url())
            && let Some(answer) = self.answer(&response).await?
        {
            *self.authorization.lock().await = Some(answer);
            response = attempt().await?;
        }
        self.accept(response, what).await
    }

    async fn answer(
        &self,
        refusal: &Response,
    ) -> Result<Option<(&'static str, Secret)>, ImageError> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let bearer = headers
            .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else {
            return Ok(self.credentials.basic.clone().map(|basic| ("Basic", basic)));
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let Some(realm) = parameter("realm") else { return Ok(None) };
        let mut url = self.url(&realm)?;
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &self.scope);
        Ok(Some(("Bearer", self.token(url).await?)))
    }

    async fn token(&self, url: Url) -> Result<Secret, ImageError> {
        let mut request = self.client.get(url);
        if let Some(basic) = &self.credentials.basic {
            request = request.header(AUTHORIZATION, format!("Basic {}", basic.expose()));
        }
        let response = request.send().await.map_err(|error| self.failed(error))?;
        let answer = self.json(self.accept(response, "token service").await?).await?;
        let is_token = |it: &&str| !it.is_empty() && it.bytes().all(|b| b.is_ascii_graphic());
        ["token", "access_token"]
            .iter()
            .find_map(|key| answer.get(key)?.as_str().filter(is_token))
            .map(Secret::new)
            .ok_or_else(|| ImageError::Invalid("the registry's token service gave no token".into()))
    }

    async fn accept(&self, response: Response, what: &str) -> Result<Response, ImageError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = retry_after(&response);
        let answer = self.json(response).await.unwrap_or_default();
        let authorization = self.authorization.lock().await;
        let secrets = self.credentials.secrets.iter().chain(authorization.iter().map(|it| &it.1));
        let detail = match answer.pointer("/errors/0/message").and_then(Value::as_str) {
            Some(message) => format!(" ({})", printable(&redact(message, secrets))),
            None => String::new(),
        };
        Err(match status {
            StatusCode::NOT_FOUND => ImageError::NotFound { what: what.into(), detail },
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ImageError::Denied {
                registry: self.registry.clone(),
                detail,
                advice: self.credentials.advice.clone(),
            },
            _ => ImageError::Status { status: status.as_u16(), detail, retry_after },
        })
    }

    /// `null` if the body is not JSON.
    async fn json(&self, response: Response) -> Result<Value, ImageError> {
        let body = self.body(response, MAX_ANSWER_BYTES).await?;
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    pub async fn body(
        &self,
        mut response: Response,
        max_bytes: u64,
    ) -> Result<Vec<u8>, ImageError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failed(error))? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > max_bytes {
                return Err(oversized(max_bytes));
            }
        }
        Ok(body)
    }

    pub fn failed(&self, error: reqwest::Error) -> ImageError {
        if let Some(own) = error.source().and_then(|cause| cause.downcast_ref::<ImageError>()) {
            return own.clone();
        }
        // A redirect's URL may be signed, which makes it a credential.
        connection_error(&self.registry, &error.without_url())
    }
}

/// The header holds seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub fn oversized(max_bytes: u64) -> ImageError {
    ImageError::Invalid(format!("the registry sent more than the {max_bytes} bytes allowed"))
}

/// Reports the innermost cause, since the outer ones say only that a request failed.
fn connection_error(registry: &str, mut error: &dyn Error) -> ImageError {
    while let Some(cause) = error.source() {
        error = cause;
    }
    let mut cause = printable(&error.to_string());
    // The TLS error is wrapped in a way that leaves only its text to go by.
    if cause.contains("InvalidContentType") {
        cause += "; if it speaks plain HTTP, list it in `images { insecure_registries }`";
    } else if cause.contains("UnknownIssuer") {
        cause += "; add its certificate authority to the system's, or to `SSL_CERT_FILE`";
    }
    ImageError::Connection { registry: registry.into(), cause }
}

fn check_scheme(url: &Url, insecure_registries: &[String]) -> Result<(), ImageError> {
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let allowed = url.scheme() == "https"
        || allows_plain_http(&with_port, insecure_registries)
        || (url.port().is_none() && allows_plain_http(host, insecure_registries));
    if allowed { Ok(()) } else { Err(ImageError::PlainHttp(printable(&with_port))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_and_token_services_may_not_leave_https() {
        let listed = ["box".to_string(), "other:81".to_string()];
        let allowed = |url: &str| check_scheme(&Url::parse(url).unwrap(), &listed).is_ok();
        for url in ["https://a.example/", "http://[::1]:5/", "http://box/", "http://other:81/"] {
            assert!(allowed(url), "{url}");
        }
        for url in ["http://a.example/", "http://box:81/", "http://other/"] {
            assert!(!allowed(url), "{url}");
        }
    }
}
