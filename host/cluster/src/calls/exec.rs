//! `nomad alloc exec` and `nomad action`.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use piton_driver::{ExecControl, ExecRequest, ExecSession, WindowSize};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::access::check_node_exec;
use super::frames::Frames;
use super::request::{Outcome, Request};
use crate::context::Context;
use crate::rpc::codec::{self, Bytes};

/// The real size follows once the command has started.
const FIRST_SIZE: WindowSize = WindowSize { rows: 24, cols: 80 };

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Input {
    stdin: Stdin,
    tty_size: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Stdin {
    data: Bytes,
    close: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Size {
    height: u16,
    width: u16,
}

pub async fn run(
    cx: &Context,
    request: &Request,
    input: &mut (impl AsyncBufRead + Unpin),
    frames: &mut Frames,
) -> Outcome<()> {
    let held = request.held(cx)?;
    let (task, placement) = (held.alloc.task(request.task())?, held.alloc.placement());
    let job = &placement.job.header;
    if !request.job_id.is_empty() && request.job_id != *job.id {
        return Err(format!(
            "job {} does not have allocation {}",
            request.job_id, request.alloc_id
        )
        .into());
    }
    if !task.spec.driver.is_isolated() {
        check_node_exec(
            &cx.servers,
            request.auth_token.as_ref().map_or("", |it| it.expose()),
            &job.namespace,
        )
        .await?;
    }
    let argv = match &*request.action {
        "" => request.cmd.clone(),
        name => {
            let action = held
                .assignment
                .lock()
                .actions
                .get(&*task.spec.name)
                .and_then(|it| it.get(name).cloned());
            action.ok_or_else(|| format!("the task has no action {name:?}"))?
        }
    };
    let process = held.alloc.process(request.task())?;
    tracing::info!(
        alloc = held.alloc.id().short(),
        task = &*task.spec.name,
        "a server starts a command"
    );
    let ExecSession { stdin, stdout, stderr, control } =
        process.exec(ExecRequest { argv, tty: request.tty.then_some(FIRST_SIZE) }).await?;

    let mut output = stream::select(messages("stdout", stdout), messages("stderr", stderr));
    let send = async {
        while let Some(message) = output.try_next().await? {
            frames.send_json(&message).await?;
        }
        let code = control.wait().await?;
        Ok(frames.send_json(&json!({ "exited": true, "result": { "exit_code": code } })).await?)
    };
    // A caller who leaves takes the command along, whose input must not look complete then.
    tokio::select! { sent = send => sent, left = feed(input, stdin, &control) => left }
}

fn messages(
    name: &'static str,
    reader: Box<dyn AsyncRead + Send + Unpin>,
) -> BoxStream<'static, io::Result<Value>> {
    let data = ReaderStream::new(reader)
        .map_ok(move |data| json!({ name: { "data": BASE64_STANDARD.encode(data) } }));
    data.chain(stream::iter([Ok(json!({ name: { "close": true } }))])).boxed()
}

async fn feed(
    input: &mut (impl AsyncBufRead + Unpin),
    mut stdin: Box<dyn AsyncWrite + Send + Unpin>,
    control: &ExecControl,
) -> Outcome<()> {
    loop {
        let Input { stdin: Stdin { data, close }, tty_size } =
            codec::decode(codec::read(input).await?)?;
        tty_size
            .into_iter()
            .for_each(|it| control.resize(WindowSize { rows: it.height, cols: it.width }));
        // What the command no longer reads is dropped.
        _ = stdin.write_all(&data.0).await;
        if close {
            _ = stdin.shutdown().await;
        }
    }
}
