//! Templates that are rendered again.

use serde_json::json;

use super::*;

const TEXT: &str = "{{ with nomadVar \"nomad/jobs\" }}K={{ .key }}{{ end }}";
const LISTEN: &str =
    "trap 'echo hup $(cat /local/out)' HUP; echo up $K; while sleep 0.05; do :; done";

fn put(agent: &Agent, value: &str) {
    agent.cli(&["var", "put", "--force", "nomad/jobs", &format!("key={value}")]).ok();
}

fn following(agent: &Agent, id: &str, settings: &str) -> Alloc {
    let job = Job::service(id, LISTEN).in_task(&template(TEXT, settings));
    serve(agent, &job.in_group("restart {\nattempts = 0\ndelay = \"0s\"\n}").hcl())
}

#[test]
fn a_change_is_followed_by_each_change_mode_also_after_kill_9() {
    let mut agent = Agent::start("");
    put(&agent, "1");
    let script = "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/sh\"\n\
        args = [\"-c\", \"cat /local/out >> /local/seen\"]\n}";
    let [restarts, signals, scripts, ignores, once] = [
        ("restarts", "env = true"),
        ("signals", "change_mode = \"signal\"\nchange_signal = \"SIGHUP\""),
        ("scripts", script),
        ("ignores", "change_mode = \"noop\""),
        ("once", "once = true"),
    ]
    .map(|(id, settings)| following(&agent, id, &format!("splay = \"0s\"\n{settings}")));

    for (value, seen) in [("2", "K=2"), ("3", "K=2K=3")] {
        put(&agent, value);
        agent.wait_for_log(&restarts, &format!("up {value}\n"));
        agent.wait_for_log(&signals, &format!("hup K={value}\n"));
        wait_until(|| exec(&agent, &scripts, "cat /local/seen").stdout, |it| it == seen);
        wait_for_file(&agent, &ignores, &format!("K={value}"));
        // The same value changes nothing. Its write also comes after the hooks' last notes.
        put(&agent, value);
        agent.terminate();
        agent.resume();
    }
    agent.kill();
    agent.resume();
    put(&agent, "4");
    assert_eq!(agent.wait_for_log(&restarts, "up 4\n"), "up 1\nup 2\nup 3\nup 4\n");
    agent.wait_for_log(&signals, "hup K=4\n");
    wait_for_file(&agent, &once, "K=1");
    for alloc in [signals, scripts, ignores, once] {
        assert_eq!(agent.alloc(alloc.id()).pid(), alloc.pid());
    }
    agent.assert_drains_clean();
}

#[test]
fn a_splay_holds_the_restart_back_and_not_the_file() {
    let agent = Agent::start("");
    put(&agent, "1");
    let alloc = following(&agent, "job", "splay = \"10000h\"");
    put(&agent, "2");
    wait_for_file(&agent, &alloc, "K=2");
    put(&agent, "3");
    wait_for_file(&agent, &alloc, "K=3");
    assert_eq!(agent.alloc(alloc.id()).pid(), alloc.pid());
}

#[test]
fn a_running_task_keeps_its_file_when_its_variable_goes() {
    let agent = Agent::start("");
    put(&agent, "1");
    let alloc = following(&agent, "job", "splay = \"0s\"");
    agent.cli(&["var", "purge", "nomad/jobs"]).ok();
    assert_eq!(wait_for_event(&agent, &alloc, &["keeps its last file"]).pid(), alloc.pid());
    wait_for_file(&agent, &alloc, "K=1");
    put(&agent, "2");
    agent.wait_for_log(&alloc, "up\nup\n");
}

#[test]
fn a_change_script_that_fails_fails_its_task_if_it_says_so() {
    let agent = Agent::start("");
    put(&agent, "1");
    let script = |fails: bool| {
        format!(
            "splay = \"0s\"\nchange_mode = \"script\"\n\
             change_script {{\ncommand = \"/bin/false\"\nfail_on_error = {fails}\n}}"
        )
    };
    let lenient = following(&agent, "lenient", &script(false));
    following(&agent, "strict", &script(true));
    put(&agent, "2");
    assert_eq!(wait_for_event(&agent, &lenient, &["exit code 1"]).status(), "running");
    assert!(agent.wait_for_alloc("strict", "failed").has_event(&["change_script", "exit code 1"]));
}

#[test]
fn a_template_has_the_tasks_variables_and_the_functions_that_jobs_use() {
    let agent = Agent::start("");
    let text = "{{ md5sum \"a\" }} {{ len (timestamp \"2006\") }} {{ keyOrDefault \"k\" \"none\" }} \
        {{ sockaddr \"GetAllInterfaces | include \\\"address\\\" \\\"127.0.0.1\\\" | attr \\\"name\\\"\" }} \
        {{ \"{\\\"a\\\": 1}\" | parseJSON | toTOML }}";
    let job = Job::batch("functions", "cat /local/out").in_task(&template(text, ""));
    assert_eq!(
        output(&agent, &job.hcl()).trim(),
        "0cc175b9c0f1b6a831c399e269772661 4 none lo a = 1"
    );

    let script = "test -n \"$HOME\" && test \"$HOME\" = \"$(cat $NOMAD_TASK_DIR/out)\"";
    let job = Job::batch("home", script).raw().in_task(&template("{{ env \"HOME\" }}", ""));
    agent.run_job(&job.hcl(), "complete");
}

#[test]
fn a_template_may_lie_anywhere_in_the_tasks_directory() {
    let agent = Agent::start("");
    let block = template("text", "").replace("local/out", "etc/app/config.yml");
    let job = Job::batch("job", "cat /config.yml").in_task(&block);
    let config = "network_mode = \"host\"\nvolumes = [\"etc/app/config.yml:/config.yml\"]";
    assert_eq!(output(&agent, &boxed(&agent, &job, config)), "text");
    let job = Job::batch("exec", "cat /etc/app/config.yml").in_task(&block);
    assert_eq!(output(&agent, &job.hcl()), "text");
    let job = Job::batch("raw", "cat etc/app/config.yml").raw().in_task(&block);
    assert_eq!(output(&agent, &job.hcl()), "text");
}

#[test]
fn a_secret_variable_is_rendered_and_stays_secret() {
    let machine = Machine::new();
    machine.write("password", "hunter2");
    let set = json!({ "do": "env", "name": "DB_PASSWORD", "value": "{last}", "secret": true });
    let actions = json!({ "prestart": [{ "do": "secret", "name": "it" }, set] });
    let rest = "secret \"it\" { file = \"password\" }\ngrant { env = true }";
    let agent = Agent::start_on(machine, &crate::harness::probe("setter", rest, actions));
    let job = Job::batch("job", "cat /local/out; echo : $COPY")
        .in_task(&template("{{ env \"DB_PASSWORD\" }}", ""))
        .in_task(
            &template("COPY={{ env \"DB_PASSWORD\" }}", "env = true")
                .replace("local/out", "secrets/env"),
        );
    let alloc = agent.run_job(&job.hcl(), "complete");
    assert_eq!(agent.logs(&alloc), "hunter2: hunter2\n");
    crate::hooks::assert_hidden(&agent, &alloc, "hunter2");
}

#[test]
fn a_container_that_binds_the_file_itself_sees_it_change() {
    let agent = Agent::start("");
    put(&agent, "long");
    let job = Job::service("job", IDLE).in_task(&template(TEXT, "change_mode = \"noop\""));
    let config = "network_mode = \"host\"\ninit = true\nvolumes = [\"local/out:/etc/app.conf\"]";
    let alloc = serve(&agent, &boxed(&agent, &job, config));
    put(&agent, "2");
    wait_until(|| exec(&agent, &alloc, "cat /etc/app.conf").ok(), |text| text == "K=2");
}
