//! A task's token, from its creation to its revocation.
//!
//! Vault names a token only in its answer, which a crash can lose. So the debt comes first, with a
//! marker that the token also gets, and the token lives only briefly until its accessor is recorded.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use piton_hook::debts::{self, Due};
use piton_hook::{Debt, Error, Result, Task, call};
use piton_hook_common::clock::{millis, now_ms};
use piton_hook_common::text::percent_encode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Client;
use crate::config::{Config, Rights};

const FIRST_TTL: Duration = Duration::from_secs(60);
/// How many accessors one call can look up.
const MAX_SWEEP: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub secret: String,
    /// The name of its debt.
    pub debt: String,
    pub renew_ms: u64,
    pub expires_ms: u64,
}

#[derive(Serialize, Deserialize)]
struct Owed {
    marker: String,
    created_ms: u64,
    accessor: Option<String>,
}

pub fn create(config: &Config, task: &Task, rights: &Rights) -> Result<Token> {
    let (agent, allocation) = (Client::of_agent(config)?, task.allocation());
    let marker = format!("{:016x}", RandomState::new().hash_one(now_ms()));
    let (debt, mut owed) =
        (format!("token {marker}"), Owed { marker, created_ms: now_ms(), accessor: None });
    let job = allocation.job();
    let meta = json!({
        "piton_marker": owed.marker, "AllocationID": allocation.id(), "JobID": job.id(),
        "Namespace": job.namespace(), "TaskGroup": allocation.group().name(), "Task": task.name(),
    });
    let first_ttl = seconds(FIRST_TTL.min(config.ttl.0));
    let body = json!({ "policies": rights.policies, "ttl": first_ttl, "display_name": "piton", "meta": meta });
    let path = rights.role.iter().fold("auth/token/create".to_owned(), |path, role| {
        format!("{path}/{}", percent_encode(role))
    });
    // With Vault down, each attempt would otherwise leave a debt.
    agent
        .get("auth/token/lookup-self")
        .and_then(|it| if it.is_refusal() { Ok(()) } else { it.accepted().map(drop) })?;

    debts::owe_json(&debt, &owed, Due::TaskExit)?;
    let answer = agent.post(&path, &body)?;
    if answer.is_refusal() {
        debts::cancel(&debt)?;
    }
    let auth = &answer.accepted().map_err(|error| error.context("cannot create a token"))?["auth"];
    let secret = auth["client_token"].as_str().ok_or("Vault's answer holds no token")?;
    call::mark_secret(secret);
    owed.accessor = auth["accessor"].as_str().filter(|it| !it.is_empty()).map(String::from);
    debts::owe_json(&debt, &owed, Due::TaskExit)?;
    if owed.accessor.is_none() {
        return Err("a batch token cannot be revoked; give the role `token_type=service`".into());
    } else if auth["policies"].as_array().is_some_and(|all| all.iter().any(|it| it == "root")) {
        return Err("the role gives the root policy; set its `allowed_policies`".into());
    }
    let mut token = Token { secret: secret.into(), debt, renew_ms: 0, expires_ms: 0 };
    token.note_lease(auth);
    if auth["renewable"] == true && !token.renew(config)? {
        return Err("Vault refuses to renew the new token; give it the `default` policy".into());
    }
    Ok(token)
}

impl Token {
    fn note_lease(&mut self, auth: &Value) {
        let lease_ms = auth["lease_duration"]
            .as_u64()
            .filter(|it| *it > 0)
            .map_or(1 << 46, |it| it.saturating_mul(1000).min(1 << 46));
        self.renew_ms = now_ms() + lease_ms / 2;
        self.expires_ms = now_ms() + lease_ms;
    }

    /// Says whether it still works. An error is for a Vault that cannot tell.
    pub fn renew(&mut self, config: &Config) -> Result<bool> {
        let answer = Client::with(config, &self.secret)
            .post("auth/token/renew-self", &json!({ "increment": seconds(config.ttl.0) }))?;
        if answer.is_refusal() {
            return Ok(false);
        }
        self.note_lease(&answer.accepted()?["auth"]);
        // Near its longest life, each renewal gives less.
        Ok(self.expires_ms > now_ms() + (millis(config.ttl.0) / 10).min(10_000))
    }

    /// Has it revoked now, and not when its task exits.
    pub fn give_up(&self) -> Result {
        debts::owed(&self.debt).map_or(Ok(()), |data| debts::owe(&self.debt, &data, Due::Now))
    }
}

fn seconds(time: Duration) -> String {
    format!("{}s", time.as_secs().max(1))
}

pub fn settle(config: &Config, debt: &Debt) -> Result {
    let (owed, agent): (Owed, _) = (debt.json()?, Client::of_agent(config)?);
    if let Some(accessor) = &owed.accessor {
        return revoke(&agent, accessor);
    }
    // Listing them takes `sudo`, which the agent's token may lack.
    let listed = agent.get("auth/token/accessors?list=true")?.body;
    let Some(accessors) = listed["data"]["keys"].as_array().filter(|all| all.len() <= MAX_SWEEP)
    else {
        return match (owed.created_ms + millis(FIRST_TTL + config.timeout.0)).checked_sub(now_ms())
        {
            Some(left) => Err(Error::retry(
                "a token that may have been made has yet to expire",
                Duration::from_millis(left),
            )),
            None => Ok(()),
        };
    };
    for accessor in accessors.iter().filter_map(Value::as_str) {
        let found = agent.post("auth/token/lookup-accessor", &json!({ "accessor": accessor }))?;
        if !found.is_refusal() && found.accepted()?["data"]["meta"]["piton_marker"] == owed.marker {
            return revoke(&agent, accessor);
        }
    }
    Ok(())
}

fn revoke(agent: &Client, accessor: &str) -> Result {
    let answer = agent.post("auth/token/revoke-accessor", &json!({ "accessor": accessor }))?;
    if answer.words().contains("invalid accessor") { Ok(()) } else { answer.accepted().map(drop) }
}
