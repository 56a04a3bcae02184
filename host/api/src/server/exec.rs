//! Joins an `Exec` call's two streams to a command in a task.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use piton_driver::{self as driver, ExecControl, ExecSession, WindowSize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::status::status;
use crate::proto::api::exec_request::Input;
use crate::proto::api::exec_response::Output;
use crate::proto::api::{ExecRequest, ExecResponse, TerminalSize};
use crate::{Agent, Error};

/// A cancelled call's requests end as a finished call's do. Its replies are dropped a moment later.
const CANCELLATION_LAG: Duration = Duration::from_millis(50);

/// Dropping the stream kills the command.
pub async fn start(
    agent: &Agent,
    mut requests: Streaming<ExecRequest>,
) -> Result<impl Stream<Item = Result<ExecResponse, Error>> + use<>, Status> {
    let start = match requests.message().await?.and_then(|first| first.input) {
        Some(Input::Start(start)) if !start.command.is_empty() => start,
        _ => return Err(Status::invalid_argument("begin with a `start` that has a command")),
    };
    let request = driver::ExecRequest { argv: start.command, tty: start.terminal.map(window) };
    let session = agent.exec_in(&start.alloc_id, &start.task, request).await.map_err(status)?;
    let ExecSession { stdin, stdout, stderr, control } = session;

    let control = Arc::new(control);
    let feeding = AbortOnDropHandle::new(tokio::spawn(feed(requests, stdin, control.clone())));
    let stdout = ReaderStream::new(stdout).map_ok(|bytes| Output::Stdout(bytes.into()));
    let stderr = ReaderStream::new(stderr).map_ok(|bytes| Output::Stderr(bytes.into()));
    let exit = stream::once(async move {
        let _feeding = feeding;
        control.wait().await.map(Output::ExitCode)
    });
    let outputs = stream::select(stdout, stderr).chain(exit);
    let replies = outputs.map_ok(|output| ExecResponse { output: Some(output) }).map_err(Error::of);
    Ok(agent.until_shutdown(replies))
}

async fn feed(
    mut requests: Streaming<ExecRequest>,
    mut stdin: impl AsyncWrite + Unpin,
    control: Arc<ExecControl>,
) {
    loop {
        let request = match requests.message().await {
            Ok(Some(request)) => request,
            Ok(None) => break,
            Err(_) => {
                control.kill();
                return drop(control.wait().await);
            }
        };
        match request.input {
            // A command is free to close its input and go on.
            Some(Input::Stdin(bytes)) => drop(stdin.write_all(&bytes).await),
            Some(Input::Resize(size)) => control.resize(window(size)),
            Some(Input::Start(_)) | None => {}
        }
    }
    tokio::time::sleep(CANCELLATION_LAG).await;
    let _ = stdin.shutdown().await;
    control.keep_input_ended().await;
}

fn window(size: TerminalSize) -> WindowSize {
    let fit = |cells: u32| cells.try_into().unwrap_or(u16::MAX);
    WindowSize { rows: fit(size.rows), cols: fit(size.columns) }
}
