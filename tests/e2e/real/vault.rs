//! Tokens and secrets from a real Vault.

use serde_json::json;

use super::*;
use crate::harness::Vault;
use crate::hooks::assert_hidden;

const BLOCK: &str = "vault { policies = [\"app\"] }";

/// `settings` are more lines for the hook's config.
fn start(settings: &str) -> Option<(Vault, Agent)> {
    let machine = Machine::with_network()?;
    let vault = Vault::start(&machine)?;
    Some((vault, Agent::start_on(machine, &Vault::config(settings))))
}

fn token(agent: &Agent, alloc: &Alloc) -> String {
    exec(agent, alloc, "cat /secrets/vault_token").ok()
}

fn look_up(vault: &Vault, token: &str) -> Result<Value, String> {
    Ok(vault.call("POST", "auth/token/lookup", &json!({ "token": token }))?["data"].take())
}

fn store(vault: &Vault, password: &str) {
    vault.call("POST", "secret/data/app/db", &json!({ "data": { "password": password } })).unwrap();
}

#[test]
fn each_task_has_a_token_that_is_renewed_through_kill_9_and_revoked_at_its_end() {
    let Some((vault, mut agent)) = start("ttl = \"20s\"") else { return };
    let job = Job::service("job", IDLE).in_group(BLOCK).task("side", IDLE, "");
    let alloc = serve(&agent, &job.hcl());
    let own = token(&agent, &alloc);
    assert_eq!(exec(&agent, &alloc, "printf %s $VAULT_TOKEN").ok(), own);
    wait_until(|| vault.tokens(), |count| *count == 2);
    let first = look_up(&vault, &own).unwrap();
    assert_eq!(first["policies"], json!(["app", "default"]));

    agent.kill();
    agent.resume();
    wait_until(
        || look_up(&vault, &own).unwrap(),
        |it| it["last_renewal_time"] != first["last_renewal_time"],
    );
    assert_eq!(agent.alloc(alloc.id()).pid(), alloc.pid());
    assert_hidden(&agent, &alloc, &own);
    agent.stop("job");
    assert_eq!(vault.tokens(), 0);
    agent.assert_drains_clean();
}

#[test]
fn the_config_says_which_policies_and_roles_a_job_may_have() {
    let Some((vault, agent)) = start("allowed_roles = [\"of-{job}\"]") else { return };
    vault.call("POST", "auth/token/roles/of-job", &json!({ "allowed_policies": "app" })).unwrap();
    let job =
        |block: &str| Job::service("job", IDLE).in_task(&format!("vault {{ {block} }}")).hcl();
    submit(&agent, &job("policies = [\"admin\"]")).fails_with(&["admin", "allowed_policies"]);
    submit(&agent, &job("policies = [\"root\"]")).fails_with(&["root"]);
    submit(&agent, &job("role = \"of-other\"")).fails_with(&["of-other", "allowed_roles"]);
    submit(&agent, &job("")).fails_with(&["default_role"]);
    let alloc = serve(&agent, &job("role = \"of-job\""));
    assert_eq!(look_up(&vault, &token(&agent, &alloc)).unwrap()["role"], "of-job");
}

#[test]
fn a_token_that_is_lost_is_replaced_as_its_change_mode_says() {
    let Some((vault, agent)) = start("ttl = \"4s\"") else { return };
    let script = "trap 'echo hup' HUP; echo up; while sleep 0.05; do :; done";
    let signal = "change_mode = \"signal\"\nchange_signal = \"SIGHUP\"";
    for (id, settings, shown) in [("restarts", "", "up\nup\n"), ("signals", signal, "up\nhup\n")] {
        let block = format!("vault {{\npolicies = [\"app\"]\n{settings}\n}}");
        let job = Job::service(id, script).in_task(&block).in_group("restart {\ndelay = \"0s\"\n}");
        let alloc = serve(&agent, &job.hcl());
        let old = token(&agent, &alloc);
        vault.call("POST", "auth/token/revoke", &json!({ "token": old })).unwrap();
        agent.wait_for_log(&alloc, shown);
        eventually(|| look_up(&vault, &token(&agent, &alloc)));
        agent.stop(id);
    }
    assert_eq!(vault.tokens(), 0);
}

#[test]
fn a_template_follows_a_secret_with_the_tasks_own_rights_and_outlasts_an_outage() {
    let Some((mut vault, agent)) = start("refresh = \"200ms\"") else { return };
    store(&vault, "first-hunter2");
    let text = "{{ with secret \"secret/data/app/db\" }}{{ .Data.data.password }}{{ end }}";
    let job = Job::service("job", IDLE).in_task(&template(text, "change_mode = \"noop\""));
    submit(&agent, &job.hcl()).fails_with(&["`vault` block"]);
    let alloc = serve(&agent, &job.in_task(BLOCK).hcl());
    wait_for_file(&agent, &alloc, "first-hunter2");
    store(&vault, "second-hunter2");
    wait_for_file(&agent, &alloc, "second-hunter2");

    let other = template(&text.replace("app/db", "admin"), "");
    agent.submit(&Job::batch("other", "true").in_task(BLOCK).in_task(&other).hcl());
    let denied = agent.wait_for("other", |it| it.0.to_string().contains("permission denied"));
    assert_ne!(denied.status(), "complete");

    vault.peer.kill(&agent.machine);
    assert_eq!(wait_for_event(&agent, &alloc, &["keeps its last file"]).pid(), alloc.pid());
    wait_for_file(&agent, &alloc, "second-hunter2");
    assert_hidden(&agent, &alloc, "hunter2");
}

#[test]
fn a_start_waits_for_a_vault_that_is_down() {
    let Some((mut vault, agent)) = start("") else { return };
    vault.peer.kill(&agent.machine);
    agent.submit(&Job::batch("job", "test -s /secrets/vault_token").in_task(BLOCK).hcl());
    agent.wait_for("job", |it| it.status() == "pending" && it.has_event(&["Vault"]));
    vault.resume(&agent.machine);
    agent.wait_for_alloc("job", "complete");
    assert_eq!(vault.tokens(), 0);
}
