//! The agent's side of a run directory: preparing it, learning what became of it, clearing it.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use piton_os::sync::blocking;
use piton_os::{self as os, Context};
use rustix::process::Signal;
use tokio::sync::Semaphore;

use crate::connections::Permit;
use crate::record::{Begun, Outcome, Part, Prepared, Record, Started};
use crate::strays::{self, Census};
use crate::wire::{AsyncChannel, Channel, PROTOCOL, Reply, Request};
use crate::{Exit, StartError, connections};

/// How long a supervisor may hold its record without listening on its socket.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long one may take to answer before it is taken to be stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct RunDir {
    pub dir: Arc<Path>,
}

pub enum Found {
    /// With the channel on which its exit will be announced.
    Running(Started, AsyncChannel),
    Ended(Started, Exit),
    Failed(StartError),
    Nothing,
}

impl RunDir {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into() }
    }

    pub async fn prepare(&self) -> Result<Prepared, StartError> {
        let dir = self.dir.clone();
        let prepared = blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let Some(record) = Record::claim(&dir)? else { return Ok(None) };
            io::Result::Ok(Some(Prepared { record, listener: os::listen_for_supervisor(&dir)? }))
        });
        let dir = &self.dir;
        prepared.await.context(format_args!("prepare {dir:?}"))?.ok_or_else(|| {
            StartError::Invalid(format!("{dir:?} already holds a run; adopt or destroy it first"))
        })
    }

    /// Sends a request and takes the first reply. `None` if no supervisor answers any more.
    pub async fn ask(
        &self,
        request: &Request,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<Option<(Reply, AsyncChannel)>> {
        self.ask_in_turn(connections::for_request().await, request, fds).await
    }

    /// As [`RunDir::ask`], for a caller that has waited for its turn itself.
    pub async fn ask_in_turn(
        &self,
        _turn: Option<Permit>,
        request: &Request,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<Option<(Reply, AsyncChannel)>> {
        let exchange = async {
            let channel = AsyncChannel::new(Channel(os::connect_to_supervisor(&self.dir)?))?;
            channel.send(request, fds).await?;
            io::Result::Ok(channel.reply().await?.map(|reply| (reply, channel)))
        };
        let gone = [
            ErrorKind::NotFound,
            ErrorKind::ConnectionRefused,
            ErrorKind::ConnectionReset,
            ErrorKind::BrokenPipe,
        ];
        let wake = async {
            loop {
                tokio::time::sleep(ANSWER_TIMEOUT).await;
                self.signal_supervisor(Signal::CONT);
            }
        };
        match tokio::select! { answer = exchange => answer, never = wake => never } {
            Err(error) if gone.contains(&error.kind()) => Ok(None),
            result => result.context(format_args!("reach the supervisor in {:?}", self.dir)),
        }
    }

    /// Waits until the run is either executing or over, and says which.
    pub async fn find(&self) -> io::Result<Found> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some((Reply::Running(started), watch)) = self.ask(&Request::Watch, &[]).await? {
                if started.protocol > PROTOCOL {
                    return Err(io::Error::other(format!(
                        "the supervisor in {:?} speaks protocol {}, and this Piton up to \
                         {PROTOCOL}; run the newer Piton that started it",
                        self.dir, started.protocol
                    )));
                }
                return Ok(Found::Running(started, watch));
            }
            let run = self.clone();
            if let Some(found) = blocking(move || run.conclude()).await? {
                return Ok(found);
            }
            // The supervisor is on its way out: it has closed its socket but not yet its record.
            if pause > SILENCE_TIMEOUT / 2 {
                self.end_strays().await?;
                let run = self.clone();
                return blocking(move || run.conclude()).await?.ok_or_else(|| {
                    let why =
                        format!("a process holds {:?}, and does not answer; kill it", self.dir);
                    io::Error::new(ErrorKind::TimedOut, why)
                });
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    /// Reads a final record. `None` while a supervisor still holds it.
    fn conclude(&self) -> io::Result<Option<Found>> {
        let Some(record) = Record::open(&self.dir)? else { return Ok(Some(Found::Nothing)) };
        if !record.is_final()? {
            return Ok(None);
        }
        let started = record.read::<Started>()?;
        let exit = match (record.read::<Outcome>()?, record.read::<Begun>()?) {
            (Some(Ok(exit)), _) => exit,
            (Some(Err(error)), _) => return Ok(Some(Found::Failed(error))),
            (None, None) => return Ok(Some(Found::Nothing)),
            (None, Some(begun)) => {
                kill_orphans(&begun, started.as_ref())?;
                Exit::lost()
            }
        };
        let unknown =
            Started { task: Default::default(), init: None, at: exit.at, protocol: PROTOCOL };
        Ok(Some(Found::Ended(started.unwrap_or(unknown), exit)))
    }

    /// Ends a run that cannot be reached through its files.
    pub async fn end_strays(&self) -> io::Result<()> {
        // A census reads every process. In a mass stop, most runs end while they wait for theirs.
        static COUNTING: Semaphore = Semaphore::const_new(1);
        let turn = COUNTING.acquire().await;
        let census = blocking(move || {
            let _turn = turn;
            Census::take()
        });
        let census = census.await?;
        let dir = self.dir.clone();
        blocking(move || census.end(&dir)).await
    }

    pub fn read<P: Part>(&self) -> io::Result<Option<P>> {
        Record::open(&self.dir)?.map_or(Ok(None), |record| record.read())
    }

    pub fn signal_supervisor(&self, signal: Signal) {
        let begun = self.read::<Begun>().ok().flatten();
        begun.filter(|it| it.boot == os::boot_id()).map(|it| it.supervisor.signal(signal));
    }
}

/// A task dies with its supervisor. This waits for that, and catches what slipped through.
fn kill_orphans(begun: &Begun, started: Option<&Started>) -> io::Result<()> {
    if let Some(started) = started.filter(|_| begun.boot == os::boot_id()) {
        let processes: Vec<_> = [started.task].into_iter().chain(started.init).collect();
        processes.iter().for_each(|process| _ = process.signal(Signal::KILL));
        strays::all_end(&processes)?;
    }
    begun.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.remove())
}
