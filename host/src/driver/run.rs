//! The agent's side of a run directory: preparing it, learning what became of it, clearing it.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;

use super::record::{Begun, Outcome, Part, Record, Started};
use super::strays::{self, Census};
use super::wire::{AsyncChannel, Channel, PROTOCOL, Reply, Request};
use super::{Exit, Process, StartError, connections};
use crate::os::{self, Context};
use crate::sync::blocking;

/// How long a killed process may take to go.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// How long a supervisor may hold its record without listening on its socket.
const SILENCE_PATIENCE: Duration = Duration::from_secs(4);
/// How long one may take to answer before it is taken to be stopped.
const ANSWER_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Run {
    dir: Arc<Path>,
}

/// What a supervisor needs before it exists, so that it can be waited for from the first moment.
pub struct Prepared {
    pub record: Record,
    pub listener: OwnedFd,
}

pub enum Found {
    Started(Process),
    Failed(StartError),
    Nothing,
}

impl Run {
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
        let exchange = async {
            let _turn = connections::for_request().await;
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
                tokio::time::sleep(ANSWER_PATIENCE).await;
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
                return Ok(Found::Started(Process::running(self.clone(), started, watch)));
            }
            let run = self.clone();
            if let Some(found) = blocking(move || run.conclude()).await? {
                return Ok(found);
            }
            // The supervisor is on its way out: it has closed its socket but not yet its record.
            if pause > SILENCE_PATIENCE / 2 {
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
        Ok(Some(Found::Started(Process::ended(self.clone(), started.unwrap_or(unknown), exit))))
    }

    /// Ends a run that cannot be reached through its files.
    pub async fn end_strays(&self) -> io::Result<()> {
        let dir = self.dir.clone();
        blocking(move || Census::take()?.end(&dir)).await
    }

    pub fn read<P: Part>(&self) -> io::Result<Option<P>> {
        Record::open(&self.dir)?.map_or(Ok(None), |record| record.read())
    }

    pub async fn destroy(&self) -> io::Result<()> {
        let stop = async {
            if let Found::Started(process) = self.find().await? {
                process.kill().await;
            }
            io::Result::Ok(())
        };
        if !matches!(tokio::time::timeout(KILL_PATIENCE, stop).await, Ok(Ok(()))) {
            // The supervisor is stuck, perhaps on a FIFO that nobody reads. Its task dies with it.
            self.signal_supervisor(Signal::KILL);
            tokio::time::timeout(KILL_PATIENCE, self.find())
                .await
                .context(format_args!("stop the processes of {:?}", self.dir))??;
        }
        let run = self.clone();
        blocking(move || {
            if let Some(Begun { cgroup: Some(cgroup), .. }) = run.read()? {
                cgroup.remove()?;
            }
            os::remove_tree(&run.dir)
        })
        .await
    }

    fn signal_supervisor(&self, signal: Signal) {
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
