//! Gives each run of a task with a `vault` block a token of its own, a child of the agent's.
//!
//! The token is in a memo, and its accessor in a debt.

mod api;
mod config;
mod secrets;
mod token;

use std::collections::BTreeMap;

use piton_hook::hook_resources::Scope;
use piton_hook::{
    Error, Node, Question, Result, Task, Validation, call, documents, task_control, task_env, wake,
};
use piton_hook_common::block::{expanded, read};
use piton_hook_common::clock::{now_ms, wake_by};
use piton_hook_common::discovery::Reading;
use piton_hook_common::file::{self, Access};
use piton_hook_common::memo;
use serde_json::{Value, json};

use api::Client;
use config::{Block, Config, OnChange};
use secrets::Kept;
use token::Token;

piton_hook::export!(
    validate = validate,
    prestart = prestart,
    tick = tick,
    node_tick = renew_own_token,
    settle = |debt| token::settle(&piton_hook::config()?, debt),
    query = query,
);

/// The task's user must be able to read the file, and only the task sees the directory.
const FILE_ACCESS: Access = Access { mode: 0o644, uid: None, gid: None };
const RETRY_PAUSE_MS: u64 = 2000;
/// The agent's token may be replaced in its file at any time.
const OWN_TOKEN_PAUSE_MS: u64 = 600_000;

fn validate(validation: &Validation) -> Result {
    let config: Config = piton_hook::config()?;
    let Some(written) = validation.block() else { return config.check() };
    let block = read(serde_json::from_str(&written.body)?, Block::read).report(validation);
    let job = documents::job()?;
    if let Err((setting, why)) = config.rights(&block, &job.namespace, &job.id) {
        validation.add_lack(&[setting.into()], &why);
    }
    if let Err(why) = call::secret("token") {
        validation.add_lack(&[], &format!("the vault hook has no token of its own: {why}"));
    }
    Ok(())
}

/// The innermost block counts.
fn block_of(task: &Task) -> Result<Block> {
    let body =
        documents::blocks::<Value>("vault")?.pop().ok_or("the task has no vault block")?.body;
    read(expanded(body, &|text| task.expand(text)), Block::read).or_fail()
}

fn token_memo(task: &str) -> String {
    format!("token/{task}")
}

fn secrets_memo(task: &str) -> String {
    format!("secrets/{task}")
}

fn issue(config: &Config, task: &Task, block: &Block) -> Result<Token> {
    let job = task.allocation().job();
    let rights = config.rights(block, &job.namespace(), &job.id()).map_err(|(_, why)| why)?;
    let token = token::create(config, task, &rights)?;
    if block.writes_file {
        file::replace("/secrets/vault_token", token.secret.as_bytes(), FILE_ACCESS)?;
    }
    // Their leases end with the token that read them.
    call::set_memo(&secrets_memo(&task.name()), None)?;
    memo::save(&token_memo(&task.name()), &token)?;
    if block.is_renewed {
        wake_by(Scope::Task, token.renew_ms)?;
    }
    Ok(token)
}

fn prestart(task: &Task) -> Result {
    let (config, block) = (piton_hook::config::<Config>()?, block_of(task)?);
    let token = issue(&config, task, &block).map_err(|error| match error {
        // As in Nomad, a start waits for a Vault that is down or sealed.
        Error::Recoverable(why) => {
            Error::retry(why, std::time::Duration::from_millis(RETRY_PAUSE_MS))
        }
        other => other,
    })?;
    if block.sets_env {
        task_env::set_secret("VAULT_TOKEN", &token.secret)?;
        config.namespace.iter().try_for_each(|name| task_env::set("VAULT_NAMESPACE", name))?;
    }
    Ok(())
}

fn tick(task: &Task) -> Result {
    let (config, name) = (piton_hook::config::<Config>()?, token_memo(&task.name()));
    let Some(mut token) = memo::load::<Token>(&name)? else { return Ok(()) };
    match token.renew(&config) {
        Ok(true) => return memo::save(&name, &token).and(wake_by(Scope::Task, token.renew_ms)),
        Ok(false) => {}
        // The task keeps what it has, since no new token could be had either.
        Err(_) => return wake::after(Scope::Task, RETRY_PAUSE_MS),
    }
    let block = block_of(task)?;
    if let OnChange::Restart = block.on_change {
        return task_control::restart("its Vault token can no longer be renewed", false);
    }
    issue(&config, task, &block)?;
    token.give_up()?;
    call::event("its Vault token could no longer be renewed, and was replaced");
    match &block.on_change {
        OnChange::Signal(signal) => task_control::signal(signal),
        _ => Ok(()),
    }
}

/// Tasks' tokens end with the agent's.
fn renew_own_token(_: &Node) -> Result {
    let config: Config = piton_hook::config()?;
    let renewed =
        Client::of_agent(&config).and_then(|agent| agent.post("auth/token/renew-self", &json!({})));
    let pause_ms = match renewed {
        // One that cannot be renewed may need no renewal.
        Ok(answer) if answer.is_refusal() => OWN_TOKEN_PAUSE_MS,
        Ok(answer) => answer.body["auth"]["lease_duration"]
            .as_u64()
            .map_or(RETRY_PAUSE_MS, |it| it.saturating_mul(500)),
        Err(_) => RETRY_PAUSE_MS,
    };
    wake::after(Scope::Node, pause_ms.clamp(500, OWN_TOKEN_PAUSE_MS))
}

fn query(question: &Question) -> Result {
    let (config, text) = (piton_hook::config::<Config>()?, question.text());
    let task = question.task().ok_or("only a task has a token")?.name();
    let mut token = memo::load::<Token>(&token_memo(&task))?
        .ok_or("the task has no token; give it a `vault` block")?;
    let mut kept = memo::load::<BTreeMap<String, Kept>>(&secrets_memo(&task))?.unwrap_or_default();
    if kept.get(&text).is_none_or(|it| it.due_ms <= now_ms()) {
        // No tick renews it while its task waits to start.
        if token.renew_ms <= now_ms() && token.renew(&config)? {
            memo::save(&token_memo(&task), &token)?;
        }
        let client = Client::with(&config, &token.secret);
        let secret =
            secrets::read(&client, &config, &serde_json::from_str(&text)?, kept.get(&text))?;
        kept.insert(text.clone(), secret);
        memo::save(&secrets_memo(&task), &kept)?;
    }
    let Kept { body, due_ms } = kept.remove(&text).ok_or("the secret was not kept")?;
    question.answer(&serde_json::to_string(&Reading {
        body,
        refresh_ms: due_ms.saturating_sub(now_ms()),
    })?);
    Ok(())
}
