//! The frames in which a long answer is sent.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::WriteHalf;

use super::request::{DENIED, Failure, Outcome, Request, UNKNOWN};
use crate::rpc;
use crate::rpc::codec::{self, Bytes, encode};

/// An empty frame comes this often, so that no proxy closes a quiet stream.
const QUIET_TIME: Duration = Duration::from_secs(10);

pub struct Frames(pub WriteHalf<rpc::Stream>);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Frame {
    payload: Bytes,
}

/// A part of a file, and the offset after it.
pub struct Part {
    pub file: String,
    pub offset: u64,
    pub data: Vec<u8>,
}

impl Frames {
    async fn send(&mut self, payload: Vec<u8>) -> io::Result<()> {
        codec::write(&mut self.0, &encode(&Frame { payload: Bytes(payload) })).await
    }

    pub async fn send_json(&mut self, message: &Value) -> io::Result<()> {
        self.send(message.to_string().into()).await
    }

    pub async fn send_parts(
        &mut self,
        request: &Request,
        mut parts: BoxStream<'static, io::Result<Part>>,
    ) -> Outcome<()> {
        loop {
            match tokio::time::timeout(QUIET_TIME, parts.next()).await.map(Option::transpose) {
                Err(_) if request.plain_text => {}
                Err(_) => self.send_json(&json!({})).await?,
                Ok(part) => match part? {
                    None => return Ok(()),
                    Some(part) if request.plain_text => self.send(part.data).await?,
                    Some(Part { file, offset, data }) => {
                        self.send_json(&json!({ "File": file, "Offset": offset, "Data": BASE64_STANDARD.encode(data) })).await?;
                    }
                },
            }
        }
    }

    pub async fn fail(&mut self, error: &Failure) -> io::Result<()> {
        let message = error.to_string();
        let is_missing = error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::NotFound);
        let code = if message.starts_with(DENIED) {
            403
        } else if is_missing || message.starts_with(UNKNOWN) {
            404
        } else {
            400
        };
        codec::write(
            &mut self.0,
            &encode(&json!({ "Error": { "Message": message, "Code": code } })),
        )
        .await
    }
}
