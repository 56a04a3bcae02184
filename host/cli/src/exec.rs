//! `piton alloc exec`.

use std::io::{self, IsTerminal};
use std::task::{Poll, ready};

use futures::{Stream as _, StreamExt, stream};
use piton_api::proto::api::exec_request::Input;
use piton_api::proto::api::exec_response::Output;
use piton_api::proto::api::{ExecRequest, ExecStart, TerminalSize};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;

use crate::client::{Client, Options};
use crate::failure::{Failure, Outcome};
use crate::of_job::OfJob;
use crate::out::{Stream, TaskOutput};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton alloc exec 5f3a /bin/sh
  piton alloc exec --job web /bin/sh
  piton alloc exec --task web -i=false 5f3a ls -l /local")]
pub struct Args {
    /// The task, if the allocation has several
    #[arg(long)]
    task: Option<String>,
    /// Pass stdin to the command [default: true]
    #[arg(short = 'i', value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    stdin: Option<bool>,
    /// Give the command a terminal [default: if stdin and stdout are terminals]
    #[arg(short = 't', value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    terminal: Option<bool>,
    #[command(flatten)]
    of_job: OfJob,
    /// The allocation's id, or a unique prefix
    id: String,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn run(args: Args, mut client: Client, options: &Options) -> Outcome {
    let task = args.task.unwrap_or_default();
    let alloc_id = args.of_job.resolve(args.id, &task, &mut client, options).await?;
    let stdin = args.stdin.unwrap_or(true);
    let interactive = stdin && io::stdin().is_terminal() && io::stdout().is_terminal();
    let terminal = args.terminal.unwrap_or(interactive);
    let start = Input::Start(ExecStart {
        alloc_id,
        task,
        command: args.command,
        terminal: terminal.then(terminal_size),
    });
    let (failed, mut unreadable) = mpsc::channel(1);
    let inputs = stream::iter([start]).chain(inputs(stdin, terminal, failed)?);
    let requests = inputs.map(|input| ExecRequest { input: Some(input) });
    let mut replies = client.exec(requests).await?.into_inner();

    let _raw = (terminal && stdin).then(RawMode::enter);
    let mut terminated = signal(SignalKind::terminate()).map_err(Failure::other)?;
    let (mut stdout, mut stderr) =
        (TaskOutput::new(Stream::Stdout), TaskOutput::new(Stream::Stderr));
    loop {
        let reply = tokio::select! {
            reply = replies.message() => reply?.ok_or(Failure::Disconnected)?,
            Some(error) = unreadable.recv() => {
                return Err(Failure::other(format_args!("cannot read the input: {error}")));
            }
            // Returning, unlike dying, puts the terminal back.
            _ = terminated.recv() => return Failure::unless_zero(128 + libc::SIGTERM),
        };
        match reply.output {
            // Whoever asks for a terminal wants the command to draw on it.
            Some(Output::Stdout(bytes)) if terminal => Stream::Stdout.write(&bytes)?,
            Some(Output::Stdout(bytes)) => stdout.write(&bytes)?,
            Some(Output::Stderr(bytes)) => stderr.write(&bytes)?,
            Some(Output::ExitCode(code)) => return Failure::unless_zero(code),
            None => {}
        }
    }
}

/// What is typed and each change of the terminal's size, until stdin ends. After a failure, which
/// goes to `failed`, it never ends.
fn inputs(
    stdin: bool,
    terminal: bool,
    failed: mpsc::Sender<io::Error>,
) -> Outcome<stream::BoxStream<'static, Input>> {
    if !stdin {
        return Ok(stream::empty().boxed());
    }
    let mut typed = Box::pin(ReaderStream::new(tokio::io::stdin()));
    let mut has_failed = false;
    let mut resized = signal(SignalKind::window_change()).map_err(Failure::other)?;
    let inputs = stream::poll_fn(move |context| {
        if terminal && resized.poll_recv(context).is_ready() {
            return Some(Input::Resize(terminal_size())).into();
        }
        if has_failed {
            return Poll::Pending;
        }
        match ready!(typed.as_mut().poll_next(context)).transpose() {
            Ok(bytes) => Poll::Ready(bytes.map(|bytes| Input::Stdin(bytes.into()))),
            Err(error) => {
                has_failed = failed.try_send(error).is_ok();
                Poll::Pending
            }
        }
    });
    Ok(inputs.boxed())
}

fn terminal_size() -> TerminalSize {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 => {
            TerminalSize { rows: size.ws_row.into(), columns: size.ws_col.into() }
        }
        _ => TerminalSize { rows: 24, columns: 80 },
    }
}

/// Hands every key, Ctrl-C included, to the command, for as long as it lives.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
