//! The five faults that Piton exists to rule out.

use hyper_util::rt::TokioIo;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::wait_until;
use crate::scripted::Role;

#[test]
fn a_poststop_task_gets_its_volume_though_the_agent_restarts_during_the_stop() {
    let mut rig = Rig::with(&["data"], SINGLE);
    rig.run_until_stopping(&with_poststop(slow_stopper("job", "data"), "data"), "data");

    rig.restart();
    let unpublish = rig.script.when(Unpublish).hold_before();
    rig.write("data", "go", "");
    unpublish.wait_until_reached();
    assert_eq!(rig.read("data", "after"), "ran\n", "{:#?}", rig.allocs("job")[0].events());
    unpublish.release();
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn missing_hook_resources_fail_one_task_and_not_the_agent() {
    let mut rig = Rig::with(&["data", "other"], SINGLE);
    let bystander = rig.run(&user("bystander", "other", SINGLE));
    let alloc = rig.run(&with_poststop(user("job", "data", SINGLE), "data"));
    rig.kill();
    rig.lose_records(&["resources"], alloc.id());
    rig.resume();

    rig.stop("job");
    assert!(rig.alloc(alloc.id()).has_event(&["Start Failed", "csi/mounts is missing"]));
    assert_eq!(rig.steps("data"), CYCLE);
    rig.assert_unharmed(&bystander, "other");
    rig.finish();
}

#[test]
fn a_volume_stays_staged_for_a_user_that_has_yet_to_publish() {
    let rig = Rig::with(&["before", "data"], SHARED);
    rig.run(&user("a", "data", SHARED));
    // Its other volume holds B between its claim and its first call, with `data` unlocked.
    let stage = rig.script.when(Stage).volume("before").hold_before();
    rig.launch(&user("b", "data", SHARED).volume("before", SHARED));
    stage.wait_until_reached();

    rig.stop("a");
    assert_eq!(rig.steps("data"), [Attach, Stage, Publish, Unpublish]);
    stage.release();
    rig.assert_unharmed(&rig.wait_for_alloc("b", "running"), "data");
    rig.stop("b");
    assert_eq!(rig.steps("data")[4..], [Publish, Unpublish, Unstage, Detach]);
    rig.finish();
}

#[test]
fn a_failed_users_own_claim_does_not_block_the_detach() {
    let rig = Rig::with(&["data"], SINGLE);
    let job = Job::service("job", "test -e /data/tried && exec sleep 1000; touch /data/tried")
        .volume("data", SINGLE)
        .in_group(
            "reschedule {\nattempts = 1\nunlimited = false\ninterval = \"1h\"\ndelay = \"10ms\"\n}",
        );
    rig.launch(&job);

    let is_replacement = |it: &crate::harness::Alloc| it.0["PreviousAllocation"] != "";
    let replacement = rig.wait_for("job", |it| is_replacement(it) && it.pid() != 0);
    assert_eq!(rig.allocs("job")[0].status(), "failed");
    assert_eq!(rig.steps("data"), [&CYCLE[..], &CYCLE[..3]].concat());
    assert_eq!(rig.claims("data"), [replacement.id()]);
    rig.finish();
}

#[test]
fn another_live_user_does_block_the_detach() {
    let rig = Rig::with(&["data"], SHARED);
    let other = rig.run(&user("other", "data", SHARED));

    rig.run_to("failed", &Job::service("job", "exit 1").volume("data", SHARED));
    assert_eq!(rig.steps("data"), [Attach, Stage, Publish, Publish, Unpublish]);
    rig.assert_unharmed(&other, "data");
    rig.finish();
}

#[test]
fn the_api_and_the_cli_list_the_same_readers_and_writers() {
    let rig = Rig::with(&["data"], SHARED);
    let assert_users = |readers: u32, writers: u32| {
        assert_eq!(users_by_api(&rig), (readers, writers));
        for it in [&rig.json(&["volume", "status"])[0], &rig.volume("data")] {
            assert!(it["CurrentReaders"] == readers && it["CurrentWriters"] == writers, "{it:#}");
        }
        let table = rig.cli(&["volume", "status"]).ok();
        assert!(
            table
                .split_whitespace()
                .collect::<String>()
                .contains(&format!("true{readers}{writers}")),
            "{table}"
        );
    };
    rig.run(&user("w1", "data", SHARED));
    rig.run(&user("w2", "data", SHARED));
    rig.submit(&user("r", "data", SHARED).hcl().replace("read_only = false", "read_only = true"));
    rig.wait_for_alloc("r", "running");

    assert_users(1, 2);
    for (job, readers, writers) in [("w1", 1, 1), ("r", 0, 1), ("w2", 0, 0)] {
        rig.stop(job);
        assert_users(readers, writers);
    }
    rig.finish();
}

/// The only volume's readers and writers, as a client with messages of its own reads them.
fn users_by_api(rig: &Rig) -> (u32, u32) {
    #[derive(Clone, prost::Message)]
    struct List {
        #[prost(message, repeated, tag = "1")]
        volumes: Vec<Volume>,
    }
    #[derive(Clone, prost::Message)]
    struct Volume {
        #[prost(uint32, tag = "8")]
        readers: u32,
        #[prost(uint32, tag = "9")]
        writers: u32,
    }
    let socket = rig.data("piton.sock");
    let connect = tower::service_fn(move |_| {
        let stream = tokio::net::UnixStream::connect(socket.clone());
        async { stream.await.map(TokioIo::new) }
    });
    let list: List = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let endpoint = tonic::transport::Endpoint::from_static("http://localhost");
        let mut grpc =
            tonic::client::Grpc::new(endpoint.connect_with_connector(connect).await.unwrap());
        grpc.ready().await.unwrap();
        let path = "/piton.v1.Agent/ListVolumes".parse().unwrap();
        let codec = tonic_prost::ProstCodec::default();
        grpc.unary(tonic::Request::new(()), path, codec).await.unwrap().into_inner()
    });
    (list.volumes[0].readers, list.volumes[0].writers)
}

#[test]
fn a_consumer_restored_before_its_plugin_answers_keeps_its_pid_and_its_claim() {
    let mut rig = Rig::with(&["data", "new"], SINGLE);
    let consumer = rig.run(&user("consumer", "data", SINGLE));
    rig.kill();
    let unready = rig.script.when(Probe).always().say_no();
    rig.resume();

    unready.wait_for_calls(2);
    rig.assert_unharmed(&consumer, "data");
    rig.launch(&user("new", "new", SINGLE));
    let new = rig.wait_for("new", |it| it.0["WaitingFor"] != "" || it.status() != "pending");
    assert!(new.has_event(&["Waiting", "plugin disks is not ready"]), "{:#?}", new.events());
    assert_eq!(rig.steps("new"), []);

    unready.release();
    rig.wait_for_alloc("new", "running");
    rig.assert_unharmed(&consumer, "data");
    assert_eq!(rig.steps("data"), CYCLE[..3]);
    rig.finish();
}

#[test]
fn gc_drops_a_plugins_old_id_but_not_one_that_is_starting_or_has_a_volume() {
    let rig = Rig::with(&["data"], SINGLE);
    let after_gc = || {
        rig.gc();
        rig.ids("plugin")
    };
    let rename = |id: &str| {
        rig.submit(&rig.script.job(PLUGIN, id, Role::Monolith));
        rig.wait_for_alloc(PLUGIN, "running");
        let is_old = |it: &&crate::harness::Alloc| it.0["DesiredStatus"] == "stop";
        wait_until(
            || rig.allocs(PLUGIN),
            |all| all.iter().filter(is_old).all(|it| it.0["Released"] == true),
        );
    };
    rig.script.when(Probe).always().say_no();

    rename("second");
    assert_eq!(after_gc(), [PLUGIN, "second"], "one has a volume, and one is starting");
    rename("third");
    assert_eq!(after_gc(), [PLUGIN, "third"], "the old id goes");
    rig.cli(&["volume", "deregister", "data"]).ok();
    assert_eq!(after_gc(), ["third"], "it goes with its last volume");
    rig.cli(&["job", "stop", "--purge", PLUGIN]).ok();
    wait_until(after_gc, Vec::is_empty);
    rig.finish();
}
