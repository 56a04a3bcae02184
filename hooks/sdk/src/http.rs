//! A small blocking HTTP client. It reaches only what the `http` and `own_ports` grants allow.
//!
//! It follows no redirect, and its errors never hold a URL's path or a header's value, where
//! tokens are often kept.
//!
//! ```no_run
//! # fn main() -> piton_hook::Result {
//! let response = piton_hook::http::Request::get("http://127.0.0.1:8080/ready").send()?;
//! assert!(response.is_success());
//! # Ok(()) }
//! ```

use std::fmt;
use std::io::{self, Read};
use std::time::Duration;

use wasip2::http::outgoing_handler;
use wasip2::http::types::{ErrorCode, Fields, Method, OutgoingRequest, Scheme};

pub use crate::http_body::Body;
use crate::http_body::{self, Limit};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A request that has yet to be sent.
#[must_use]
pub struct Request {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    timeout: Duration,
    max_response_bytes: usize,
}

/// A server's answer, whatever its status.
#[non_exhaustive]
pub struct Response<B = Vec<u8>> {
    /// The status code.
    pub status: u16,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The whole body, or a [`Body`] to read.
    pub body: B,
}

/// Why there is no response. `?` makes a timeout or a connection error recoverable, and fails on
/// the others.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The URL, the method or a header is malformed.
    Invalid(String),
    /// The `http` grant does not list this host and port.
    Denied(String),
    /// The exchange took longer than this.
    TimedOut(Duration),
    /// The response's body is longer than this many bytes.
    TooLarge(usize),
    /// The server could not be reached, or broke off.
    Connection(String),
}

impl Request {
    /// A request with the given method, such as `PUT`.
    pub fn new(method: &str, url: &str) -> Self {
        Self {
            method: method.to_owned(),
            url: url.to_owned(),
            headers: Vec::new(),
            body: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            max_response_bytes: DEFAULT_MAX_RESPONSE_BYTES,
        }
    }

    /// A `GET` request.
    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    /// A `POST` request.
    pub fn post(url: &str) -> Self {
        Self::new("POST", url)
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Limits the whole exchange, or each wait of one that streams. The default is 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Limits the response's body. The default is 1 MiB.
    pub fn max_response_bytes(self, max_response_bytes: usize) -> Self {
        Self { max_response_bytes, ..self }
    }

    /// Sends the request, and waits for the whole response.
    pub fn send(self) -> Result<Response, Error> {
        let Response { status, headers, body } =
            self.exchange(&self.body[..], self.own_length(), Limit::in_all(self.timeout))?;
        let (mut bytes, most) = (Vec::new(), self.max_response_bytes);
        let read = body.take((most as u64).saturating_add(1)).read_to_end(&mut bytes);
        if read.map_err(|error| self.error(&error))? > most {
            return Err(Error::TooLarge(most));
        }
        Ok(Response { status, headers, body: bytes })
    }

    /// Sends the request, and returns once the response has begun. Its body may have any size.
    pub fn stream(self) -> Result<Response<Body>, Error> {
        self.exchange(&self.body[..], self.own_length(), Limit::on_each_wait(self.timeout))
    }

    /// As [`Request::stream`], and sends all that `body` gives. Some servers need its `length`.
    pub fn upload(self, body: impl Read, length: Option<u64>) -> Result<Response<Body>, Error> {
        self.exchange(body, length, Limit::on_each_wait(self.timeout))
    }

    fn own_length(&self) -> Option<u64> {
        let has_body = !self.body.is_empty() || !matches!(&*self.method, "GET" | "HEAD");
        has_body.then_some(self.body.len() as u64)
    }

    fn exchange(
        &self,
        source: impl Read,
        length: Option<u64>,
        limit: Limit,
    ) -> Result<Response<Body>, Error> {
        let url = Url::parse(&self.url)?;
        let request = self.outgoing(&url, length)?;
        let body = request.body().map_err(|()| broken("request"))?;
        let pending = outgoing_handler::handle(request, None).map_err(|code| url.error(code))?;

        http_body::write(body, source, limit).map_err(|error| self.error(&error))?;
        limit.wait_for(&pending.subscribe()).map_err(|error| self.error(&error))?;
        let Some(Ok(outcome)) = pending.get() else { return Err(broken("response")) };
        let response = outcome.map_err(|code| url.error(code))?;

        let headers = response.headers().entries().into_iter();
        let body = response.consume().ok().and_then(|body| Body::new(body, limit));
        Ok(Response {
            status: response.status(),
            headers: headers
                .map(|(name, value)| (name.to_lowercase(), String::from_utf8_lossy(&value).into()))
                .collect(),
            body: body.ok_or_else(|| broken("response"))?,
        })
    }

    fn error(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::TimedOut => Error::TimedOut(self.timeout),
            _ => Error::Connection(error.to_string()),
        }
    }

    fn outgoing(&self, url: &Url, length: Option<u64>) -> Result<OutgoingRequest, Error> {
        let invalid = |part: &str| Error::Invalid(format!("{part} is not valid"));
        let headers = Fields::new();
        let length = length.map(|length| ("content-length".to_owned(), length.to_string()));
        for (name, value) in self.headers.iter().chain(&length) {
            headers
                .append(name, value.as_bytes())
                .map_err(|_| invalid(&format!("the header {name:?}")))?;
        }
        let request = OutgoingRequest::new(headers);
        let scheme = if url.tls { Scheme::Https } else { Scheme::Http };
        let method = Method::Other(self.method.clone());
        request.set_method(&method).map_err(|()| invalid("the method"))?;
        request.set_scheme(Some(&scheme)).map_err(|()| invalid("the URL's scheme"))?;
        request.set_authority(Some(&url.authority)).map_err(|()| invalid("the URL's host"))?;
        request.set_path_with_query(Some(&url.path)).map_err(|()| invalid("the URL's path"))?;
        Ok(request)
    }
}

impl<B> Response<B> {
    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

#[derive(Debug, PartialEq)]
struct Url {
    tls: bool,
    authority: String,
    path: String,
}

impl Url {
    fn parse(url: &str) -> Result<Self, Error> {
        let invalid = |why: &str| Error::Invalid(format!("a URL {why}"));
        let uri: ::http::Uri =
            url.parse().map_err(|why| invalid(&format!("is malformed: {why}")))?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme));
        let scheme = scheme.ok_or_else(|| invalid("must start with http:// or https://"))?;
        let authority = uri.authority().map(ToString::to_string).filter(|it| !it.contains('@'));
        Ok(Self {
            tls: scheme == "https",
            authority: authority
                .ok_or_else(|| invalid("needs a host, with no user or password"))?,
            path: uri.query().map_or(uri.path().into(), |query| format!("{}?{query}", uri.path())),
        })
    }

    fn error(&self, code: ErrorCode) -> Error {
        match code {
            ErrorCode::HttpRequestDenied => Error::Denied(self.authority.clone()),
            ErrorCode::ConnectionRefused => {
                Error::Connection(format!("{}: connection refused", self.authority))
            }
            ErrorCode::InternalError(Some(cause)) => {
                Error::Connection(format!("{}: {cause}", self.authority))
            }
            other => {
                let cause = format!("{other:?}").replace("ErrorCode::", "");
                Error::Connection(format!("{}: {cause}", self.authority))
            }
        }
    }
}

fn broken(part: &str) -> Error {
    Error::Connection(format!("the {part} broke off"))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(cause) => f.write_str(cause),
            Self::Denied(host) => {
                write!(f, "the request was denied, since the hook's `http` grant lacks {host:?}")
            }
            Self::TimedOut(timeout) => write!(f, "no answer within {} ms", timeout.as_millis()),
            Self::TooLarge(bytes) => write!(f, "the response is longer than {bytes} bytes"),
            Self::Connection(cause) => write!(f, "the connection failed: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::TimedOut(_) | Error::Connection(_) => Self::recoverable(error),
            Error::Invalid(_) | Error::Denied(_) | Error::TooLarge(_) => Self::failed(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_splits_into_host_and_path() {
        let url = |tls, host: &str, path: &str| {
            Ok(Url { tls, authority: host.into(), path: path.into() })
        };
        assert_eq!(Url::parse("http://[::1]:80/a/b?c#d"), url(false, "[::1]:80", "/a/b?c"));
        assert_eq!(Url::parse("https://localhost"), url(true, "localhost", "/"));
        assert_eq!(Url::parse("http://localhost?a=/b"), url(false, "localhost", "/?a=/b"));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in ["localhost/hush", "ftp://localhost/hush", "http:///hush", "http://a:hush@b/"] {
            assert!(!Url::parse(url).unwrap_err().to_string().contains("hush"), "{url}");
        }
    }
}
