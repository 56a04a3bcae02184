//! What a job's owner sees, on one client. The checks share it, since it takes seconds to start.

use piton_testing::http::Message;
use piton_testing::image::TestImage;
use piton_testing::layer::Layer;
use piton_testing::proxy::Proxy;
use piton_testing::registry::TestRegistry;
use serde_json::{Value, json};

use super::cluster::{Cluster, get, task};
use crate::harness::{Ran, VAULT_TOKEN, probe, server, vault, wait_until};

const PASSWORD: &str = "correct-horse-battery";

/// The least that a CNI plugin can do. Nomad itself makes the namespace.
const CNI_PLUGIN: &str = r#"#!/bin/sh
echo '{"cniVersion":"1.0.0","supportedVersions":["1.0.0"],"interfaces":[{"name":"lo"}],
       "ips":[{"interface":0,"address":"127.0.0.1/8"}]}'
"#;

#[test]
fn tasks_run_through_the_hooks_and_answer_to_nomads_commands() {
    let Some(mut cluster) = Cluster::with_server() else { return };
    let vault = vault(|_| Ok(json!({ "password": PASSWORD })));
    let webhook = server(|_| Message::response(200));
    let (vault_address, webhook_address) = (&vault.address, &webhook.address);
    let token = cluster.machine.write("token", VAULT_TOKEN);
    let shipped = format!(
        r#"hook "secrets" {{
          source = "builtin:secrets"
          select {{ meta = {{ tier = "db" }} }}
          secret "token" {{ file = {token:?} }}
          grant {{
            http = ["{vault_address}"]
            env  = true
          }}
          config = {{
            vault   = {{ address = "http://{vault_address}" }}
            secrets = [{{ path = "{{job}}", key = "password", env = "PASSWORD" }}]
          }}
        }}
        hook "notify" {{
          source = "builtin:notify"
          select {{ job = "crash" }}
          grant {{ http = ["{webhook_address}"] }}
          config = {{ url = "http://{webhook_address}/notices" }}
        }}
        hook "policy" {{
          source = "builtin:policy"
          config = {{ users = {{ deny = ["0"] }} }}
        }}
        "#
    );
    let only = |task, verb| json!({ "do": verb, "task": task, "message": "the reason" });
    let actions = json!({
        "task-restart": [{ "do": "event" }],
        "prestart": [only("fatal", "fail"), only("passing", "recoverable"), only("stuck", "retry")],
        "poststart": [only("late", "fail"), { "do": "request-tick", "task": "ticked" }],
        "tick": [only("ticked", "restart")],
    });
    let network = json!({ "cniVersion": "1.0.0", "name": "own", "plugins": [{ "type": "least" }] });
    cluster.machine.write("cni/own.conflist", network.to_string());
    cluster.machine.write("cni/bin/least", CNI_PLUGIN);
    cluster.machine.sh("chmod +x cni/bin/least");
    let cni = cluster.machine.path("cni");
    let client = format!("cni_config_dir = {cni:?}\ncni_path = {:?}", cni.join("bin"));
    let explorer = |name: &str, actions| {
        let grant = "grant {\npatch_job = [\"*\"]\ncreate_volumes = [\"local\"]\n}";
        let block = probe(name, &format!("select {{ group = {name:?} }}\n{grant}"), actions);
        block.replace("probe.wasm", "explorer.wasm")
    };
    let explorers = explorer("patched", json!({ "mutate": [["patch-job", "set", "meta.a", "b"]] }))
        + &explorer(
            "scratch",
            json!({ "prerun": [["create-volume", "data", { "plugin_id": "local" }]] }),
        );
    cluster.add_client(
        "a",
        &(shipped + &explorers + &probe("probe", "grant { restart = true }", actions)),
        &client,
    );
    cluster.wait_for_driver("a", "Healthy");

    logs_exec_stats_signal_and_restart_work(&cluster);
    a_hooks_failure_is_shown_and_retried_only_if_that_can_help(&cluster);
    notify_tells_of_a_task_that_fails(&cluster, &webhook);
    a_group_shares_its_network_and_its_dns(&cluster);
    a_group_gets_the_servers_behind_systemd_resolved(&cluster);
    a_templates_script_runs_in_the_task(&cluster);
    an_image_runs_with_its_own_settings(&cluster);
}

fn logs_exec_stats_signal_and_restart_work(cluster: &Cluster) {
    let script =
        "trap 'echo hangup' HUP; echo \"up with $PASSWORD\" $SENT; echo grumble >/dev/stderr
                  while true; do sleep 1 & wait; done";
    let rest = r#"meta { tier = "db" }
                  env { SENT = "from-the-job" }"#;
    cluster.submit("db", &task("db", script, rest));
    let alloc = cluster.wait_for_status("db", "running");
    let id = alloc.id();
    cluster.wait_for_output(&alloc, "db", &format!("up with {PASSWORD} from-the-job\n"));
    wait_until(|| cluster.nomad(&["alloc", "logs", "-stderr", id]).ok(), |it| it == "grumble\n");

    let script = "cat; id -un; echo $NOMAD_TASK_DIR; ls -d /opt; exit 7";
    let mut exec = cluster.command("nomad");
    let input = std::fs::File::open(cluster.machine.write("input", "typed\n")).unwrap();
    let ran =
        Ran::of(exec.args(["alloc", "exec", "-t=false", id, "sh", "-c", script]).stdin(input));
    assert_eq!((ran.code, &*ran.stdout), (Some(7), "typed\nnobody\n/local\n"), "{ran:?}");
    assert!(ran.stderr.contains("/opt"), "{ran:?}");
    cluster.nomad(&["alloc", "exec", id, "nonesuch"]).fails_with(&["cannot run \"nonesuch\""]);

    let in_terminal = format!("nomad alloc exec -t {id} tty");
    let mut terminal = cluster.command("script");
    let shown = Ran::of(terminal.args(["-qec", &in_terminal, "/dev/null"])).ok();
    assert!(shown.contains("/dev/pts/"), "{shown}");

    let stats = || get(&format!("client/allocation/{id}/stats")).unwrap_or_default();
    wait_until(stats, |it| it["ResourceUsage"]["MemoryStats"]["Usage"].as_u64() > Some(0));

    cluster.nomad(&["alloc", "signal", "-s", "SIGHUP", id]).ok();
    cluster.wait_for_output(&alloc, "db", "hangup\n");
    cluster.nomad(&["alloc", "restart", id]).ok();
    cluster.wait_for_output(&alloc, "db", &format!("hangup\nup with {PASSWORD}"));
    cluster.wait_for("db", |it| it.events().contains("Driver: hook \"probe\": task-restart\n"));

    let state = std::fs::read(cluster.machine.path("a/piton/state.redb")).unwrap();
    let kept = cluster.log("a") + &String::from_utf8_lossy(&state);
    assert!(kept.contains(id) && !kept.contains(PASSWORD) && !kept.contains("from-the-job"));
}

fn a_hooks_failure_is_shown_and_retried_only_if_that_can_help(cluster: &Cluster) {
    let plugin = "csi_plugin {\nid = \"p\"\ntype = \"node\"\n}";
    let cases = [
        ("fatal", "", "hook \"probe\" failed at prestart: the reason", 0),
        ("passing", "", "hook \"probe\" failed at prestart: the reason", 1),
        ("stuck", "", "still waiting after 1s for probe: the reason", 1),
        ("late", "", "failed at poststart: the reason", 1),
        ("ticked", "", "Exit Message: \"hook \\\"probe\\\": the reason", 1),
        ("root", "user = \"0\"", "hook \"policy\" failed at admit", 0),
        ("patched", "", "Nomad owns the job, so no hook can patch it", 0),
        ("scratch", "", "Nomad owns the volumes and their claims", 0),
        ("plugin", plugin, "a csi_plugin task is not supported", 0),
    ];
    let groups = cases.map(|(name, rest, ..)| {
        let policy = "restart {\nattempts = 1\ndelay = \"1ms\"\n}\nreschedule { attempts = 0 }";
        format!("group {name:?} {{\n{policy}\n{}}}\n", task(name, "exec sleep 7003", rest))
    });
    cluster.submit("failures", &format!("type = \"batch\"\n{}", groups.concat()));
    for (name, _, reason, restarts) in cases {
        let alloc = cluster.wait_for("failures", |it| {
            it.0["TaskGroup"] == name && it.0["ClientStatus"] == "failed"
        });
        let status = cluster.nomad(&["alloc", "status", alloc.id()]).ok();
        assert!(status.contains(reason), "{reason} in {status}");
        assert_eq!(alloc.restarts(name), restarts, "{alloc:?}");
    }
    assert_eq!(cluster.pids("sleep 7003"), [0; 0]);
}

fn notify_tells_of_a_task_that_fails(cluster: &Cluster, webhook: &Proxy) {
    let group = format!(
        "restart {{ attempts = 0 }}\nreschedule {{ attempts = 0 }}\n{}",
        task("t", "exit 3", "")
    );
    cluster.submit("crash", &format!("type = \"batch\"\ngroup \"g\" {{\n{group}}}"));
    let posts = wait_until(|| webhook.requests("/notices"), |posts| posts.len() >= 4);
    let seen: Vec<Value> =
        posts.iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect();
    let events: Vec<_> = seen.iter().map(|notice| notice["event"].as_str().unwrap()).collect();
    assert_eq!(events, ["task_started", "task_exited", "task_failed", "allocation_failed"]);
    assert_eq!(seen[1]["exit"]["code"], 3);
    assert_eq!(seen[3]["allocation"], cluster.wait_for_status("crash", "failed").id());
}

fn a_group_shares_its_network_and_its_dns(cluster: &Cluster) {
    let script = "readlink /proc/self/ns/net; grep nameserver /etc/resolv.conf; exec sleep 7004";
    let network = "network {\nmode = \"cni/own\"\ndns { servers = [\"127.0.0.54\"] }\n}";
    let tasks = [task("one", script, ""), task("two", script, "")].concat();
    cluster.submit("pair", &format!("group \"g\" {{\n{network}\n{tasks}}}"));
    let alloc = cluster.wait_for_status("pair", "running");
    let inode = cluster.machine.sh(&format!("stat -c %i /var/run/netns/{}", alloc.id()));
    for name in ["one", "two"] {
        let output = cluster.wait_for_output(&alloc, name, "nameserver");
        assert_eq!(output, format!("net:[{}]\nnameserver 127.0.0.54\n", inode.trim()));
    }
}

fn a_group_gets_the_servers_behind_systemd_resolved(cluster: &Cluster) {
    cluster.machine.sh(
        "mkdir -p /run/systemd; mount -t tmpfs tmpfs /run/systemd; mkdir /run/systemd/resolve
         echo nameserver 192.0.2.1 > /run/systemd/resolve/resolv.conf
         echo nameserver 127.0.0.53 > stub.conf; mount --bind stub.conf /etc/resolv.conf",
    );
    let task = task("one", "grep nameserver /etc/resolv.conf; exec sleep 7005", "");
    cluster.submit("own", &format!("group \"g\" {{\nnetwork {{ mode = \"cni/own\" }}\n{task}}}"));
    let alloc = cluster.wait_for_status("own", "running");
    assert_eq!(cluster.wait_for_output(&alloc, "one", "nameserver"), "nameserver 192.0.2.1\n");
}

fn a_templates_script_runs_in_the_task(cluster: &Cluster) {
    let template = r#"template {
      data        = "{{ with nomadVar \"nomad/jobs/watch\" }}{{ .word }}{{ end }}"
      destination = "local/word"
      change_mode = "script"
      splay       = "1ms"
      change_script {
        command = "cp"
        args    = ["/local/word", "/local/seen"]
      }
      wait {
        min = "1ms"
        max = "1ms"
      }
    }"#;
    let put = |word| cluster.nomad(&["var", "put", "-force", "nomad/jobs/watch", word]).ok();
    put("word=old");
    cluster.submit("watch", &task("t", "exec sleep 7005", template));
    let alloc = cluster.wait_for_status("watch", "running");
    put("word=new");
    let seen = format!("a/nomad/alloc/{}/t/local/seen", alloc.id());
    wait_until(|| cluster.machine.read(&seen), |text| text == "new");
}

fn an_image_runs_with_its_own_settings(cluster: &Cluster) {
    let Some(registry) = TestRegistry::start() else { return };
    let settings =
        json!({ "Cmd": ["sh", "-c", "cat /only-here; echo $BUILT"], "Env": ["BUILT=in"] });
    let image = TestImage::of([Layer::busybox().file("only-here", 0o644, "a file\n")]);
    let image = registry.push("app:1", &image.settings(settings));
    let task = format!("driver = \"piton\"\nuser = \"1000\"\nconfig {{ image = {image:?} }}");
    cluster.submit("image", &format!("type = \"batch\"\ntask \"t\" {{\n{task}\n}}"));
    let alloc = cluster.wait_for_status("image", "complete");
    cluster.wait_for_output(&alloc, "t", "a file\nin\n");
}
