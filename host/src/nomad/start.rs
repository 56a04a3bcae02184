//! Starting a task: `admit`, `prerun`, `prestart`, and the launch with what Nomad adds to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::allocation::Allocation;
use super::run::Run;
use super::saved::{SavedTask, Stage};
use super::translate::{Order, RESOLV_CONF};
use crate::driver::{Authority, Launch, Mount, Output};
use crate::hook::{Point, Subject, TaskScope};
use crate::os::Context;
use crate::runner::{Node, StartFailure, TaskPhase, TaskState, hopeless, prepare};
use crate::spec::job::Propagation;
use crate::spec::units::format_duration;
use crate::sync::{Unpoisoned, blocking};

/// Hooks judge a job that has only this task, since Nomad names the others only as they start.
pub async fn admit(node: &Node, order: &Order) -> Result<(), StartFailure> {
    Ok(node.hooks.setup(Point::Admit, &Subject::Job(Arc::new(order.job(None)))).await?)
}

/// `patience` is how long hooks may keep it waiting.
pub async fn start(
    alloc: &Arc<Allocation>,
    order: &Order,
    patience: Duration,
) -> Result<(), StartFailure> {
    let (_open, name) = (alloc.gate.read().await, &order.task.name);
    let before = alloc.saved.locked().tasks.get(name).cloned();
    if let Some(before) = &before {
        // Nomad asks again if the driver died before it could answer.
        if before.run_id == order.given.id && recover(alloc, order).await?.is_some() {
            return Ok(());
        }
        alloc.clear_run(name).await?;
    }
    let state = before.map_or_else(TaskState::default, |before| TaskState {
        restarts: before.state.restarts.saturating_add(1),
        last_exit: before.state.last_exit,
        ..TaskState::default()
    });
    let task = SavedTask { run_id: order.given.id.clone(), state, ..SavedTask::default() };
    alloc.update(|saved| {
        saved.tasks.insert(name.clone(), task);
        if saved.stage == Stage::Ended {
            saved.stage = Stage::Preparing;
        }
    });
    let scope = alloc.enlist(order).ok_or_else(|| hopeless("the job lacks the task"))?;
    let outcome = launch(alloc, order, scope, patience).await;
    if let Err(failure) = &outcome {
        alloc.update_task(name, |task| task.problem = Some(failure.cause.clone()));
    }
    outcome
}

/// Finds the order's run again, if it ever started.
pub async fn recover(alloc: &Arc<Allocation>, order: &Order) -> std::io::Result<Option<Arc<Run>>> {
    let known = alloc.runs.locked().get(&order.task.name).cloned();
    if known.is_some() || alloc.task(&order.task.name).run_id != order.given.id {
        return Ok(known.filter(|run| run.id == order.given.id));
    }
    match alloc.enlist(order) {
        Some(scope) => Run::adopt(alloc, scope).await,
        None => Ok(None),
    }
}

async fn launch(
    alloc: &Arc<Allocation>,
    order: &Order,
    scope: Arc<TaskScope>,
    patience: Duration,
) -> Result<(), StartFailure> {
    let (node, name) = (&alloc.node, &order.task.name);
    // Whatever hooks do from here, a record says that they must clean up.
    alloc.flush().await?;
    let prepare = async {
        alloc.prepare().await?;
        if alloc.task(name).state.restarts > 0 {
            node.hooks.setup(Point::TaskRestart, &alloc.subject()).await?;
        }
        prepare(node, &scope, alloc.run_dir(name)).await
    };
    let mut prepared = tokio::select! {
        prepared = prepare => prepared?,
        failure = out_of_patience(&scope, patience) => return Err(failure),
    };
    adapt(&mut prepared.launch, order).await?;
    let ticks = scope.live.locked().ticks.keys().cloned().collect();
    alloc.update_task(name, |it| (it.state.run, it.state.ticks) = (prepared.facts.clone(), ticks));
    alloc.flush().await?;
    let process = prepared.start(node).await?;
    alloc.update_task(name, |task| task.state.phase = TaskPhase::Started);
    Run::supervise(alloc, scope, process);
    Ok(())
}

/// Nomad cannot cancel a start, so a hook that waited for ever would make the job unstoppable.
async fn out_of_patience(task: &TaskScope, patience: Duration) -> StartFailure {
    let (journal, name) = (&task.alloc.journal, Some(&task.spec.name));
    tokio::time::sleep(patience).await;
    loop {
        tokio::select! { () = journal.held_up(name) => {} () = journal.held_up(None) => {} }
        if let Some(reason) = journal.waiting(name).or_else(|| journal.waiting(None)) {
            let cause = format!("still waiting after {} for {reason}", format_duration(patience));
            return StartFailure { cause, recoverable: true };
        }
    }
}

async fn adapt(launch: &mut Launch, order: &Order) -> std::io::Result<()> {
    let given = &order.given;
    launch.output = Output::Paths {
        stdout: given.stdout_path.clone().into(),
        stderr: given.stderr_path.clone().into(),
    };
    launch.network_namespace = order.network_namespace().map(Path::to_owned);
    let text = order.resolv_conf(|path| std::fs::read_to_string(path).unwrap_or_default());
    let (Some(text), Some(isolation)) = (text, &mut launch.isolation) else { return Ok(()) };
    let source = launch.run_dir.with_file_name("resolv.conf");
    let mount = Mount {
        source: source.clone(),
        subpath: PathBuf::new(),
        destination: RESOLV_CONF.into(),
        read_only: true,
        propagation: Propagation::Private,
        authority: Authority::Operator,
    };
    let place = isolation.mounts.partition_point(|it| it.destination < mount.destination);
    isolation.mounts.insert(place, mount);
    blocking(move || {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        (source.parent().map_or(Ok(()), std::fs::create_dir_all))
            .and_then(|()| std::fs::write(&source, text))
            .and_then(|()| std::fs::set_permissions(&source, readable))
            .context(format_args!("write {source:?}"))
    })
    .await
}
