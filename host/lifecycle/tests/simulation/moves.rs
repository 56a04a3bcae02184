//! What can happen next, how likely it is, and what it does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use piton_driver::Exit;
use piton_testing::csi_model::Kind;
use tonic::Code;

use crate::Verdict;
use crate::checks::is_released;
use crate::scenario::one_in;
use crate::world::World;

const MOVES: std::ops::Range<usize> = 30..150;

/// Without faults, each of these rounds starts or releases some allocation, or nothing ever will.
const ROUNDS_PER_ALLOC: usize = 6;
/// Longer than any pause between a hook's retries.
const ROUND_SECONDS: u64 = 60;

/// The codes after which nothing is known.
const VAGUE: [Code; 4] = [Code::Internal, Code::Unknown, Code::Unavailable, Code::Cancelled];
/// The codes which say that nothing was done, and that waiting may help.
const PASSING: [Code; 3] = [Code::Aborted, Code::ResourceExhausted, Code::FailedPrecondition];
/// The codes which say that nothing was done, and that the request must change.
const FATAL: [Code; 3] = [Code::InvalidArgument, Code::PermissionDenied, Code::AlreadyExists];

/// A number is a position among the allocations, the tasks' processes, the unacknowledged commits,
/// the parked calls or the plugins' processes.
#[derive(Debug, Clone, Copy, strum::IntoStaticStr)]
enum Move {
    Place(usize),
    Stop(usize),
    /// With this exit code.
    Exit(usize, i32),
    /// All that is queued is written, and its callers go on.
    Write,
    /// The same, but its callers do not run yet.
    WriteSilently,
    Acknowledge(usize),
    FillDisk,
    /// For this many seconds.
    Wait(u64),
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
    Crash,
    Reboot,
}

impl World {
    pub fn play(&mut self) -> Verdict {
        for _ in 0..self.rng.usize(MOVES) {
            if self.all_released() {
                break;
            }
            let next = self.choose();
            self.make(next)?;
        }
        self.trace.lines.push("no more faults".into());
        self.calm_down()?;
        self.check_clean()
    }

    fn all_released(&self) -> bool {
        self.slots.iter().all(|slot| slot.alloc.as_deref().is_some_and(is_released))
    }

    fn choose(&mut self) -> Move {
        let mut moves =
            vec![(Move::Crash, 2), (Move::Reboot, 1), (Move::Wait(self.rng.u64(1..6)), 12)];
        match self.disk.is_awaited() {
            true => {
                moves.extend([(Move::Write, 110), (Move::WriteSilently, 14), (Move::FillDisk, 4)])
            }
            false => moves.push((Move::Write, 4)),
        }
        moves.extend((0..self.disk.unacknowledged.len()).map(|at| (Move::Acknowledge(at), 14)));
        for (at, slot) in self.slots.iter().enumerate() {
            match &slot.alloc {
                None => moves.push((Move::Place(at), 24)),
                Some(_) if slot.is_stopped => {}
                Some(alloc) => {
                    moves.push((Move::Stop(at), if self.is_running(alloc) { 10 } else { 2 }))
                }
            }
        }
        for (at, process) in self.driver.running().iter().enumerate() {
            let eagerness = if process.is_signalled.load(Relaxed) { 50 } else { 5 };
            moves.extend([(Move::Exit(at, 0), eagerness), (Move::Exit(at, 1), 3)]);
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
    fn calm_down(&mut self) -> Verdict {
        for at in 0..self.processes.len() {
            if !self.processes[at].probed {
                self.make(Move::RevivePlugin(at))?;
            }
        }
        for _ in 0..self.slots.len() * ROUNDS_PER_ALLOC {
            while let Some(next) = self.next_without_faults() {
                self.make(next)?;
            }
            if self.all_released() {
                return Ok(());
            }
            self.make(Move::Wait(ROUND_SECONDS))?;
        }
        Err("some allocation waits for ever".into())
    }

    fn next_without_faults(&self) -> Option<Move> {
        let slots = || self.slots.iter();
        let runs =
            |it: &crate::world::Slot| it.alloc.as_ref().is_some_and(|it| self.is_running(it));
        (!self.disk.unacknowledged.is_empty())
            .then_some(Move::Acknowledge(0))
            .or(self.disk.is_awaited().then_some(Move::Write))
            .or((!self.parked.is_empty()).then_some(Move::Reply(0)))
            .or(slots().position(|slot| slot.alloc.is_none()).map(Move::Place))
            .or(slots().position(|slot| !slot.is_stopped && runs(slot)).map(Move::Stop))
            .or((!self.driver.running().is_empty()).then_some(Move::Exit(0, 0)))
    }

    fn make(&mut self, next: Move) -> Verdict {
        *self.trace.moves.entry(next.into()).or_default() += 1;
        self.trace.lines.push(format!("{next:?}"));
        match next {
            Move::Place(at) => self.place(at),
            Move::Stop(at) => self.stop(at),
            Move::Exit(at, code) => self.driver.running()[at].end(Exit::new(code, None)),
            Move::Write => {
                let earlier = self.disk.unacknowledged.len();
                self.disk.write();
                self.disk.acknowledge_from(earlier);
            }
            Move::WriteSilently => self.disk.write(),
            Move::Acknowledge(at) => _ = self.disk.unacknowledged.remove(at).send(Ok(())),
            Move::FillDisk => self.disk.fail(),
            Move::Wait(seconds) => self.run_for(Duration::from_secs(seconds)),
            Move::Apply(at) => self.apply(at),
            Move::Reply(at) => self.end_call(at, Ending::Truth),
            Move::Fail(at) => {
                let code = self.choose_code(at);
                self.end_call(at, Ending::Error(code));
            }
            Move::LoseReply(at) => {
                self.apply(at);
                self.end_call(at, Ending::Reset);
            }
            Move::Timeout(at) => self.end_call(at, Ending::Timeout),
            Move::Discard(at) => self.end_call(at, Ending::Reset),
            Move::KillPlugin(at) => self.kill_plugin(at),
            Move::RevivePlugin(at) => self.revive(at),
            Move::Crash => self.crash(false),
            Move::Reboot => self.crash(true),
        }
        self.settle();
        let allocs = self.slots.iter().flat_map(|slot| &slot.alloc);
        let phases = allocs.map(|alloc| format!("{} {:?}", alloc.id(), alloc.state().phase));
        self.trace.lines.push(format!("    {}", phases.collect::<Vec<_>>().join(", ")));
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
        self.had_fatal_error |= FATAL.contains(&code);
        code
    }

    fn end_call(&mut self, at: usize, ending: Ending) {
        let mut parked = self.parked.remove(at);
        let model = &mut self.models[self.processes[parked.process].plugin];
        let call = &parked.call;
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
    }

    /// The agent may see the exit, see a probe fail, or not have noticed yet.
    fn kill_plugin(&mut self, process: usize) {
        self.processes[process].kill();
        while let Some(at) = self.parked.iter().position(|parked| parked.process == process) {
            self.end_call(at, Ending::Reset);
        }
        let candidate = self.processes[process].candidate(&self.node().catalog);
        if one_in(&mut self.rng, 3) {
            candidate.deregister();
        } else if self.rng.bool() {
            candidate.set_unhealthy(Some("its probe failed".into()));
        }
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
