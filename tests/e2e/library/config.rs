//! The typed config, and what selectors take in.

use std::time::Duration;

use piton::config::{
    Cni, Config, Csi, Gc, Grant, Hook, HostNetwork, HostVolume, Images, Node, OnFailure, Select,
    Tasks,
};
use piton_testing::namespace::in_private_mounts_async;
use serde_json::json;

use super::{agent_in, job, output, with_probe};
use crate::harness::{Agent, Job, probe, volume_file};

#[test]
fn every_typed_setting_is_one_that_the_file_has_and_text_stays_text() {
    in_private_mounts_async(async || {
        let (dir, time) = (tempfile::tempdir().unwrap(), Duration::from_millis(90_500));
        let odd = "\"${a} $${b} %{ if } \\ \n\u{1}é\"";
        let select =
            Select::new().namespace(["*"]).job(["!x"]).group(["*"]).task(["*"]).driver(["*"]);
        let select = select.volume([""; 0]).plugin([""; 0]).meta([("a b", "!c")]);
        let hook = Hook::new().enabled(true).order(-3).on_failure(OnFailure::Fail).timeout(time);
        let hook =
            hook.cleanup_wait(Duration::ZERO).memory(70_000_001).background(false).select(select);
        let hook = hook.grant("files", Grant::Write).add_grant("env", true).grant("http", ["a:1"]);
        let hook = hook
            .grant("programs", Grant::Commands([("a".into(), vec!["/bin/true".into()])].into()));
        let hook = hook.secret_env("a", "HOME").secret_file("b", "/etc/hostname");
        let node = Node::new().name("n").datacenter("d").region("r").class("c").pool("default");
        let node =
            node.meta([("odd", odd)]).address([127, 0, 0, 1].into()).dynamic_ports(3000..=3001);
        let tasks =
            Tasks::new().allow_raw_exec(true).allow_privileged(false).allow_host_binds(false);
        let config = with_probe(hook, json!({ "prestart": [{ "do": "event", "message": odd }] }))
            .node(node)
            .tasks(tasks.max_kill_timeout(time).pass_env(["HOME"]))
            .csi(Csi::new().call_timeout(time).attach_concurrency(2))
            .cni(Cni::new().path(["/a", "/b"]).config_dir("/c"))
            .gc(Gc::new().interval(time).keep_for(time).max_finished(1).max_events(100))
            .images(
                Images::new()
                    .insecure_registries(["a:1"])
                    .docker_config("/d")
                    .max_layer_bytes(1 << 30),
            )
            .host_volume("v", HostVolume::new().path(dir.path()).read_only(true))
            .host_network("lo", HostNetwork::new().interface("lo").cidr("127.0.0.0/8"))
            .metrics_address(([127, 0, 0, 1], 0).into());

        let agent = agent_in(&dir.path().join("data")).config(config).start().await.unwrap();
        let text = "job \"j\" {\ntype = \"batch\"\ntask \"t\" {\ndriver = \"raw_exec\"\n\
            config {\ncommand = \"/usr/bin/printf\"\nargs = [\"%s\", \"${meta.odd}\"]\n}\n}\n}";
        agent.submit(text).await.unwrap();
        assert_eq!(output(&agent).await, odd);
        assert!(agent.allocations()[0].events.iter().any(|it| it.message == odd));
        agent.reload_hooks().await.unwrap();
        agent.shutdown().await;

        let misspelt = Config::new().hook("policy", Hook::new().grant("evn", true));
        let error = agent_in(dir.path()).config(misspelt).start().await.unwrap_err();
        assert!(error.to_string().contains("did you mean \"env\""), "{error}");
        assert!(Hook::new().config([1]).is_err());
    });
}

#[test]
fn a_rule_for_every_job_leaves_the_bundled_plugin_alone_unless_it_names_that() {
    in_private_mounts_async(async || {
        let refusing =
            || json!({ "prerun": [{ "do": "fail", "message": "meta.team is missing" }] });
        let dir = tempfile::tempdir().unwrap();
        let everything = Hook::new().select(Select::new().job(["*"]));
        let agent =
            agent_in(dir.path()).config(with_probe(everything, refusing())).start().await.unwrap();
        let created =
            agent.create_volume(&volume_file("data", "local", "single-node-writer", "")).await;
        agent.submit(job(1, "true")).await.unwrap();
        let mut events = agent.events_after(0).unwrap();
        while !events.next().await.unwrap().message.contains("meta.team") {}
        agent.drain().await.unwrap();
        agent.shutdown().await;
        created.unwrap();

        let dir = tempfile::tempdir().unwrap();
        let naming = Hook::new().select(Select::new().job(["piton-csi-local"]));
        let agent =
            agent_in(dir.path()).config(with_probe(naming, refusing())).start().await.unwrap();
        let error = agent
            .create_volume(&volume_file("data", "local", "single-node-writer", ""))
            .await
            .unwrap_err()
            .to_string();
        agent.shutdown().await;
        assert!(error.contains("hook \"probe\" failed at prerun: meta.team is missing"), "{error}");
    });
}

#[test]
fn selectors_exclude() {
    let select = "select {\njob = [\"web-*\", \"!*-test\"]\ntask = \"!other\"\nmeta = { exempt = \"!yes\" }\n}";
    let agent = Agent::start(&probe(
        "p",
        select,
        json!({ "prerun": [{ "do": "event", "message": "selected" }] }),
    ));
    for (name, meta, is_selected) in [
        ("web-1", "", true),
        ("web-2", "meta { exempt = \"no\" }", true),
        ("web-3", "meta { exempt = \"yes\" }", false),
        ("web-test", "", false),
        ("db", "", false),
    ] {
        let alloc = agent.run_job(&Job::batch(name, "true").in_group(meta).hcl(), "complete");
        assert_eq!(alloc.has_event(&["selected"]), is_selected, "{name}");
    }
}
