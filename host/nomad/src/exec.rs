//! Commands inside a task: `nomad alloc exec`, and the scripts of checks and templates.

use std::io;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use piton_driver::{ExecControl, ExecRequest, ExecSession, Process, WindowSize};
use piton_spec::units::format_duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use crate::proto::driver::{Chunk, ExecInput, ExecOutput, ExecReply, ExitStatus};

/// Of each stream of a script, which Nomad takes in one message.
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// The exit code of a command that did not start.
const CANNOT_RUN: i32 = 126;

/// Nomad sends the real size once the command has started.
const FIRST_SIZE: WindowSize = WindowSize { rows: 24, cols: 80 };

pub async fn start(
    process: Option<Process>,
    argv: Vec<String>,
    tty: bool,
) -> Result<ExecSession, Status> {
    let process = process.ok_or_else(|| Status::failed_precondition("the task is not running"))?;
    let session = process.exec(ExecRequest { argv, tty: tty.then_some(FIRST_SIZE) }).await;
    session.map_err(|error| Status::failed_precondition(error.to_string()))
}

/// Kills the command if it outlasts the timeout.
pub async fn collect(session: ExecSession, timeout: Duration) -> Result<ExecReply, Status> {
    let late = |_| Status::deadline_exceeded(format!("killed after {}", format_duration(timeout)));
    let (code, stdout, stderr) =
        tokio::time::timeout(timeout, session.output(MAX_OUTPUT_BYTES)).await.map_err(late)??;
    Ok(ExecReply { stdout, stderr, exit: Some(ExitStatus { code, ..ExitStatus::default() }) })
}

/// Dropping the stream kills the command.
pub fn attach(
    session: ExecSession,
    input: Streaming<ExecInput>,
) -> impl Stream<Item = Result<ExecOutput, Status>> {
    let (sender, output) = mpsc::channel(1);
    tokio::spawn(async move {
        let ExecSession { stdin, stdout, stderr, control } = session;
        let stdout = chunks(stdout).map_ok(|it| ExecOutput { stdout: it, ..Default::default() });
        let stderr = chunks(stderr).map_ok(|it| ExecOutput { stderr: it, ..Default::default() });
        let exit = stream::once(control.wait()).map_ok(exited);
        let send = stream::select(stdout, stderr).chain(exit).for_each(|message| async {
            _ = sender.send(message.map_err(Status::from)).await;
        });
        tokio::select! {
            () = send => {}
            () = sender.closed() => {}
            never = feed(input, stdin, &control) => never,
        }
    });
    ReceiverStream::new(output)
}

/// Nomad shows a long error only as "unexpected EOF", so the reason goes out as a shell's would.
pub fn refusal(why: &str) -> impl Stream<Item = ExecOutput> + use<> {
    let stderr = Some(Chunk { data: format!("{why}\r\n").into(), close: false });
    stream::iter([ExecOutput { stderr, ..ExecOutput::default() }, exited(CANNOT_RUN)])
}

fn exited(code: i32) -> ExecOutput {
    let exit = Some(ExitStatus { code, ..ExitStatus::default() });
    ExecOutput { exited: true, exit, ..ExecOutput::default() }
}

fn chunks(reader: impl AsyncRead) -> impl Stream<Item = io::Result<Option<Chunk>>> {
    let data = ReaderStream::new(reader).map_ok(|data| Chunk { data: data.into(), close: false });
    data.chain(stream::iter([Ok(Chunk { data: Vec::new(), close: true })])).map_ok(Some)
}

/// Input that the command no longer reads is dropped.
async fn feed(
    mut input: Streaming<ExecInput>,
    mut stdin: impl AsyncWrite + Unpin,
    control: &ExecControl,
) -> ! {
    while let Ok(Some(message)) = input.message().await {
        if let Some(size) = message.size
            && let (Ok(rows), Ok(cols)) = (size.rows.try_into(), size.cols.try_into())
        {
            control.resize(WindowSize { rows, cols });
        }
        let Chunk { data, close } = message.stdin.unwrap_or_default();
        _ = stdin.write_all(&data).await;
        if close {
            _ = stdin.shutdown().await;
        }
    }
    _ = stdin.shutdown().await;
    std::future::pending().await
}
