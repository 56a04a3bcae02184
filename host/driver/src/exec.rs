//! The agent's side of a command that runs inside a task.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::run::RunDir;
use crate::wire::{AsyncChannel, Channel, Reply, Report, Request, register};
use crate::{ExecRequest, StartError, WindowSize, sys};

/// What Ctrl-D sends: a terminal's only way to say that the input has ended. Within a line, the
/// first one only hands over that line.
const END_OF_INPUT: u8 = 4;
const END_OF_INPUT_PAUSE: std::time::Duration = std::time::Duration::from_millis(300);

/// The most that a pipe can hold of an ended command's output. More is from what it left running.
const MAX_LEFT_BYTES: usize = 1 << 20;

pub struct ExecSession {
    /// Shutting it down ends the command's input. Dropping it does not.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Empty with a terminal, which has one output.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    pub control: ExecControl,
}

impl ExecSession {
    /// Gives the command no input. Returns its exit code, and the start of each of its outputs.
    pub async fn output(self, max_bytes: u64) -> io::Result<(i32, Vec<u8>, Vec<u8>)> {
        let Self { mut stdin, stdout, stderr, control } = self;
        stdin.shutdown().await?;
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
    supervisor: Arc<AsyncChannel>,
    terminal: Option<OwnedFd>,
    code: watch::Receiver<Option<i32>>,
    _watching: AbortOnDropHandle<()>,
}

impl ExecControl {
    /// Does nothing without a terminal, or after the command has ended.
    pub fn resize(&self, size: WindowSize) {
        if let Some(terminal) = &self.terminal {
            let _ = size.apply(terminal);
        }
    }

    /// A terminal's end of input reaches one read, and not a program that changes its mode. This
    /// repeats it until the command has ended.
    pub async fn keep_input_ended(&self) {
        let Some(terminal) = &self.terminal else { return };
        while tokio::time::timeout(END_OF_INPUT_PAUSE, self.wait()).await.is_err() {
            _ = rustix::io::write(terminal, &[END_OF_INPUT]);
        }
    }

    pub fn kill(&self) {
        self.supervisor.hang_up();
    }

    /// The exit code, or 128 plus the signal's number. Cancel-safe.
    pub async fn wait(&self) -> io::Result<i32> {
        let code = *self.code.clone().wait_for(Option::is_some).await.map_err(io::Error::other)?;
        Ok(code.unwrap_or_default())
    }

    fn new(supervisor: AsyncChannel, terminal: Option<OwnedFd>) -> Self {
        let (supervisor, (ended, code)) = (Arc::new(supervisor), watch::channel(None));
        let channel = supervisor.clone();
        let watching = tokio::spawn(async move {
            ended.send_replace(Some(match channel.reply().await {
                Ok(Some(Reply::CommandEnded(code))) => code,
                // It was killed, or the task has ended and took the command with it.
                _ => 128 + libc::SIGKILL,
            }));
        });
        Self { supervisor, terminal, code, _watching: AbortOnDropHandle::new(watching) }
    }

    fn output(&self, fd: OwnedFd) -> io::Result<Box<Output>> {
        let mut code = self.code.clone();
        let ended = async move { drop(code.wait_for(Option::is_some).await) }.boxed().fuse();
        Ok(Box::new(Output { fd: register(fd)?, ended, left_bytes: MAX_LEFT_BYTES }))
    }
}

pub(super) async fn start(
    run: &RunDir,
    protocol: u32,
    request: ExecRequest,
) -> Result<ExecSession, StartError> {
    let holds_input = protocol >= 2 && request.tty.is_none();
    let (report, theirs) = Channel::pair()?;
    let report = AsyncChannel::new(report)?;
    let mut theirs = vec![theirs.0];
    let mut pipes = None;
    if request.tty.is_none() {
        let (stdin, stdout, stderr) = (sys::pipe()?, sys::pipe()?, sys::pipe()?);
        theirs.extend([stdin.0, stdout.1, stderr.1]);
        theirs.extend(holds_input.then(|| stdin.1.try_clone()).transpose()?);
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
    let control = ExecControl::new(supervisor, terminal);
    let (stdin, stdout, stderr): (_, _, Box<dyn AsyncRead + Send + Unpin>) = match pipes {
        Some((stdin, stdout, stderr)) => (stdin, stdout, control.output(stderr)?),
        None => {
            let terminal = control.terminal.as_ref().ok_or_else(ended)?;
            (terminal.try_clone()?, terminal.try_clone()?, Box::new(tokio::io::empty()))
        }
    };
    let holder = if holds_input { Arc::downgrade(&control.supervisor) } else { Weak::new() };
    let stdin = Box::new(Input { fd: Some(register(stdin)?), holder, within_line: false });
    Ok(ExecSession { stdin, stdout: control.output(stdout)?, stderr, control })
}

/// The reading end of a pipe, or a terminal's master. It ends with the command, even if that has
/// left other processes writing to it.
struct Output {
    fd: AsyncFd<OwnedFd>,
    ended: Fuse<BoxFuture<'static, ()>>,
    left_bytes: usize,
}

/// The writing end of a pipe, or a terminal's master.
struct Input {
    /// `None` once it is shut down.
    fd: Option<AsyncFd<OwnedFd>>,
    holder: Weak<AsyncChannel>,
    within_line: bool,
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ended.is_terminated() || self.ended.poll_unpin(cx).is_ready() {
            let room = buffer.initialize_unfilled_to(buffer.remaining().min(self.left_bytes));
            let count = rustix::io::read(&self.fd, room).unwrap_or_default();
            self.left_bytes = if count == 0 { 0 } else { self.left_bytes - count };
            buffer.advance(count);
            return Poll::Ready(Ok(()));
        }
        loop {
            let mut guard = ready!(self.fd.poll_read_ready(cx))?;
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

impl AsyncWrite for Input {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { fd, within_line, .. } = &mut *self;
        loop {
            let mut guard = ready!(fd.as_ref().ok_or(Errno::PIPE)?.poll_write_ready(cx))?;
            if guard.ready().is_write_closed() {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if let Ok(result) = guard.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
                if let Some(last) = result.as_ref().ok().and_then(|count| bytes[..*count].last()) {
                    *within_line = !matches!(*last, b'\n' | b'\r' | END_OF_INPUT);
                }
                return Poll::Ready(result);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A command that has gone needs no telling.
        while self.fd.as_ref().is_some_and(rustix::termios::isatty) {
            let is_last = !self.within_line;
            if ready!(self.as_mut().poll_write(cx, &[END_OF_INPUT])).is_err() || is_last {
                break;
            }
        }
        if let Some((_, holder)) = self.fd.take().zip(self.holder.upgrade()) {
            _ = Channel(&*holder).send(&Request::EndInput, &[]);
        }
        Poll::Ready(Ok(()))
    }
}
