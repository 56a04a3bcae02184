//! Runs a command inside a task.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use piton_driver::{ExecControl, ExecRequest, ExecSession, WindowSize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;

use crate::allocations::task_of;
use crate::error::{Error, ErrorKind, Result};
use crate::{Agent, Updates};

/// What [`Agent::exec`] runs.
#[derive(Debug, Clone)]
#[must_use]
pub struct Command {
    argv: Vec<String>,
    terminal: Option<(u16, u16)>,
}

impl Command {
    /// A program and its arguments. No shell reads them.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), terminal: None }
    }

    /// Gives it a terminal. All its output then comes as stdout.
    pub fn terminal(self, rows: u16, columns: u16) -> Self {
        Self { terminal: Some((rows, columns)), ..self }
    }
}

/// What comes from a [`Command`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandOutput {
    /// A part of its stdout.
    Stdout(Vec<u8>),
    /// A part of its stderr.
    Stderr(Vec<u8>),
    /// Its exit code, or 128 plus the signal's number. It comes last.
    Exited(i32),
}

/// What goes to a [`Command`], in order. Dropping it ends the command's input. Once the command has
/// ended or closed its input, the methods do nothing.
#[derive(Debug)]
pub struct CommandInput(mpsc::Sender<Input>);

enum Input {
    Bytes(Vec<u8>),
    Resize(WindowSize),
    Kill,
}

impl CommandInput {
    /// Writes to its stdin. It waits while the command does not read.
    pub async fn write(&self, bytes: impl Into<Vec<u8>>) {
        _ = self.0.send(Input::Bytes(bytes.into())).await;
    }

    /// Changes the size of its terminal, if it has one.
    pub async fn resize(&self, rows: u16, columns: u16) {
        _ = self.0.send(Input::Resize(WindowSize { rows, cols: columns })).await;
    }

    /// Kills it, and does not end its input first: it could take a part of that for the whole.
    pub async fn kill(self) {
        _ = self.0.send(Input::Kill).await;
    }
}

impl Agent {
    /// Runs a command inside a running task, as its user and within its sandbox. An empty `task`
    /// stands for the only main one. Dropping the output kills the command.
    pub async fn exec(
        &self,
        allocation: &str,
        task: &str,
        command: Command,
    ) -> Result<(CommandInput, Updates<Result<CommandOutput>>)> {
        let Command { argv, terminal } = command;
        if argv.is_empty() {
            return Err(ErrorKind::Invalid.because("the command is empty; name a program"));
        }
        self.check_ready()?;
        let alloc = self.alloc(allocation)?;
        let process = alloc
            .process(Some(&task_of(&alloc, task)?))
            .map_err(|why| ErrorKind::Refused.because(why))?;
        let request =
            ExecRequest { argv, tty: terminal.map(|(rows, cols)| WindowSize { rows, cols }) };
        let session = process.exec(request).await.map_err(|why| ErrorKind::Refused.because(why))?;

        let ExecSession { stdin, stdout, stderr, control } = session;
        let control = Arc::new(control);
        let (input, inputs) = mpsc::channel(1);
        let feeding = AbortOnDropHandle::new(tokio::spawn(feed(inputs, stdin, control.clone())));
        let stdout = ReaderStream::new(stdout).map_ok(|it| CommandOutput::Stdout(it.into()));
        let stderr = ReaderStream::new(stderr).map_ok(|it| CommandOutput::Stderr(it.into()));
        let exit = stream::once(async move {
            let _feeding = feeding;
            control.wait().await.map(CommandOutput::Exited)
        });
        let outputs = stream::select(stdout, stderr).chain(exit).map_err(Error::of);
        Ok((CommandInput(input), self.until_shutdown(outputs)))
    }
}

async fn feed(
    mut inputs: mpsc::Receiver<Input>,
    mut stdin: impl AsyncWrite + Unpin,
    control: Arc<ExecControl>,
) {
    while let Some(input) = inputs.recv().await {
        match input {
            Input::Bytes(bytes) => drop(stdin.write_all(&bytes).await),
            Input::Resize(size) => control.resize(size),
            Input::Kill => {
                control.kill();
                return drop(control.wait().await);
            }
        }
    }
    _ = stdin.shutdown().await;
    control.keep_input_ended().await;
}
