//! `nomad alloc signal`, `restart` and `checks`, and the collection of garbage.

use std::time::{Duration, SystemTime};

use piton_runtime::services::registrations;
use piton_spec::signal;
use serde_json::{Map, Value, json};

use super::request::{Outcome, Request};
use crate::context::Context;
use crate::gc;
use crate::rpc::codec::unix_nanos;

pub async fn signal(cx: &Context, request: &Request) -> Outcome<Value> {
    let name = Some(&*request.signal).filter(|it| !it.is_empty()).unwrap_or("SIGKILL");
    request.held(cx)?.alloc.signal(request.task(), signal::parse(name)?).await?;
    Ok(json!({}))
}

pub fn restart(cx: &Context, request: &Request) -> Outcome<Value> {
    let alloc = &request.held(cx)?.alloc;
    if request.all_tasks
        && alloc.state().tasks.values().any(|it| it.phase == piton_lifecycle::TaskPhase::Dead)
    {
        return Err("Piton does not run a finished task again; leave out -all-tasks, or use `nomad alloc stop`".into());
    }
    alloc.restart(request.task())?;
    Ok(json!({}))
}

pub fn checks(cx: &Context, request: &Request) -> Outcome<Value> {
    let placement = request.held(cx)?.alloc.placement();
    let name = placement.job.header.alloc_name(placement.group(), placement.index);
    let (mut results, seconds) = (Map::new(), unix_nanos(SystemTime::now()) / 1_000_000_000);
    let all = registrations(&cx.node.hooks.services().node_resources.snapshot());
    for service in
        all.into_iter().filter(|it| it.allocation == request.alloc_id && it.provider == "nomad")
    {
        for (number, check) in service.checks.iter().enumerate() {
            let status = match (&*check.status, &*check.output) {
                ("passing", _) => "success",
                (_, "") => "pending",
                _ => "failure",
            };
            let id = format!("{}-{number}", service.id);
            let result = json!({
                "ID": id, "Mode": "healthiness", "Status": status, "Output": check.output.replace(char::is_control, " "),
                "Timestamp": seconds, "Group": name, "Service": service.name, "Check": check.name,
            });
            results.insert(id, result);
        }
    }
    Ok(json!({ "Results": results }))
}

/// One allocation, or with no request all that are finished.
pub async fn collect(cx: &Context, request: Option<&Request>) -> Outcome<Value> {
    let only = request.map(|it| it.held(cx)).transpose()?;
    let is_due = |held: &crate::roster::Held| {
        only.as_ref().map_or(!gc::may_be_inherited(held), |it| it.alloc.id() == held.alloc.id())
    };
    let mut collected = gc::collect(
        cx,
        is_due,
        if only.is_some() { cx.node.config.gc.keep_for } else { Duration::ZERO },
    )
    .await;
    match collected.failures.pop() {
        Some(failure) => Err(failure.into()),
        None if only.is_some() && collected.allocs == 0 => {
            Err("the allocation is not finished and released; stop it first".into())
        }
        None => Ok(json!({})),
    }
}
