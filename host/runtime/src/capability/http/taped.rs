//! A request that has passed the gate, on its way to a stub or through the recording.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use wasmtime_wasi_http::{Error, WasiBody};

use crate::limits::MAX_ARGUMENT_BYTES;
use crate::tape::wire::{Outcome, ToJson, Wire, record};
use crate::tape::{BAD_STUB, Tape};
use crate::types::Pairs;

pub const FUNCTION: &str = "http";

/// The causes that WASI has a code for.
const REFUSED: &str = "connection refused";
const TIMED_OUT: &str = "timed out";

/// A response as a case writes it.
struct Written {
    status: Option<u16>,
    headers: Pairs,
    body: Vec<u8>,
}

record!(Written { status, headers, body });

pub async fn send<F: Future<Output = Result<Response<WasiBody>, Error>>>(
    tape: &Tape,
    url: String,
    request: Request<WasiBody>,
    transmit: impl FnOnce(Request<WasiBody>) -> F,
) -> Result<Response<WasiBody>, Error> {
    let (head, body) = request.into_parts();
    let (rest, sent) = match tape.is_stubbed(FUNCTION) {
        true => {
            let sent = Limited::new(body, MAX_ARGUMENT_BYTES).collect().await;
            (None, sent.ok().map(|sent| sent.to_bytes().to_vec()))
        }
        false => (Some(body), None),
    };
    let headers = tape.is_test().then(|| joined(&head.headers));
    let exchange = tape.begin(
        FUNCTION,
        &[("method", &head.method.as_str()), ("url", &url), ("headers", &headers), ("body", &sent)],
    );
    exchange.hang_if_asked().await;
    let response = match rest {
        Some(body) => transmit(Request::from_parts(head, body)).await,
        None => exchange.read_stub(stubbed).unwrap_or_else(|| Err(error_of(BAD_STUB.into()))),
    };
    exchange.record(|| match &response {
        Ok(it) => {
            let (status, headers) = (Some(it.status().as_u16()), joined(it.headers()));
            Ok(Written { status, headers, body: Vec::new() }.to_json())
        }
        Err(error) => Err(cause(error).into()),
    });
    Ok(response?.map(|body| {
        let recorded = body.map_frame(move |frame| {
            frame.data_ref().inspect(|part| exchange.record_body(part));
            frame
        });
        recorded.boxed_unsync()
    }))
}

fn stubbed(outcome: Outcome) -> Result<Result<Response<WasiBody>, Error>, String> {
    let Written { status, headers, body } = match outcome {
        Ok(response) => Written::from_json(response)?,
        Err(error) => return Ok(Err(error_of(String::from_json(error)?))),
    };
    let mut response = Response::builder().status(status.unwrap_or(200));
    // A secret that was taken out of a captured body has changed its length.
    for (name, value) in headers {
        let is_length = name.eq_ignore_ascii_case("content-length") && !body.is_empty();
        response = response.header(name, if is_length { body.len().to_string() } else { value });
    }
    let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
    response.body(body).map(Ok).map_err(|error| error.to_string())
}

/// Why there is no response, in words.
pub fn cause(error: &Error) -> String {
    match error {
        Error::ConnectionRefused => REFUSED.into(),
        Error::ConnectionTimeout => TIMED_OUT.into(),
        Error::InternalError(Some(cause)) => cause.clone(),
        other => other.to_string(),
    }
}

fn error_of(cause: String) -> Error {
    match &*cause {
        REFUSED => Error::ConnectionRefused,
        TIMED_OUT => Error::ConnectionTimeout,
        _ => Error::InternalError(Some(cause)),
    }
}

/// Sorted by name, with the values of a repeated one joined.
pub fn joined(headers: &HeaderMap) -> Pairs {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in headers {
        all.entry(name.to_string()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
    }
    all.into_iter().map(|(name, values)| (name, values.join(", "))).collect()
}
