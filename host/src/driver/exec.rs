//! The agent's side of a command that runs inside a task.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OnceCell;

use super::run::Run;
use super::wire::{AsyncChannel, Channel, Reply, Report, Request, register};
use super::{StartError, sys};

/// What Ctrl-D sends: a terminal's only way to say that the input has ended.
const END_OF_INPUT: &[u8] = b"\x04";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExecRequest {
    pub argv: Vec<String>,
    /// Gives the command a terminal of this size.
    pub tty: Option<WindowSize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub cols: u16,
}

impl WindowSize {
    pub(super) fn apply(self, terminal: &OwnedFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.cols, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(terminal, size)?)
    }
}

pub struct ExecSession {
    /// Shutting it down ends the command's input. Without a terminal, so does dropping it.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Empty with a terminal, which has one output.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    pub control: ExecControl,
}

impl ExecSession {
    /// Gives the command no input. Returns its exit code, and the start of each of its outputs.
    pub async fn output(self, max_bytes: u64) -> io::Result<(i32, Vec<u8>, Vec<u8>)> {
        let Self { stdin, stdout, stderr, control } = self;
        drop(stdin);
        tokio::try_join!(control.wait(), start_of(stdout, max_bytes), start_of(stderr, max_bytes))
    }
}

/// Keeps the start of a stream, and drains the rest so that the command is not blocked.
async fn start_of(mut stream: impl AsyncRead + Unpin, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    (&mut stream).take(max_bytes).read_to_end(&mut start).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(start)
}

/// Dropping it kills the command, and so does the agent's death.
pub struct ExecControl {
    supervisor: AsyncChannel,
    terminal: Option<OwnedFd>,
    code: OnceCell<i32>,
}

impl ExecControl {
    /// Does nothing without a terminal, or after the command has ended.
    pub fn resize(&self, size: WindowSize) {
        if let Some(terminal) = &self.terminal {
            let _ = size.apply(terminal);
        }
    }

    /// The exit code, or 128 plus the signal's number. Cancel-safe.
    pub async fn wait(&self) -> io::Result<i32> {
        let code = self.code.get_or_try_init(|| async {
            Ok(match self.supervisor.reply().await? {
                Some(Reply::CommandEnded(code)) => code,
                // The task has ended, and took the command with it.
                _ => 128 + libc::SIGKILL,
            })
        });
        code.await.copied()
    }
}

pub(super) async fn start(run: &Run, request: ExecRequest) -> Result<ExecSession, StartError> {
    let (report, theirs) = Channel::pair()?;
    let report = AsyncChannel::new(report)?;
    let mut theirs = vec![theirs.0];
    let mut pipes = None;
    if request.tty.is_none() {
        let (stdin, stdout, stderr) = (sys::pipe()?, sys::pipe()?, sys::pipe()?);
        theirs.extend([stdin.0, stdout.1, stderr.1]);
        pipes = Some((stdin.1, stdout.0, stderr.0));
    }
    let fds: Vec<_> = theirs.iter().map(AsFd::as_fd).collect();
    let ended = || StartError::Invalid("the task has ended, so nothing can run in it".into());
    let (_, supervisor) = run.ask(&Request::Exec(request), &fds).await?.ok_or_else(ended)?;
    drop(theirs);

    let mut terminal = None;
    while let Some((result, mut fds)) = report.receive::<Report>().await? {
        result?;
        terminal = fds.pop();
    }
    let (stdin, stdout, stderr): (_, _, Box<dyn AsyncRead + Send + Unpin>) = match pipes {
        Some((stdin, stdout, stderr)) => (stdin, stdout, Stream::boxed(stderr)?),
        None => {
            let terminal = terminal.as_ref().ok_or_else(ended)?;
            (terminal.try_clone()?, terminal.try_clone()?, Box::new(tokio::io::empty()))
        }
    };
    let control = ExecControl { supervisor, terminal, code: OnceCell::new() };
    Ok(ExecSession {
        stdin: Stream::boxed(stdin)?,
        stdout: Stream::boxed(stdout)?,
        stderr,
        control,
    })
}

/// An end of a pipe, or a terminal's master. `None` once it is shut down.
struct Stream(Option<AsyncFd<OwnedFd>>);

impl Stream {
    fn boxed(fd: OwnedFd) -> io::Result<Box<Self>> {
        Ok(Box::new(Self(Some(register(fd)?))))
    }

    fn fd(&self) -> io::Result<&AsyncFd<OwnedFd>> {
        self.0.as_ref().ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut guard = ready!(self.fd()?.poll_read_ready(cx))?;
            let closed = guard.ready().is_read_closed();
            match rustix::io::read(guard.get_inner(), buffer.initialize_unfilled()) {
                Ok(count) => buffer.advance(count),
                // Tokio never forgets a hang-up, so waiting after one would spin.
                Err(Errno::AGAIN) if !closed => {
                    guard.clear_ready();
                    continue;
                }
                // A terminal that nobody holds any more answers with EIO.
                Err(Errno::IO | Errno::AGAIN) => {}
                Err(error) => return Poll::Ready(Err(error.into())),
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut guard = ready!(self.fd()?.poll_write_ready(cx))?;
            if guard.ready().is_write_closed() {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if let Ok(result) = guard.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.0.as_ref().is_some_and(rustix::termios::isatty) {
            // A command that has gone needs no telling.
            let _ = ready!(self.as_mut().poll_write(cx, END_OF_INPUT));
        }
        self.0 = None;
        Poll::Ready(Ok(()))
    }
}
