//! The script's side of one call: model, rule, effect, reply.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tonic::{Code, Status};

use super::link::{self, Order, Report};
use super::model::{Answer, Call, CallId, Effect};
use super::rules::Action;
use super::{Shared, State, wire};

/// A caller's next call can overtake the news that it gave up the last one, by up to this long.
const NEWS_DELAY: Duration = Duration::from_millis(500);

/// The file that stands for a block volume, inside its data directory.
pub const DEVICE_FILE: &str = "device";
const DEVICE_BYTES: u64 = 1 << 20;

pub fn connection(shared: &Shared, stream: UnixStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let (instance, path, authority, body) = match link::receive(&mut reader) {
        Some(Report::Call { instance, path, authority, body }) => (instance, path, authority, body),
        Some(Report::Started) => {
            shared.change(|state| state.lifelines.extend((!state.closed).then_some(stream)));
            return Ok(());
        }
        _ => return Ok(()),
    };
    let call = match wire::decode(&path, &body) {
        Ok(call) => Call { instance, authority, ..call },
        Err(status) => return link::send(&stream, &refusal(&status)),
    };

    let (staging, target) = (call.staging_path.clone().into(), call.target_path.clone().into());
    link::send(&stream, &Order::Inspect { staging, target })?;
    let mut caller_gone = false;
    let found = loop {
        match link::receive(&mut reader) {
            Some(Report::Found(found)) => break found,
            Some(_) => caller_gone = true,
            None => return Ok(()),
        }
    };
    let (id, verdict) = shared.change(|state| {
        state.arrivals.push(Instant::now());
        state.model.begin(call.clone(), found)
    });
    if caller_gone {
        abandon(shared, id);
    }

    let (results, done) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || listen(shared, id, reader, results));
        let exchange = Exchange { shared, stream: &stream, done, id };
        let (code, order) = match verdict.and_then(|()| exchange.play(&call)) {
            Ok(Some(answer)) => {
                let features = shared.lock().model.features.clone();
                (Code::Ok, Order::Reply(Ok(wire::encode(&call, &body, answer, &features))))
            }
            Ok(None) => (Code::Unavailable, Order::Reset),
            Err(status) => (status.code(), refusal(&status)),
        };
        shared.change(|state| state.model.end(id, code));
        link::send(&stream, &order).inspect_err(|_| drop(stream.shutdown(Shutdown::Both)))
    })
}

fn refusal(status: &Status) -> Order {
    if status.message().starts_with("broken CSI duty") {
        // The test may only time out, so this has to be in its output.
        eprintln!("{}", status.message());
    }
    Order::Reply(Err((status.code().into(), status.message().into())))
}

fn abandon(shared: &Shared, id: CallId) {
    shared.change(|state| {
        let next = state.arrivals.partition_point(|arrival| arrival.elapsed() > NEWS_DELAY);
        state.model.abandon(id, next);
    });
}

type Done = Result<(), String>;

fn listen(
    shared: &Shared,
    id: CallId,
    mut reader: BufReader<UnixStream>,
    results: mpsc::Sender<Done>,
) {
    while let Some(report) = link::receive(&mut reader) {
        match report {
            Report::Done(result) => drop(results.send(result)),
            _ => abandon(shared, id),
        }
    }
    if shared.lock().model.log()[id].outcome.is_none() {
        shared.change(|state| state.orphans.insert(id));
        abandon(shared, id);
    }
}

struct Exchange<'a> {
    shared: &'a Shared,
    stream: &'a UnixStream,
    done: mpsc::Receiver<Done>,
    id: CallId,
}

impl Exchange<'_> {
    /// `None` loses the reply.
    fn play(&self, call: &Call) -> Result<Option<Answer>, Status> {
        let rule = self.shared.change(|state| {
            let index = state.rules.iter_mut().position(|rule| rule.takes(call))?;
            Some((index, state.rules[index].action.clone()))
        });
        let Some((rule, action)) = rule else { return self.apply().map(Some) };
        let early = matches!(action, Action::HoldAfter | Action::LoseReply).then(|| self.apply());
        self.shared.change(|state| state.rules[rule].reached.push(self.id));
        match action {
            Action::Fail(code, message) => Err(Status::new(code, message)),
            Action::SayNo => Ok(Some(Answer::No)),
            Action::LoseReply => Ok(None),
            Action::HoldBefore | Action::HoldAfter => {
                self.hold(rule)?;
                early.unwrap_or_else(|| self.apply()).map(Some)
            }
        }
    }

    fn hold(&self, rule: usize) -> Result<(), Status> {
        let is_gone = |state: &State| state.closed || state.orphans.contains(&self.id);
        let state =
            self.shared.wait(Duration::MAX, |state| is_gone(state) || state.rules[rule].released);
        if is_gone(&state) { Err(Status::unavailable("the plugin died")) } else { Ok(()) }
    }

    fn apply(&self) -> Result<Answer, Status> {
        let effect = self.shared.lock().model.effect(self.id)?;
        if let Some(effect) = effect
            && let Some(order) = perform(self.shared, effect)?
        {
            link::send(self.stream, &order)?;
            let done = self.done.recv().map_err(|_| Status::unavailable("the plugin died"))?;
            done.map_err(Status::internal)?;
        }
        self.shared.change(|state| state.model.apply(self.id))
    }
}

/// Changes the volumes' data, and gives what is left for the plugin's process to do.
pub fn perform(shared: &Shared, effect: Effect) -> io::Result<Option<Order>> {
    match effect {
        Effect::Make { id, from: None } => {
            fs::create_dir_all(shared.data_dir(&id)).and_then(|()| {
                rustix::fs::chmod(shared.data_dir(&id), 0o777.into()).map_err(Into::into)
            })?
        }
        Effect::Make { id, from: Some(from) } => {
            let paths = [shared.data_dir(&from), shared.data_dir(&id)];
            if !Command::new("cp").arg("-aT").args(paths).status()?.success() {
                return Err(io::Error::other(format!("cannot copy {from}")));
            }
        }
        Effect::Erase { id } => fs::remove_dir_all(shared.data_dir(&id))?,
        Effect::Mount { id, path, block, readonly } => {
            let mut source = shared.data_dir(&id);
            if block {
                source.push(DEVICE_FILE);
                File::options().create(true).append(true).open(&source)?.set_len(DEVICE_BYTES)?;
                rustix::fs::chmod(&source, 0o666.into())?;
            }
            return Ok(Some(Order::Mount { source, path: path.into(), readonly }));
        }
        Effect::Unmount { path, remove } => {
            return Ok(Some(Order::Unmount { path: path.into(), remove }));
        }
    }
    Ok(None)
}
