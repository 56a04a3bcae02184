//! `nomad alloc logs`.

use futures::{StreamExt, TryStreamExt};
use piton_driver::LogStream;
use piton_driver::logs::{self, Piece, Position, Reading};
use tokio_util::sync::CancellationToken;

use super::frames::{Frames, Part};
use super::request::{Outcome, Request};
use crate::context::Context;

pub async fn send(cx: &Context, request: &Request, frames: &mut Frames) -> Outcome<()> {
    let alloc = request.held(cx)?.alloc.clone();
    let task = alloc.task(request.task())?.spec.name.clone();
    let dir = alloc.scope().dir.logs();
    let _held = alloc.hold_logs();
    let stream = match &*request.log_type {
        "stdout" => LogStream::Stdout,
        "stderr" => LogStream::Stderr,
        other => return Err(format!("{other:?} is not a log; use stdout or stderr").into()),
    };
    let name = format!("{task}.{}.", request.log_type);
    let files = logs::files(&dir, &task, stream).unwrap_or_default();
    let reading = position(files, request).map_or(Reading::Whole, Reading::From);

    let until = CancellationToken::new();
    let parts = logs::follow(&dir, &task, stream, reading, until.clone())
        .try_filter_map(move |(piece, (index, offset))| {
            std::future::ready(Ok(match piece {
                Piece::Data(data) => Some(Part {
                    file: format!("alloc/logs/{name}{index}"),
                    offset,
                    data: data.into(),
                }),
                Piece::Gap => None,
            }))
        })
        .boxed();
    let ending = async {
        if request.follow {
            alloc.until_task_has_ended(&task).await;
        }
        until.cancel();
        std::future::pending().await
    };
    tokio::select! { sent = frames.send_parts(request, parts) => sent, never = ending => never }
}

/// Nomad counts bytes across all the files that are kept.
fn position(mut files: Vec<(u64, u64)>, request: &Request) -> Option<Position> {
    let mut left =
        request.start(files.iter().fold(0, |sum, (_, length)| length.saturating_add(sum)));
    for (index, length) in &files {
        if left < *length {
            return Some((*index, left));
        }
        left -= length;
    }
    files.pop()
}
