//! Answers the calls that servers make for Nomad's tools and for its volumes.
//!
//! Servers check the caller's token first. Two checks are left to the node: `access` makes the one
//! for commands, and `files` keeps secrets out of reach.

mod access;
mod allocations;
mod controller;
mod exec;
mod files;
mod frames;
mod logs;
mod mounts;
mod request;
mod stats;

use std::io;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use self::frames::Frames;
use self::request::{Outcome, Request};
use crate::context::Context;
use crate::rpc::codec::{self, encode};
use crate::rpc::{CALLS, STREAMING, Stream};

pub async fn serve(cx: Arc<Context>, mut streams: mpsc::UnboundedReceiver<Stream>) {
    while let Some(mut stream) = streams.recv().await {
        let own = cx.clone();
        cx.node.spawn(async move {
            // A stream ends with an error when its caller has left.
            match stream.read_u8().await {
                Ok(CALLS) => _ = answer_each(&own, &mut stream).await,
                Ok(STREAMING) => return drop(answer_in_frames(&own, stream).await),
                _ => {}
            }
            _ = stream.shutdown().await;
        });
    }
}

async fn answer_each(cx: &Context, stream: &mut Stream) -> io::Result<()> {
    loop {
        let (header, arguments) = (codec::read(stream).await?, codec::read(stream).await?);
        let method = header["ServiceMethod"].as_str().unwrap_or_default();
        let (error, body) = match Box::pin(answer(cx, method, arguments)).await {
            Ok(body) => (String::new(), body),
            Err(error) => (error.to_string(), encode(&json!({}))),
        };
        let header = json!({ "ServiceMethod": method, "Seq": header["Seq"], "Error": error });
        codec::write(stream, &[encode(&header), body].concat()).await?;
    }
}

async fn answer(cx: &Context, method: &str, arguments: Value) -> Outcome<Vec<u8>> {
    if let Some(call) = method.strip_prefix("CSI.Controller") {
        return Ok(encode(&controller::answer(cx, call, codec::decode(arguments)?).await?));
    }
    let request: Request = codec::decode(arguments)?;
    let reply = match method {
        "Allocations.Signal" => allocations::signal(cx, &request).await?,
        "Allocations.Restart" => allocations::restart(cx, &request)?,
        "Allocations.Checks" => allocations::checks(cx, &request)?,
        "Allocations.GarbageCollect" => allocations::collect(cx, Some(&request)).await?,
        "Allocations.GarbageCollectAll" => allocations::collect(cx, None).await?,
        "Allocations.Stats" => stats::of_allocation(cx, &request).await?,
        "ClientStats.Stats" => stats::of_host(cx).await,
        "NodeMeta.Read" => {
            json!({ "Meta": cx.node.config.node.meta, "Static": cx.node.config.node.meta })
        }
        "CSI.NodeDetachVolume" => mounts::detach(cx, &request).await?,
        "CSI.NodeExpandVolume" => mounts::expand(cx, &request).await?,
        "FileSystem.Stat" => return files::stat(cx, request).await,
        "FileSystem.List" => return files::list(cx, request).await,
        _ => return Err(unsupported(method).into()),
    };
    Ok(encode(&reply))
}

async fn answer_in_frames(cx: &Context, mut stream: Stream) -> io::Result<()> {
    let header = codec::read(&mut stream).await?;
    let method = header["Method"].as_str().unwrap_or_default();
    let is_known = matches!(method, "FileSystem.Logs" | "FileSystem.Stream" | "Allocations.Exec");
    codec::write(
        &mut stream,
        &encode(&json!({ "Error": if is_known { String::new() } else { unsupported(method) } })),
    )
    .await?;
    if !is_known {
        return stream.shutdown().await;
    }
    let arguments = codec::read(&mut stream).await?;
    let (input, output) = tokio::io::split(stream);
    let (mut input, mut frames) = (BufReader::new(input), Frames(output));
    let outcome = async {
        let request: Request = codec::decode(arguments)?;
        if method == "Allocations.Exec" {
            return exec::run(cx, &request, &mut input, &mut frames).await;
        }
        let mut nowhere = tokio::io::sink();
        let sending = async {
            if method == "FileSystem.Logs" {
                logs::send(cx, &request, &mut frames).await
            } else {
                files::send(cx, &request, &mut frames).await
            }
        };
        tokio::select! { sent = sending => sent, _ = tokio::io::copy(&mut input, &mut nowhere) => Ok(()) }
    };
    if let Err(error) = Box::pin(outcome).await {
        frames.fail(&error).await?;
    }
    frames.0.shutdown().await
}

fn unsupported(method: &str) -> String {
    format!("this node runs Piton, which does not support {method:?}")
}
