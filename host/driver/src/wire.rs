//! Messages and descriptors between the agent and its helper processes.
//!
//! Every later version of Piton must adopt this one's supervisors. So [`Request`], [`Reply`],
//! [`Report`] and the types in them may only grow, and a new field needs `#[serde(default)]`.
//!
//! An older supervisor ignores a field that it does not know, and hangs up on such a request. So
//! whatever is added raises [`PROTOCOL`], which a supervisor announces in [`Started`].

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::record::Started;
use crate::{ExecRequest, Exit, StartError};

/// Number 2 added [`Reply::Dropped`] and [`Request::EndInput`].
pub const PROTOCOL: u32 = 2;

const MAX_FDS: usize = 5;

/// What the agent says to a supervisor. All but the last open a connection.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with `Running`, then with any number of `Dropped`, and last with `Ended`.
    Watch,
    /// Answered with `Done`.
    Signal(i32),
    /// Carries a [`Report`] channel and, unless a terminal is wanted, the three standard streams and
    /// the other end of the input. Answered with `Done`, and later with `CommandEnded`. Hanging up
    /// kills the command.
    Exec(ExecRequest),
    /// Follows `Exec`. Until then the supervisor keeps the command's input open, so that input which
    /// is cut short never looks complete.
    EndInput,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Running(Started),
    Ended(Exit),
    Done,
    CommandEnded(i32),
    /// How many bytes of output have not reached the logs, since the run began.
    Dropped(u64),
}

/// What a new process says of its setup: any descriptors that it made, or why it gave up.
pub type Report = Result<(), StartError>;

/// One end of a Unix socket that keeps messages whole.
pub struct Channel<F = OwnedFd>(pub F);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(one), Self(other)))
    }
}

impl<F: AsFd> Channel<F> {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let data = [IoSlice::new(&bytes)];
        retry_on_intr(|| net::sendmsg(self, &data, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// `None` once the other end has hung up.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let peek = || net::recv(self, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        // One who hangs up with a message unread causes a reset, which comes before its last words.
        let peeked = retry_on_intr(peek).or_else(|error| {
            if error == Errno::CONNRESET { retry_on_intr(peek) } else { Err(error) }
        });
        let mut bytes = match peeked {
            Ok((_, 0)) | Err(Errno::CONNRESET) => return Ok(None),
            Ok((_, length)) => vec![0; length],
            Err(error) => return Err(error.into()),
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut bytes)];
        match net::recvmsg(self, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::CONNRESET) => return self.receive(),
            result => result?,
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        Ok(Some((serde_json::from_slice(&bytes)?, fds)))
    }

    pub fn report(&self, result: Result<&[BorrowedFd], StartError>) {
        let fds = result.as_deref().unwrap_or_default().to_vec();
        // Whoever no longer listens no longer cares.
        let _ = self.send(&result.map(drop), &fds);
    }

    /// `None` if the process hung up without a word, as it does by executing its program.
    pub fn receive_report(&self) -> Result<Option<Vec<OwnedFd>>, StartError> {
        self.receive::<Report>()?.map(|(report, fds)| report.map(|()| fds)).transpose()
    }
}

impl<F: AsFd> AsFd for Channel<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes a descriptor non-blocking, and hands it to the runtime.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

/// The agent's end of a [`Channel`]. Its methods are cancel-safe.
pub struct AsyncChannel(AsyncFd<OwnedFd>);

impl AsyncChannel {
    pub fn new(channel: Channel) -> io::Result<Self> {
        register(channel.0).map(Self)
    }

    pub async fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, |fd| Channel(fd).send(message, fds)).await
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        self.0.async_io(Interest::READABLE, |fd| Channel(fd).receive()).await
    }

    /// The other end sees a hang-up, and can still be heard.
    pub fn hang_up(&self) {
        _ = net::shutdown(self, net::Shutdown::Write);
    }

    pub async fn reply(&self) -> io::Result<Option<Reply>> {
        Ok(self.receive().await?.map(|(reply, _)| reply))
    }
}

impl AsFd for AsyncChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_reply_arrives_though_its_sender_left_a_request_unread() {
        let (agent, supervisor) = Channel::pair().unwrap();
        agent.send(&Request::EndInput, &[]).unwrap();
        supervisor.send(&Reply::CommandEnded(0), &[]).unwrap();
        drop(supervisor);
        assert!(matches!(agent.receive(), Ok(Some((Reply::CommandEnded(0), _)))));
        assert!(matches!(agent.receive::<Reply>(), Ok(None)));
    }
}
