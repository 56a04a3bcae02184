//! What can happen next, how likely it is, and what it does.

use tonic::Code;

use super::Verdict;
use super::model::Kind;
use super::scenario::one_in;
use super::world::World;
use crate::hook::Point;
use crate::store::Batch;

const MOVES: std::ops::Range<usize> = 15..60;

/// Each round without faults starts or releases some allocation, or nothing ever will.
const ROUNDS_PER_ALLOC: usize = 3;

/// The codes after which nothing is known.
const VAGUE: [Code; 4] = [Code::Internal, Code::Unknown, Code::Unavailable, Code::Cancelled];
/// The codes which say that nothing was done, and that waiting may help.
const PASSING: [Code; 3] = [Code::Aborted, Code::ResourceExhausted, Code::FailedPrecondition];
/// The codes which say that nothing was done, and that the request must change.
const FATAL: [Code; 3] = [Code::InvalidArgument, Code::PermissionDenied, Code::AlreadyExists];

/// The numbers are positions among the allocations, the parked calls or the plugins' processes.
#[derive(Debug, Clone, Copy)]
enum Move {
    CallHook(usize),
    Stop(usize),
    /// The call takes effect, and its reply stays behind.
    Apply(usize),
    /// The call takes effect and ends, whether or not its caller is still there.
    Reply(usize),
    Fail(usize),
    LoseReply(usize),
    Timeout(usize),
    /// A call whose caller has left ends where it stands.
    Discard(usize),
    KillPlugin(usize),
    RevivePlugin(usize),
    /// The store's timer writes what was deferred.
    Flush,
    Crash,
    Reboot,
}

impl Move {
    fn name(self) -> &'static str {
        match self {
            Self::CallHook(_) => "hook call",
            Self::Stop(_) => "stop",
            Self::Apply(_) => "apply",
            Self::Reply(_) => "reply",
            Self::Fail(_) => "failure",
            Self::LoseReply(_) => "lost reply",
            Self::Timeout(_) => "timeout",
            Self::Discard(_) => "discard",
            Self::KillPlugin(_) => "plugin kill",
            Self::RevivePlugin(_) => "plugin revival",
            Self::Flush => "flush",
            Self::Crash => "crash",
            Self::Reboot => "reboot",
        }
    }
}

impl World {
    pub async fn play(&mut self) -> Verdict {
        for _ in 0..self.rng.usize(MOVES) {
            if self.all_released() {
                break;
            }
            let next = self.choose();
            self.make(next).await?;
        }
        self.trace.lines.push("no more faults".into());
        self.calm_down().await?;
        self.check_clean()
    }

    fn all_released(&self) -> bool {
        self.allocs.iter().all(|alloc| alloc.progress.released)
    }

    fn choose(&mut self) -> Move {
        let mut moves = vec![(Move::Flush, 2), (Move::Crash, 3), (Move::Reboot, 2)];
        for (at, alloc) in self.allocs.iter().enumerate() {
            moves.extend(alloc.due().map(|_| (Move::CallHook(at), 24)));
            let eagerness = if alloc.running { 14 } else { 2 };
            moves.extend((!alloc.progress.ended).then_some((Move::Stop(at), eagerness)));
        }
        for (at, parked) in self.parked.iter().enumerate() {
            moves.extend(parked.outcome.is_none().then_some((Move::Apply(at), 12)));
            if parked.has_caller() {
                moves.extend([(Move::Reply(at), 70), (Move::Fail(at), 7)]);
                moves.extend([(Move::LoseReply(at), 6), (Move::Timeout(at), 7)]);
            } else {
                moves.extend([(Move::Reply(at), 20), (Move::Discard(at), 15)]);
            }
        }
        for (at, process) in self.processes.iter().enumerate() {
            moves.extend(process.is_up().then_some((Move::KillPlugin(at), 2)));
            moves.extend((!process.probed).then_some((Move::RevivePlugin(at), 80)));
        }
        let mut ticket = self.rng.u32(..moves.iter().map(|(_, weight)| weight).sum::<u32>());
        let drawn = |(_, weight): &(Move, u32)| {
            ticket.checked_sub(*weight).map(|left| ticket = left).is_none()
        };
        moves.into_iter().find(drawn).unwrap().0
    }

    /// With faults off, each allocation that is still wanted must come to run, and then stops.
    /// A release must finish in one call, whoever else uses its volumes.
    async fn calm_down(&mut self) -> Verdict {
        for at in 0..self.processes.len() {
            if !self.processes[at].probed {
                self.make(Move::RevivePlugin(at)).await?;
            }
        }
        self.reply_to_all().await?;
        for _ in 0..self.allocs.len() * ROUNDS_PER_ALLOC {
            for at in 0..self.allocs.len() {
                if self.allocs[at].running && self.allocs[at].progress.prepared {
                    self.make(Move::Stop(at)).await?;
                }
                let Some(point) = self.allocs[at].due() else { continue };
                self.make(Move::CallHook(at)).await?;
                self.reply_to_all().await?;
                if point == Point::Postrun && !self.allocs[at].progress.released {
                    return Err(format!("the release of a{at} waits, though nothing is wrong"));
                }
            }
        }
        if self.all_released() { Ok(()) } else { Err("some allocation waits for ever".into()) }
    }

    async fn reply_to_all(&mut self) -> Verdict {
        while !self.parked.is_empty() {
            self.make(Move::Reply(0)).await?;
        }
        Ok(())
    }

    async fn make(&mut self, next: Move) -> Verdict {
        *self.trace.moves.entry(next.name()).or_default() += 1;
        self.trace.lines.push(format!("{next:?}"));
        match next {
            Move::CallHook(at) => self.call_hook(at).await?,
            Move::Stop(at) => self.stop(at).await,
            Move::Apply(at) => self.apply(at),
            Move::Reply(at) => self.end_call(at, Ending::Truth).await?,
            Move::Fail(at) => {
                let code = self.choose_code(at);
                self.end_call(at, Ending::Error(code)).await?;
            }
            Move::LoseReply(at) => {
                self.apply(at);
                self.end_call(at, Ending::Reset).await?;
            }
            Move::Timeout(at) => self.end_call(at, Ending::Timeout).await?,
            Move::Discard(at) => self.end_call(at, Ending::Reset).await?,
            Move::KillPlugin(at) => self.kill_plugin(at).await?,
            Move::RevivePlugin(at) => self.revive(at).await,
            Move::Flush => self.agent().store().commit(Batch::default()).await.unwrap(),
            Move::Crash => self.crash(false).await,
            Move::Reboot => self.crash(true).await,
        }
        self.check_safe()
    }

    fn apply(&mut self, at: usize) {
        let parked = &mut self.parked[at];
        parked.apply(&mut self.models[self.processes[parked.process].plugin]);
    }

    /// A code that does not lie about what the plugin has done.
    fn choose_code(&mut self, at: usize) -> Code {
        let parked = &self.parked[at];
        let applied = matches!(parked.outcome, Some(Ok(_)));
        // The agent settles NOT_FOUND from the mount table, which has none of the model's mounts, and
        // believes it of a detach.
        let unmounts = matches!(parked.call.kind, Kind::Unpublish | Kind::Unstage | Kind::Detach);
        let codes: &[Code] = match self.rng.u32(..6) {
            0 | 1 if applied == unmounts => &[Code::NotFound],
            2 | 3 if !applied => &PASSING,
            4 if !applied => &FATAL,
            _ => &VAGUE,
        };
        let code = codes[self.rng.usize(..codes.len())];
        if let Some(alloc) = parked.alloc {
            self.allocs[alloc].may_fail = FATAL.contains(&code);
        }
        code
    }

    async fn end_call(&mut self, at: usize, ending: Ending) -> Verdict {
        let mut parked = self.parked.remove(at);
        let model = &mut self.models[self.processes[parked.process].plugin];
        let (awaited, alloc, call) = (parked.has_caller(), parked.alloc, parked.call.clone());
        self.trace.lines.push(format!("    {:?} {}: {ending:?}", call.kind, call.volume_id));
        match ending {
            Ending::Truth => parked.reply(model),
            Ending::Error(code) => parked.fail(Some(code), model),
            Ending::Reset => parked.fail(None, model),
            Ending::Timeout => {
                parked.abandon(Some(Code::DeadlineExceeded), model);
                self.parked.insert(at, parked);
            }
        }
        if awaited { self.resume(alloc, &call).await } else { Ok(()) }
    }

    /// The agent may see the exit, see a probe fail, or not have noticed yet.
    async fn kill_plugin(&mut self, process: usize) -> Verdict {
        self.processes[process].kill().await;
        while let Some(at) = self.parked.iter().position(|parked| parked.process == process) {
            self.end_call(at, Ending::Reset).await?;
        }
        let candidate = self.processes[process].candidate(self.agent().catalog());
        if one_in(&mut self.rng, 3) {
            candidate.deregister();
        } else if self.rng.bool() {
            candidate.set_unhealthy(Some("its probe failed".into()));
        }
        Ok(())
    }
}

/// What the caller of a parked call gets.
#[derive(Debug, Clone, Copy)]
enum Ending {
    Truth,
    Error(Code),
    Reset,
    /// The call stays in the plugin, to take effect later or never.
    Timeout,
}
