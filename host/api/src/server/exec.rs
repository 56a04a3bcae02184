//! Joins an `Exec` call's two streams to a command in a task.

use std::time::Duration;

use futures::{Stream, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::status::status;
use crate::proto::api::exec_request::Input;
use crate::proto::api::exec_response::Output;
use crate::proto::api::{ExecRequest, ExecResponse, TerminalSize};
use crate::{Agent, Command, CommandInput, CommandOutput, Error};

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
    let mut command = Command::new(start.command);
    if let Some(TerminalSize { rows, columns }) = start.terminal {
        command = command.terminal(fit(rows), fit(columns));
    }
    let (input, outputs) =
        agent.exec(&start.alloc_id, &start.task, command).await.map_err(status)?;
    let feeding = AbortOnDropHandle::new(tokio::spawn(feed(requests, input)));
    Ok(outputs.map_ok(move |output| {
        let _ = &feeding;
        let output = match output {
            CommandOutput::Stdout(bytes) => Output::Stdout(bytes),
            CommandOutput::Stderr(bytes) => Output::Stderr(bytes),
            CommandOutput::Exited(code) => Output::ExitCode(code),
        };
        ExecResponse { output: Some(output) }
    }))
}

async fn feed(mut requests: Streaming<ExecRequest>, input: CommandInput) {
    loop {
        match requests.message().await.map(|request| request.map(|it| it.input)) {
            Ok(Some(Some(Input::Stdin(bytes)))) => input.write(bytes).await,
            Ok(Some(Some(Input::Resize(size)))) => {
                input.resize(fit(size.rows), fit(size.columns)).await
            }
            Ok(Some(Some(Input::Start(_)) | None)) => {}
            Ok(None) => return tokio::time::sleep(CANCELLATION_LAG).await,
            Err(_) => return input.kill().await,
        }
    }
}

fn fit(cells: u32) -> u16 {
    cells.try_into().unwrap_or(u16::MAX)
}
