//! Registers `service` blocks, and runs their checks.
//!
//! Each instance is a lease in the node's resources, which is what `piton service` and templates
//! read. One that is also in Consul is a debt. A task's services last as long as its process, and a
//! group's until its allocation begins to stop.

mod block;
mod consul;
mod owner;
mod probe;
mod progress;
mod tick;

use piton_hook::hook_resources::{self, Change, Scope, Snapshot};
use piton_hook::{
    Allocation, Debt, Question, Result, Task, Validation, call, debts, documents, wake,
};
use piton_hook_common::block::{has_reference, read};
use piton_hook_common::discovery::Registration;
use serde::Deserialize;

use consul::Consul;
use owner::{Instance, Owner};

piton_hook::export!(
    validate = validate,
    prerun = |allocation| register(&Owner::of_group(allocation)?),
    poststart = poststart,
    tick = |task| tick::run(&Owner::of_task(task)?, configured()?.as_ref()),
    alloc_tick = |allocation| tick::run(&Owner::of_group(allocation)?, configured()?.as_ref()),
    task_update = |task| update(&Owner::of_task(task)?),
    alloc_update = |allocation| update(&Owner::of_group(allocation)?),
    task_pre_kill = deregister_task,
    exited = exited,
    alloc_pre_kill = deregister_all,
    settle = settle,
    query = query,
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    consul: Option<Consul>,
}

fn configured() -> Result<Option<Consul>> {
    Ok(piton_hook::config::<Config>()?.consul)
}

fn validate(validation: &Validation) -> Result {
    let Some(block) = validation.block() else {
        return configured()?.map_or(Ok(()), |it| it.check());
    };
    let group = documents::job()?
        .group
        .remove(&block.group.unwrap_or_default())
        .ok_or("the job lacks its group")?;
    let around = owner::surroundings(&group, block.task.as_deref());
    let service =
        read(serde_json::from_str(&block.body)?, |it| block::read(it, &around)).report(validation);
    let mut endpoints = service.checks.iter().map(|it| &it.endpoint).chain([&service.endpoint]);
    if endpoints.any(|it| it.is_ipv6) && !group.network.mode.starts_with("cni/") {
        validation.add_error(
            &["address_mode".into()],
            "`alloc_ipv6` is not supported outside a CNI network; use `mode = \"cni/NAME\"`",
        );
    }
    let is_refused =
        |key: &&String| !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if let Some(key) = service.meta.keys().find(is_refused)
        && service.provider == "consul"
        && configured()?.is_some()
    {
        validation.add_lack(
            &["meta".into()],
            &format!("Consul refuses the key {key:?}; use letters, digits, `-` and `_`"),
        );
    }
    if service.checks.iter().any(|check| check.restart.is_some()) {
        validation.require_grant("restart")?;
    }
    if service.checks.iter().any(|check| matches!(check.probe, block::Probe::Script(_))) {
        validation.require_grant("exec")?;
    }
    Ok(())
}

fn register(owner: &Owner) -> Result {
    let (instances, has_consul) = (owner.instances()?, configured()?.is_some());
    if instances.is_empty() {
        return Ok(());
    }
    call::set_memo(&owner.memo_name(), None)?;
    let mut has_work = false;
    for instance in &instances {
        let is_for_consul = has_consul && instance.service.provider == "consul";
        if is_for_consul {
            // This takes the place of an earlier run's debt, which could otherwise undo the new registration.
            debts::owe(&instance.registration.id, &[], owner.due())?;
        }
        has_work |= is_for_consul || !instance.service.checks.is_empty();
    }
    if instances.iter().any(|it| !it.service.checks.is_empty()) {
        tick::report(owner, None, false)?;
    }
    for Instance { registration: it, .. } in
        instances.iter().filter(|it| it.registration.tags.iter().any(|tag| has_reference(tag)))
    {
        call::event(&format!(
            "a tag of service {:?} names a variable that is unknown or secret, and stays as it is written",
            it.name
        ));
    }
    let changes = instances.iter().map(|it| Change::json(&it.key, &it.registration));
    hook_resources::lease(&changes.collect::<Result<Vec<_>>>()?)?;
    if has_work { wake::after(owner.scope(), 0) } else { Ok(()) }
}

/// A canary's tags change when it is promoted, and a cluster's servers may change any service in place.
fn update(owner: &Owner) -> Result {
    let (node, instances, start) =
        (hook_resources::read_at(Scope::Node)?, owner.instances()?, owner.start_of_ids());
    let (mut now, mut wanted) =
        (keys_of(&node, &start), Vec::from_iter(instances.iter().map(|it| it.key.clone())));
    now.sort();
    wanted.sort();
    if instances.iter().all(|it| it.service.checks.is_empty()) {
        let health = hook_resources::own_key("health");
        if hook_resources::read_at(owner.scope())?.get(&health)?.is_some() {
            hook_resources::commit_at(owner.scope(), &[], &[Change::delete(&health)])?;
        }
    }
    if now != wanted {
        deregister(&start)?;
        return register(owner);
    }
    if instances.is_empty() { Ok(()) } else { wake::after(owner.scope(), 0) }
}

fn keys_of(node: &Snapshot, start_of_ids: &str) -> Vec<String> {
    let (own, mut keys) = (hook_resources::own_key("service/"), node.keys());
    keys.retain(|key| {
        key.starts_with(&own)
            && key.rsplit('/').next().is_some_and(|id| id.starts_with(start_of_ids))
    });
    keys
}

fn owe_deregistration(owner: &Owner, id: &str) -> Result {
    if debts::owed(id).is_some() { Ok(()) } else { debts::owe(id, &[], owner.due()) }
}

fn poststart(task: &Task) -> Result {
    register(&Owner::of_task(task)?)?;
    wake_group()
}

fn exited(task: &Task) -> Result {
    deregister_task(task)?;
    wake_group()
}

/// The group's checks follow its tasks' starts and exits.
fn wake_group() -> Result {
    match documents::json::blocks().iter().any(|block| block.task.is_none()) {
        true => wake::after(Scope::Allocation, 0),
        false => Ok(()),
    }
}

fn deregister_task(task: &Task) -> Result {
    deregister(&Owner::of_task(task)?.start_of_ids())
}

fn deregister_all(allocation: &Allocation) -> Result {
    deregister(&owner::start_of_ids(&allocation.id()))
}

/// It comes before any `shutdown_delay`. If Consul does not answer now, the debt sees to it.
fn deregister(start_of_ids: &str) -> Result {
    let node = hook_resources::read_at(Scope::Node)?;
    let keys = keys_of(&node, start_of_ids);
    if keys.is_empty() {
        return Ok(());
    }
    hook_resources::commit_at(
        Scope::Node,
        &[],
        &Vec::from_iter(keys.iter().map(|key| Change::delete(key))),
    )?;
    let Some(consul) = configured()? else { return Ok(()) };
    for key in &keys {
        let id = node.get_json::<Registration>(key)?.unwrap_or_default().id;
        if debts::owed(&id).is_some() && consul.deregister(&id).is_err() {
            break;
        }
    }
    Ok(())
}

fn settle(debt: &Debt) -> Result {
    configured()?
        .ok_or("the config no longer names a Consul; name it again, or write this off")?
        .deregister(&debt.name())
}

/// The answer is null if there is no Consul.
fn query(question: &Question) -> Result {
    let query = serde_json::from_str(&question.text())?;
    question.answer(&serde_json::to_string(
        &configured()?.map(|consul| consul.read(query)).transpose()?,
    )?);
    Ok(())
}
